use anstream::adapter::strip_str;
use insta::assert_snapshot;
use squall_core::event::EventKind;
use squall_core::fault::Effect;
use squall_core::result::Verdict;
use squall_report::{overview, summary, table};

use crate::runs::{Reply, Run, landed, leftover, slowed};

fn unstyled(run: Run) -> String {
    strip_str(&summary(&run.judged())).to_string()
}

#[test]
fn the_summary_gives_the_verdict_and_its_grounds() {
    let run = slowed().probe("cart", |_| Reply::Ok(4.0)).named_hypothesis("snappy", "p95 < +100ms");
    let mut result =
        run.hypothesis("error_rate < 5%").at(5.0, EventKind::Warning { message: "unseen".into() }).judged();
    result.reason = "Probe `checkout` was slow.".into();
    assert_snapshot!(strip_str(&summary(&result)));
}

#[test]
fn the_summary_says_what_did_not_land_and_what_remains() {
    let run = slowed().fault("idle", 4.0, 5.0, Effect::none("no request matched"));
    assert_snapshot!(unstyled(run.at(18.0, EventKind::LeftBehind(leftover()))));
}

#[test]
fn the_summary_counts_why_samples_failed() {
    let reply = |at| match at {
        4.0..6.0 => Reply::Failed("status 503"),
        6.0..6.5 => Reply::TimedOut,
        _ => Reply::Ok(10.0),
    };
    let run = Run::new("outage").probe("api", reply).fault("down", 3.0, 13.0, landed());
    assert_snapshot!(unstyled(run.hypothesis("error_rate < 5%").closing_probe("ledger", "off by one")));
}

#[test]
fn long_names_do_not_widen_the_summary() {
    let long = "very long name ".repeat(10);
    let text = unstyled(slowed().probe(&long, |_| Reply::Ok(900.0)).named_hypothesis(&long, "p95 < +100ms"));
    assert!(text.lines().all(|line| line.chars().count() <= 100), "{text}");
}

#[test]
fn users_text_cannot_drive_the_terminal() {
    let name = "a\u{1b}[2J\rb";
    let mut left = leftover();
    (left.change, left.error, left.by_hand) = (name.into(), name.into(), name.into());
    let run = Run::new(name).probe(name, |_| Reply::Ok(9.0)).probe("other", |_| Reply::Ok(1.0));
    let run = run.fault(name, 3.0, 4.0, Effect::none(name)).named_hypothesis(name, "p50 < 5ms");
    let result = run.at(18.0, EventKind::LeftBehind(left)).judged();
    let texts = [summary(&result), overview(&[(name.into(), None)]), table(&[name], &[vec![name.into()]])];
    let text = texts.join("\n");
    assert!(!text.contains("\u{1b}[2J") && !text.contains('\r'), "{text:?}");
    assert_snapshot!(strip_str(&text));
}

#[test]
fn a_table_aligns_by_display_width() {
    let rows = [vec!["日本語".into(), "wide".into(), "extra".into()], vec!["é".into(), String::new()]];
    assert_eq!(table(&["name", "note"], &rows), "name    note\n日本語  wide  extra\né\n");
}

#[test]
fn the_overview_lists_each_scenario_and_a_total() {
    let rows =
        [("a", Some(Verdict::Held)), ("b", Some(Verdict::Violated)), ("c", None), ("d", Some(Verdict::Held))];
    assert_snapshot!(strip_str(&overview(&rows.map(|(name, verdict)| (name.to_owned(), verdict)))));
}
