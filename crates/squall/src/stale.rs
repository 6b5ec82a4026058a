//! Removes earlier reports from the paths that a call is to write, so that a call that fails leaves no old pass there.
//!
//! They go before anything is tried, because a call may also end by `kill -9`. A file that is not a report stays.

use std::ffi::OsString;
use std::fs::{self, File};
use std::path::{Path, PathBuf};

use squall_core::diagnostic::Diagnostics;
use squall_core::document::{self, Node};
use squall_core::words::nearest;

use crate::flags::is_untrusted;
use crate::load::{files_in, read_source};
use crate::reports::{ReportFlags, head_of, is_run_page};

pub(crate) fn remove<'a>(paths: impl IntoIterator<Item = &'a Path>) {
    // An untrusted caller may not write through a link, nor over a Markdown file.
    let may_write = |path: &Path| {
        let ending = path.extension().and_then(|ending| ending.to_str());
        !is_untrusted() || (!path.is_symlink() && matches!(ending, Some("json" | "html" | "xml")))
    };
    for path in paths.into_iter().filter(|path| is_report(path) && may_write(path)) {
        // Reports are written through a link, so the link stays. What cannot be emptied cannot be written either,
        // and the call reports that when it tries.
        if path.is_symlink() || fs::remove_file(path).is_err() {
            let _ = File::create(path);
        }
    }
}

/// Does the same for a `run` whose command line could not be parsed, as when a variable in it was empty.
pub(crate) fn remove_after_bad_usage(args: &[OsString], has_unknown_flag: bool) {
    let words: Vec<&str> =
        args.iter().filter_map(|word| word.to_str()).flat_map(|word| word.splitn(2, '=')).collect();
    let is_flag = |word: &str, name: &str| word.starts_with('-') && word.trim_start_matches('-') == name;
    let has_flag = |name: &str| words.iter().any(|word| is_flag(word, name));
    if words.get(1) != Some(&"run") || has_flag("dry-run") || has_flag("untrusted") {
        return;
    }
    let path =
        |name: &str| words.windows(2).rfind(|pair| is_flag(pair[0], name)).map(|pair| PathBuf::from(pair[1]));
    let flags = ReportFlags {
        out: path("out"),
        html: path("html"),
        junit: path("junit"),
        markdown: path("markdown"),
        out_dir: path("out-dir"),
    };
    // A mistyped flag may have been meant to move the reports, so those at the default paths stay.
    if has_unknown_flag && flags.out.is_none() && flags.out_dir.is_none() {
        return remove(flags.summaries().chain(flags.html.as_deref()));
    }
    let inputs = scenario_paths(&args[2..]);
    let names = if has_unknown_flag && flags.out_dir.is_none() { Vec::new() } else { guess_names(&inputs) };
    flags.remove_stale(&names, 1, &inputs);
}

/// The words of a `run` command line that name something which exists, and are not the value of a flag.
fn scenario_paths(words: &[OsString]) -> Vec<PathBuf> {
    let mut grammar = crate::cli::grammar();
    grammar.build();
    let flags = grammar.find_subcommand("run").into_iter().flat_map(clap::Command::get_arguments);
    let with_value: Vec<&str> =
        flags.filter(|flag| flag.get_action().takes_values()).filter_map(clap::Arg::get_long).collect();
    let takes_a_value = |word: &OsString| {
        let name = word.to_str().and_then(|word| word.strip_prefix('-'));
        name.is_some_and(|name| with_value.contains(&name.trim_start_matches('-')))
    };
    let places = (0..words.len()).filter(|place| !words[..*place].last().is_some_and(takes_a_value));
    places.map(|place| PathBuf::from(&words[place])).filter(|path| path.exists()).collect()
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
        || (head.starts_with("<!DOCTYPE html>") && head.contains("<title>Squall "))
        || (head.starts_with("<?xml") && head.contains("classname=\"squall"))
        || ["## Squall: ", "## ✅ ", "## ❌ ", "## ⚠️ "].iter().any(|start| head.starts_with(start))
}

/// The names of the scenarios at these paths, as far as the files show them although they may not be valid.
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

/// Reads the whole document if it can, and otherwise only the few lines from each `metadata` or `name` on.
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

/// A key may be the very thing that is misspelt, so the nearest one counts.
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
