//! A violated run names its fault, and says what to fix.

use squall_core::event::{CommandEnd, EventKind, RunEnd, Symptom};
use squall_core::fault::{Effect, Impact, Reversal};
use squall_core::outline::Phase;
use squall_core::output::{Excerpt, NewLine, Source};
use squall_core::result::{RunResult, Verdict};
use squall_report::{Recorded, diagnose, html};

use crate::html::{assert_says, parse, section, text, with_class};
use crate::runs::{Reply, Run, injecting, landed, slowed};

fn diagnosis(result: RunResult) -> String {
    diagnose(&Recorded { result, foreign_tool: None })
}

fn suspects(result: &RunResult) -> &[String] {
    result.suspects.as_ref().unwrap()
}

/// Two faults in turn, of which only the second slows the probe.
fn two_faults(second: Effect) -> Run {
    let latency = |at: f64| if (5.0..13.0).contains(&at) { 300.0 } else { 10.0 };
    let run = Run::new("two").probe("checkout", move |at| Reply::Ok(latency(at)));
    run.fault("harmless", 3.0, 5.0, landed()).fault("harmful", 5.0, 13.0, second)
}

#[test]
fn the_reason_and_the_heading_name_only_the_fault_under_which_it_broke() {
    let result = two_faults(landed()).hypothesis("p95 < 200ms").judged();
    assert_eq!(
        result.reason,
        "Probe `checkout` had p95 300.00ms under fault `harmful`, where the hypothesis asks for < 200ms."
    );
    assert_eq!(suspects(&result), ["harmful"]);
    let page = html(&result);
    let page = parse(&page);
    assert_eq!(text(with_class(page.root(), "suspects")[0]), "fault harmful");
    let fixes = section(&page, "fixes");
    assert_says(&fixes, &["The delay reached the user", "For harmful", "Give the call a timeout"]);
    assert!(!fixes.contains("For harmless"), "{fixes}");
}

#[test]
fn a_fault_that_did_not_land_or_had_not_begun_is_no_suspect() {
    let result = two_faults(Effect::none("no request came")).hypothesis("p95 < 200ms").judged();
    assert_says(&result.reason, &["300.00ms under fault `harmful`, which did not land, where"]);
    assert!(suspects(&result).is_empty());

    let mut run = slowed().hypothesis("p95 < 5ms");
    run.outline.hypotheses[0].phase = Phase::Steady;
    let result = run.judged();
    assert_says(&result.reason, &["10.00ms before any fault, where"]);
    assert!(suspects(&result).is_empty());
    assert!(!html(&result).contains("Give the call a timeout"));
}

#[test]
fn an_abort_and_a_closing_probe_name_the_faults_of_their_time() {
    let abort = |at| two_faults(landed()).at(at, EventKind::Aborted { reason: "it hurt".into() }).judged();
    assert_eq!(abort(6.0).reason, "The run was aborted because it hurt under fault `harmful`.");
    assert_eq!(abort(1.0).reason, "The run was aborted because it hurt before any fault.");

    let result = two_faults(landed()).closing_probe("sums", "off by 3").judged();
    assert_says(&result.reason, &["failed after the faults `harmless`, `harmful`: off by 3"]);
    assert_says(&section(&parse(&html(&result)), "fixes"), &["left in a wrong state", "For probe sums"]);
}

#[test]
fn the_page_and_the_diagnosis_give_the_same_advice_and_the_services_new_lines() {
    let excerpt = Excerpt {
        source: Source::Service,
        name: "shop".into(),
        when: "under the faults".into(),
        lines: vec!["GET / 200".into()],
        truncated: true,
        new_lines: vec![NewLine { line: "<b>pool</b> exhausted".into(), times: 41 }],
    };
    let result = slowed().hypothesis("p95 < 200ms").at(18.0, EventKind::OutputCaptured(excerpt)).judged();
    let fixes = section(&parse(&html(&result)), "fixes");
    let advice = "Give the call a timeout well below what the user will wait.";
    assert_says(&fixes, &[advice, "41× <b>pool</b> exhausted", "failed for checkout"]);
    assert!(!fixes.contains("GET /"), "{fixes}");
    assert_says(&diagnosis(result), &[advice, "`shop`:\n    | <b>pool</b> exhausted (41 times)"]);
}

#[test]
fn a_run_that_held_has_nothing_to_fix_and_an_inconclusive_one_says_what_it_lacks() {
    assert!(!html(&slowed().hypothesis("p95 < 1s").judged()).contains("<h2>What to fix"));
    let result = two_faults(Effect::none("no request came")).hypothesis("p95 < 1s").judged();
    let fixes = section(&parse(&html(&result)), "fixes");
    assert_says(&fixes, &["Fault harmful did not land"]);
    assert!(!fixes.contains("timeout"), "{fixes}");
}

#[test]
fn a_reason_of_several_lines_keeps_them_as_lines() {
    let result = slowed().ending(RunEnd::failed("it exited\nits output:\n  | boom\x1b[2J")).judged();
    assert_says(
        &diagnosis(result),
        &["did not finish: it exited.\n    its output:\n      | boom\\u{1b}[2J\n"],
    );
}

#[test]
fn a_fault_is_not_blamed_for_failures_outside_its_time_or_without_having_landed() {
    let fails_in = |window: std::ops::Range<f64>| {
        let reply = move |at| if window.contains(&at) { Reply::Failed("refused") } else { Reply::Ok(10.0) };
        Run::new("errors").probe("checkout", reply)
    };
    let result = fails_in(4.0..6.0).fault("late", 9.0, 13.0, landed()).hypothesis("error_rate < 5%").judged();
    assert_says(
        &result.reason,
        &["20.00% in the inject phase as a whole, but not under any one fault, where"],
    );
    assert!(suspects(&result).is_empty());

    let idle = Effect::none("no request came");
    let result = fails_in(9.0..13.0).fault("idle", 9.0, 13.0, idle).hypothesis("error_rate < 5%").judged();
    assert_says(&result.reason, &["100.00% under fault `idle`, which did not land, where"]);
}

#[test]
fn a_kill_stays_a_suspect_after_its_own_time() {
    let reply = |at| if at > 4.5 { Reply::Failed("refused") } else { Reply::Ok(10.0) };
    let run = Run::new("killed").probe("checkout", reply).fault("slow", 3.0, 9.0, landed());
    let run = run.fault("kill", 4.0, 4.1, landed()).with(|fault| fault.reversal = Reversal::Irreversible);
    let result = run.hypothesis("error_rate < 5%").judged();
    assert_eq!(suspects(&result), ["slow", "kill"]);
    assert_says(&result.reason, &["`slow`", "`kill`"]);

    let run =
        slowed().fault("kill", 4.0, 4.1, landed()).with(|fault| fault.reversal = Reversal::Irreversible);
    let result = run.at(6.0, EventKind::Aborted { reason: "it hurt".into() }).judged();
    assert_eq!(suspects(&result), ["slow", "kill"]);
}

#[test]
fn a_system_that_is_down_or_a_command_that_hangs_gets_the_advice_for_that() {
    let reply = |at| if at > 4.0 { Reply::Failed("refused") } else { Reply::Ok(10.0) };
    let run = Run::new("down").probe("checkout", reply).fault("slow", 3.0, 13.0, landed());
    let advice = diagnosis(run.closing_probe("health", "status 502").judged());
    assert!(advice.contains("comes back by itself") && !advice.contains("wrong state"), "{advice}");

    let mut result = Run::new("hung").fault("slow", 3.0, 13.0, landed()).judged();
    result.verdict = Verdict::Violated;
    let (how, symptom) = ("was silent for 30s".into(), Some(Symptom::Hangs));
    result.command = Some(CommandEnd { how, symptom, overran: false, elapsed: result.elapsed });
    let advice = diagnosis(result);
    assert!(advice.contains("Give the call a timeout") && !advice.contains("fallback"), "{advice}");
}

#[test]
fn a_limit_that_the_baseline_broke_too_blames_no_fault() {
    assert_eq!(suspects(&slowed().hypothesis("p95 < 9ms").judged()), ["slow"], "it made things far worse");
    let reply = |at| Reply::Ok(if injecting(at) { 400.0 } else { 250.0 });
    let run = Run::new("slow anyway").probe("checkout", reply).fault("slow", 3.0, 13.0, landed());
    let result = run.hypothesis("p95 < 5ms").judged();
    assert_says(&result.reason, &["400.00ms, and was past the limit before any fault too, where"]);
    assert!(suspects(&result).is_empty());
    let advice = diagnosis(result);
    assert!(advice.contains("broken with no fault") && !advice.contains("timeout well"), "{advice}");
}

#[test]
fn what_stayed_within_its_limit_gets_no_remedy() {
    let reply = |at: f64| match at {
        3.0..8.0 => Reply::Ok(100.0),
        8.0..13.0 => Reply::Failed("status 503"),
        _ => Reply::Ok(10.0),
    };
    let run = Run::new("mixed").probe("buy", reply).fault("slow", 3.0, 8.0, landed());
    let run = run.fault("down", 8.0, 13.0, landed()).with(|fault| fault.impact = Impact::Rejects);
    let advice = diagnosis(run.hypothesis("p95 < 1s").hypothesis("error_rate < 5%").judged());
    assert!(
        advice.contains("For `down`: the dependency's failure") && !advice.contains("For `slow`"),
        "{advice}"
    );
}

#[test]
fn faults_that_were_on_together_share_one_remedy_that_blames_neither() {
    let reply = |at| if injecting(at) { Reply::Failed("status 503") } else { Reply::Ok(10.0) };
    let run =
        Run::new("both").probe("buy", reply).fault("a", 3.0, 13.0, landed()).fault("b", 3.0, 13.0, landed());
    let advice = diagnosis(run.hypothesis("error_rate < 5%").judged());
    assert_says(&advice, &["If `a` or `b` was the cause: the dependency's failure"]);
    assert_eq!(advice.matches("Answer from a fallback").count(), 1);
}

#[test]
fn a_pass_shows_its_warnings_before_its_charts() {
    let reply = |at| if injecting(at) { Reply::TimedOut } else { Reply::Ok(10.0) };
    let page = html(&slowed().probe("buy", reply).hypothesis("checkout.p95 < 1s").judged());
    let place = |text| page.find(text).unwrap();
    assert!(place("where no hypothesis judges it") < place("<h2>What happened"));
}

#[test]
fn only_a_fault_that_did_harm_is_said_to_have_outlasted_itself() {
    let reply =
        |at| if at > 8.5 || (3.0..5.0).contains(&at) { Reply::Failed("refused") } else { Reply::Ok(10.0) };
    let run =
        Run::new("stuck").probe("buy", reply).fault("a", 3.0, 8.0, landed()).fault("b", 8.0, 13.0, landed());
    let advice = diagnosis(run.hypothesis("error_rate <= 100%").hypothesis("recovery <= 1s").judged());
    assert_says(&advice, &["  - For `b`: the failures outlasted"]);
}

#[test]
fn an_earlier_kill_does_not_hide_the_fault_that_came_after_it() {
    let run = Run::new("both").probe("buy", |_| Reply::Ok(10.0));
    let run = run.fault("kill", 3.0, 3.1, landed()).with(|fault| fault.reversal = Reversal::Irreversible);
    let run =
        run.fault("slow", 5.0, 10.0, landed()).at(11.0, EventKind::Aborted { reason: "it hurt".into() });
    assert_eq!(suspects(&run.judged()), ["kill", "slow"]);
}
