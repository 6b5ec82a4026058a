use insta::assert_snapshot;
use squall_core::event::EventKind;
use squall_core::fault::Effect;
use squall_report::{JunitRun, Recorded, Repeats, Thresholds, compare, comparison_markdown, markdown};

use crate::runs::{Reply, Run, injecting, landed, leftover, secs, slowed};

#[test]
fn one_run_shows_its_checks_its_faults_and_what_remains() {
    let run = slowed().hypothesis("p95 < +100ms").closing_probe("ledger", "off by one");
    let run = run.fault("idle", 4.0, 5.0, Effect::none("no request matched"));
    let result = run.at(18.0, EventKind::LeftBehind(leftover())).judged();
    assert_snapshot!(markdown(&[JunitRun::Judged(&result)], &[]));
}

#[test]
fn of_several_runs_only_those_that_did_not_hold_are_detailed() {
    let good = slowed().hypothesis("p95 < 1s").judged();
    let errored = JunitRun::Errored { name: "broken", message: "port 9001 is in use" };
    let runs = [JunitRun::Judged(&good), errored];
    assert_snapshot!("several_runs", markdown(&runs, &[]));
    assert_snapshot!(
        "repeated_runs",
        markdown(&runs, &[Repeats::new("checkout", 3, &[Some(good.verdict), None])])
    );
}

#[test]
fn users_text_makes_no_markup_link_or_mention() {
    let name = "@team #1 <b>|*x* [a](https://www.example.com)";
    assert_snapshot!(markdown(&[JunitRun::Errored { name, message: name }], &[]));
}

#[test]
fn a_comparison_shows_its_regressions_first() {
    let recorded = |milliseconds| {
        let run =
            Run::new("shop").probe("api", |at| Reply::Ok(if injecting(at) { milliseconds } else { 10.0 }));
        let result = run.fault("slow", 3.0, 13.0, landed()).hypothesis("p95 < 500ms").judged();
        Recorded { result, foreign_tool: None }
    };
    let thresholds = Thresholds { latency: 20.0, error_rate: 1.0, noise_floor: secs(0.005) };
    assert_snapshot!(comparison_markdown(&compare(&recorded(300.0), &recorded(900.0), &thresholds).unwrap()));
}
