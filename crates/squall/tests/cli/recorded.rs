//! How stored runs are drawn. Nothing here depends on a clock, so the snapshots hold every figure.

use std::fs;

use regex::Regex;

use crate::support::{Sandbox, repository, transcript};

/// A sandbox whose journal has a held, a violated and an inconclusive run of `recorded/runs.chaos.yaml`.
fn with_journal() -> Sandbox {
    let sandbox = Sandbox::new().with_env("TZ", "UTC");
    let journal = repository().join("crates/squall/tests/cli/recorded/journal.db");
    sandbox.write("home/journal.db", fs::read(journal).unwrap());
    sandbox
}

/// The ids of the stored runs, oldest first.
fn runs(sandbox: &Sandbox) -> Vec<String> {
    sandbox.statuses(&[]).iter().rev().map(|run| run["id"].as_str().unwrap().to_owned()).collect()
}

#[test]
fn the_terminal_summary_and_the_diagnosis() {
    let transcript = transcript!();
    let sandbox = with_journal();
    for id in runs(&sandbox) {
        sandbox.squall(&["report", &id]).exits(0).record_exactly(&transcript);
        sandbox.squall(&["diagnose", "report.json"]).exits(0).record_exactly(&transcript);
    }
}

#[test]
fn markdown_and_junit() {
    let transcript = transcript!();
    let sandbox = with_journal();
    for id in runs(&sandbox) {
        sandbox.squall(&["report", &id, "--markdown", "summary.md", "--junit", "junit.xml"]).exits(0);
        transcript.file("summary.md", &sandbox.read("summary.md"));
        transcript.file("junit.xml", &sandbox.read("junit.xml"));
    }
}

#[test]
fn the_text_of_the_html_report() {
    let transcript = transcript!();
    let sandbox = with_journal();
    let block_end = Regex::new(r"</(h\d|p|li|tr|dd|title|summary|figcaption|figure)>").unwrap();
    let markup = Regex::new(
        r"(?s)<style>.*?</style>|<script.*?</script>|<div class=.readings.*?</div>|<svg.*?</svg>|<[^>]*>",
    )
    .unwrap();
    for id in runs(&sandbox) {
        sandbox.squall(&["report", &id]).exits(0);
        let page =
            sandbox.read("report.html").replace(env!("CARGO_PKG_VERSION"), "[version]").replace('\n', " ");
        let page = block_end.replace_all(&page, "\n");
        let text = markup.replace_all(&page, " ");
        let lines = text.lines().map(|line| line.split_whitespace().collect::<Vec<_>>().join(" "));
        transcript.file("report.html", &lines.filter(|line| !line.is_empty()).collect::<Vec<_>>().join("\n"));
    }
}

#[test]
fn a_comparison_as_text_and_as_markdown() {
    let transcript = transcript!();
    let sandbox = with_journal();
    for (id, file) in runs(&sandbox).iter().zip(["held.json", "violated.json"]) {
        sandbox.squall(&["report", id, "--out", file]).exits(0);
    }
    let compared = sandbox.squall(&["compare", "held.json", "violated.json", "--markdown", "compared.md"]);
    compared.exits(3).record_exactly(&transcript);
    transcript.file("compared.md", &sandbox.read("compared.md"));
}
