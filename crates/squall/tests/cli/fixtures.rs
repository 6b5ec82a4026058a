//! What earlier versions have stored still opens whole.

use std::fs;

use serde_json::Value;

use crate::support::{Sandbox, repository};

/// Asserts that everything that was kept is still there. A later version may add fields, at any depth.
fn assert_keeps(now: &Value, kept: &Value, path: &str) {
    match (now, kept) {
        (Value::Object(_), Value::Object(fields)) => {
            fields.iter().for_each(|(key, kept)| assert_keeps(&now[key], kept, &format!("{path}.{key}")));
        }
        (Value::Array(now), Value::Array(kept)) if now.len() == kept.len() => {
            now.iter().zip(kept).for_each(|(now, kept)| assert_keeps(now, kept, &format!("{path}[]")));
        }
        _ => assert_eq!(now, kept, "{path}"),
    }
}

#[test]
fn each_kept_journal_report_and_recording_opens() {
    let versions: Vec<_> = repository().join("crates/squall/tests/fixtures").read_dir().unwrap().collect();
    assert!(!versions.is_empty());
    for version in versions {
        let sandbox = Sandbox::new();
        let folder = version.unwrap().path();
        for (kept, name) in [
            ("journal.db", "home/journal.db"),
            ("report.json", "kept.json"),
            ("recording.ndjson", "kept.ndjson"),
        ] {
            sandbox.write(name, fs::read(folder.join(kept)).unwrap());
        }
        let kept = sandbox.json("kept.json");
        let judged_again =
            sandbox.squall(&["report", kept["runId"].as_str().unwrap(), "--output", "json"]).exits(0).json();
        let read = sandbox.squall(&["report", "--file", "kept.json", "--output", "json"]).exits(0).json();
        assert_keeps(&read, &kept, "read");
        // The reason of a run that is judged again also names its fault.
        let mut expected = kept.clone();
        expected["reason"] =
            kept["reason"].as_str().unwrap().replace("ms, where", "ms under fault `slow`, where").into();
        assert_keeps(&judged_again, &expected, "judged again");
        assert_eq!(sandbox.status("by-hand")["status"], "undone");
        let checked =
            sandbox.squall(&["stream", "validate", "kept.ndjson", "--output", "json"]).exits(0).json();
        assert_eq!((&checked[0]["complete"], &checked[0]["runId"]), (&true.into(), &kept["runId"]));
    }
}

#[test]
fn report_says_when_it_judges_a_stored_run_differently() {
    let sandbox = Sandbox::new();
    let folder = repository().join("crates/squall/tests/fixtures/v1");
    sandbox.write("home/journal.db", fs::read(folder.join("journal.db")).unwrap());
    let verdict = sandbox.squall(&["report", "last"]).exits(0).never_says("judges it differently");
    assert!(verdict.stdout.starts_with("VIOLATED"), "{}", verdict.stdout);

    let journal = rusqlite::Connection::open(sandbox.path("home/journal.db")).unwrap();
    journal.execute("UPDATE runs SET verdict = replace(verdict, 'violated', 'held')", []).unwrap();
    sandbox
        .squall(&["report", "last"])
        .exits(0)
        .says("stored as held, and this version of Squall judges it differently");
    assert!(sandbox.read("report.html").contains("judges it differently"));
}
