use anstream::adapter::strip_str;
use squall_core::event::EventKind;
use squall_core::fault::Effect;
use squall_core::result::Verdict;
use squall_report::{overview, summary, table};

use crate::html::assert_says;
use crate::runs::{Reply, Run, leftover, slowed};

fn plain(run: Run) -> String {
    strip_str(&summary(&run.judged())).to_string()
}

#[test]
fn the_summary_gives_the_verdict_and_its_grounds() {
    let run = slowed().probe("cart", |_| Reply::Ok(4.0)).named_hypothesis("snappy", "p95 < +100ms");
    let mut result =
        run.hypothesis("error_rate < 5%").at(5.0, EventKind::Warning { message: "unseen".into() }).judged();
    result.reason = "Probe `checkout` was slow.".into();
    let expected = "\
VIOLATED  checkout-survives
Probe `checkout` was slow.

     hypothesis       limit                    observed  probe
  ✗  snappy           p95 < +100ms (110.00ms)  300.00ms  checkout
  ✓  error_rate < 5%  error_rate < 5%          0.00%     checkout

  ✓  fault slow (http.latency) landed: delayed 200 of 200 requests by 301.2ms on
     average

  phase     length  samples  failed  errors  p50    p95    p99   rps
  baseline      3s      120       0      0%  4ms   10ms   10ms  40.0
  inject       10s      400       0      0%  4ms  300ms  300ms  40.0
  recover       5s      200       0      0%  4ms   10ms   10ms  40.0
";
    assert_eq!(strip_str(&summary(&result)).to_string(), expected);
}

#[test]
fn the_summary_says_what_did_not_land_and_what_remains() {
    let run = slowed().fault("idle", 4.0, 5.0, Effect::none("no request matched"));
    let text = plain(run.at(18.0, EventKind::LeftBehind(leftover())));
    assert_says(
        &text,
        &["INCONCLUSIVE", "did not land: no request matched", "LEFT BEHIND", "by hand: docker unpause db"],
    );
}

#[test]
fn long_names_do_not_widen_the_summary() {
    let long = "very long name ".repeat(10);
    let text = plain(slowed().probe(&long, |_| Reply::Ok(900.0)).named_hypothesis(&long, "p95 < +100ms"));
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
    for text in [summary(&result), overview(&[(name.into(), None)]), table(&[name], &[vec![name.into()]])] {
        assert!(!text.contains("\u{1b}[2J") && !text.contains('\r'), "{text:?}");
        assert_says(&text, &[r"a\u{1b}[2J\rb"]);
    }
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
    let text = strip_str(&overview(&rows.map(|(name, verdict)| (name.to_owned(), verdict)))).to_string();
    assert_eq!(
        text,
        "HELD      a\nVIOLATED  b\nERROR     c\nHELD      d\n4 scenarios: 2 held, 1 violated, 1 error\n"
    );
}
