//! The help, as a whole.

use crate::support::Sandbox;

#[test]
fn the_first_screen_names_every_command_and_each_has_an_example() {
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
        if !sandbox.squall(&words).exits(0).stdout.contains("Example") {
            lacking.push(synopsis);
        }
    }
    assert!(pages.len() > 80 && lacking.is_empty(), "{} pages; no example for {lacking:?}", pages.len());
}
