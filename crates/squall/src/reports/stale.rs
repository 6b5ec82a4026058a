//! Removes earlier reports from the paths that a command will write, so that a failed command leaves no old pass there.
//!
//! They are removed first of all, because a command may also end by `kill -9`. A file that is not a report stays.

use std::fs::{self, File};
use std::path::{Path, PathBuf};

use squall_core::diagnostic::Diagnostics;
use squall_core::document::{self, Node};
use squall_core::words::nearest;
use squall_runner::Trust;
use squall_runner::files::{files_in, read_source};

use super::file::{head_of, is_picture, is_run_page};

pub(crate) fn remove<'a>(paths: impl IntoIterator<Item = &'a Path>, trust: Trust) {
    // An untrusted caller may not write through a link, nor over a Markdown file.
    let may_write = |path: &Path| {
        let ending = path.extension().and_then(|ending| ending.to_str());
        !trust.is_untrusted()
            || (!path.is_symlink() && matches!(ending, Some("json" | "html" | "svg" | "xml")))
    };
    for path in paths.into_iter().filter(|path| is_report(path) && may_write(path)) {
        // Reports are written through a link, so the link stays. What cannot be emptied cannot be written either,
        // and the call reports that when it tries.
        if path.is_symlink() || fs::remove_file(path).is_err() {
            let _ = File::create(path);
        }
    }
}

pub(crate) fn is_report(path: &Path) -> bool {
    if !path.is_file() {
        return false;
    }
    let head = head_of(path);
    let has_keys =
        |keys: &[&str]| head.starts_with('{') && keys.iter().all(|key| head.contains(&format!("\"{key}\":")));
    has_keys(&["schemaVersion", "passed"])
        || has_keys(&["parameter", "holdsAt"])
        || has_keys(&["name", "summary", "findings"])
        || is_run_page(&head)
        || is_picture(&head)
        || (head.starts_with("<!DOCTYPE html>") && head.contains("<title>Squall "))
        || (head.starts_with("<?xml") && head.contains("classname=\"squall"))
        || ["## Squall: ", "## ✅ ", "## ❌ ", "## ⚠️ "].iter().any(|start| head.starts_with(start))
}

/// The names of the scenarios at these paths, as far as they can be read from files that may be invalid.
pub(crate) fn guess_names(paths: &[PathBuf]) -> Vec<String> {
    let files = paths.iter().flat_map(|path| files_in(path).unwrap_or_else(|_| vec![path.clone()]));
    let names_in = |file: PathBuf| {
        // A pipe has been read already, and opening it again would wait for another writer.
        let source = Some(&file).filter(|file| file.is_file()).and_then(|file| read_source(file).ok());
        let text = source.map(|source| source.text).unwrap_or_default();
        let names: Vec<String> = text.split("\n---").filter_map(name_in).collect();
        let by_convention =
            || file.file_name().unwrap_or_default().to_string_lossy().split('.').take(1).collect();
        if names.is_empty() { vec![by_convention()] } else { names }
    };
    files.flat_map(names_in).collect()
}

/// Finds the scenario's name in a document. If the whole does not parse, it tries only the few lines from each
/// `metadata` or `name` on.
fn name_in(document: &str) -> Option<String> {
    let lines: Vec<&str> = document.lines().collect();
    let starts =
        (0..lines.len()).filter(|line| ["metadata", "name"].iter().any(|key| lines[*line].starts_with(key)));
    let parts = starts
        .take(2)
        .flat_map(|start| (start + 1..=lines.len().min(start + 12)).rev().map(move |end| start..end));
    let mut texts = std::iter::once(document.to_owned()).chain(parts.map(|part| lines[part].join("\n")));
    texts.find_map(|text| written_name(document::parse(&text, &mut Diagnostics::default()).first()?))
}

/// Reads `metadata.name`. The error in the file may be a misspelling of these very keys, so a near match counts.
fn written_name(document: &Node) -> Option<String> {
    fn under<'a>(map: &'a Node, key: &str) -> Option<&'a Node> {
        let near = || map.entries().iter().find(|entry| nearest(&entry.key, [key]).is_some());
        map.get(key).or_else(|| Some(&near()?.node))
    }
    let name = under(under(document, "metadata").unwrap_or(document), "name")?;
    Some(name.text()?.written().to_owned())
}

#[cfg(test)]
mod tests {
    use super::name_in;

    #[test]
    fn a_name_is_found_in_a_document_that_is_not_valid() {
        for text in [
            "metadata: {labels: {hostname: x}, name: one}\nfaults: [",
            "# name: no\nmetadata:\n  name: 'one' # yes\n\tfaults",
            r#"{"metadata": {"name": "one"}, "faults": 3}"#,
            "metadata: {nmae: one}",
            "kind: Killing\nname: one\n: ]",
        ] {
            assert_eq!(name_in(text).as_deref(), Some("one"), "{text}");
        }
    }
}
