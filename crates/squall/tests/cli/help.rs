//! The help, as a whole.

use std::collections::{BTreeMap, BTreeSet};

use crate::support::Sandbox;

#[test]
fn the_first_screen_names_every_command_each_has_an_example_and_their_flags_agree() {
    let sandbox = Sandbox::new();
    let first = sandbox.squall(&["--help"]).exits(0).stdout;
    assert!(first.lines().count() <= 24 && first.lines().all(|line| line.len() <= 80), "{first}");

    // There is a page for each command that is not hidden, at any depth.
    sandbox.squall(&["man-pages", "man"]).exits(0);
    let pages: Vec<_> = sandbox
        .path("man")
        .read_dir()
        .unwrap()
        .map(|page| std::fs::read_to_string(page.unwrap().path()).unwrap())
        .collect();
    let mut lacking = Vec::new();
    let mut values = BTreeMap::<String, BTreeSet<String>>::new();
    for page in &pages {
        let synopsis = page
            .split(".SH SYNOPSIS\n\\fB")
            .nth(1)
            .unwrap()
            .split("\\fR")
            .next()
            .unwrap()
            .replace("\\-", "-");
        let words: Vec<&str> = synopsis.split(' ').skip(1).chain(["--help"]).collect();
        assert!(
            first.split([' ', ',', '\n']).any(|word| word.trim_end_matches('`') == words[0]),
            "{synopsis} is not in:\n{first}"
        );
        let help = sandbox.squall(&words).exits(0).stdout;
        // The flags of a kind are its parameters.
        if words[0] != "create" || words.len() == 2 {
            flags(&help).for_each(|(flag, value)| _ = values.entry(flag).or_default().insert(value));
        }
        if !help.contains("Example") {
            lacking.push(synopsis);
        }
    }
    // The tools that Squall stands in for have fixed these two.
    let differing: Vec<_> =
        values.iter().filter(|(_, values)| values.len() > 1).map(|(flag, _)| flag).collect();
    assert_eq!(differing, ["--config", "--version"], "{values:#?}");
    assert!(pages.len() > 80 && lacking.is_empty(), "{} pages; no example for {lacking:?}", pages.len());
}

/// Each long flag in a command's help, with the name of its value.
fn flags(help: &str) -> impl Iterator<Item = (String, String)> {
    let options = help.lines().filter(|line| line.starts_with("      --") || line.starts_with("  -"));
    options.filter_map(|line| {
        let usage = line[line.find("--")?..].split("  ").next()?;
        let (flag, value) = usage.split_once(' ').unwrap_or((usage, ""));
        Some((flag.to_owned(), value.to_owned()))
    })
}
