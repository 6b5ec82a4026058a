//! Removes earlier reports from the paths that a call is to write, so that a call that fails leaves no old pass there.
//!
//! They go before anything is tried, because a call may also end by `kill -9`. A file that is not a report stays.

use std::fs::{self, File};
use std::io::Read;
use std::path::{Path, PathBuf};

use crate::flags::is_untrusted;
use crate::load::{files_in, read_source};

/// A report says what it is within this many bytes, even after a long name.
const HEAD_BYTES: u64 = 16 << 10;

pub(crate) fn remove<'a>(paths: impl IntoIterator<Item = &'a Path>) {
    for path in paths.into_iter().filter(|path| path.is_file() && is_report(path)) {
        // An untrusted caller may not write through a link, nor over a Markdown file.
        if is_untrusted()
            && (path.is_symlink()
                || path
                    .extension()
                    .is_none_or(|ending| !["json", "html", "xml"].iter().any(|own| ending == *own)))
        {
            continue;
        }
        // Reports are written through a link, so the link stays. What cannot be emptied cannot be written either,
        // and the call reports that when it tries.
        if path.is_symlink() || fs::remove_file(path).is_err() {
            let _ = File::create(path);
        }
    }
}

fn is_report(path: &Path) -> bool {
    let mut head = Vec::new();
    let _ = File::open(path).and_then(|file| file.take(HEAD_BYTES).read_to_end(&mut head));
    let head = String::from_utf8_lossy(&head);
    let begins =
        |start: &str, marks: &[&str]| head.starts_with(start) && marks.iter().any(|mark| head.contains(mark));
    begins("{", &["\"passed\":", "\"holdsAt\":", "\"findings\":"])
        || begins(
            "<!DOCTYPE html>",
            &["<title>Held: ", "<title>Violated: ", "<title>Inconclusive: ", "<title>Squall "],
        )
        || begins("<?xml", &["classname=\"squall"])
        || ["## Squall: ", "## ✅ ", "## ❌ ", "## ⚠️ "].iter().any(|start| head.starts_with(start))
}

/// The names of the scenarios at these paths, as far as the text shows them although it may not be valid.
pub(crate) fn guess_names(paths: &[PathBuf]) -> Vec<String> {
    let files = paths.iter().flat_map(|path| files_in(path).unwrap_or_else(|_| vec![path.clone()]));
    let names_in = |file: PathBuf| {
        // A pipe has been read already, and opening it again would wait for another writer.
        let source = Some(&file).filter(|file| file.is_file()).and_then(|file| read_source(file).ok());
        let names = source.map(|source| written_names(&source.text)).unwrap_or_default();
        let by_convention =
            || file.file_name().unwrap_or_default().to_string_lossy().split('.').take(1).collect();
        if names.is_empty() { vec![by_convention()] } else { names }
    };
    files.flat_map(names_in).collect()
}

/// The first `name` after each `metadata`, or at the top level as in other tools' formats.
fn written_names(text: &str) -> Vec<String> {
    let lines: Vec<&str> = text.lines().filter(|line| !line.trim_start().starts_with('#')).collect();
    let text = format!("\n{}", lines.join("\n"));
    let name_in = |document: &str| {
        let after_metadata = || document.split_once("metadata")?.1.split_once("name:");
        let value = after_metadata().or_else(|| document.split_once("\nname:"))?.1.lines().next()?.trim();
        let name = match value.chars().next()? {
            quote @ ('"' | '\'') => value.split(quote).nth(1)?,
            _ => value.split(" #").next()?.split([',', '}']).next()?,
        };
        Some(name.trim().to_owned())
    };
    text.split("\n---").filter_map(name_in).collect()
}

#[cfg(test)]
mod tests {
    use super::written_names;

    #[test]
    fn names_are_found_in_text_that_is_not_valid() {
        let text = "# metadata: {name: no}\nmetadata: {name: one, labels: [\n---\nmetadata:\n  name: 'two, too' # ok\n\tfaults\n---\nname: three\n";
        assert_eq!(written_names(text), ["one", "two, too", "three"]);
    }
}
