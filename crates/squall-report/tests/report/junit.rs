use insta::assert_snapshot;
use roxmltree::{Document, Node};
use squall_core::event::{EventKind, RunEnd};
use squall_core::fault::Effect;
use squall_core::result::Verdict;
use squall_report::{JunitRun, junit};

use crate::runs::{Run, leftover, slowed};

fn xml(run: Run) -> String {
    junit(&[JunitRun::Judged(&run.judged())])
}

fn held() -> Run {
    slowed().hypothesis("p95 < 1s")
}

/// `CLASS ELEMENT` for each case that did not pass.
fn problems(xml: &str) -> Vec<String> {
    let document = Document::parse(xml).unwrap();
    let problems = document.descendants().filter(|node| node.has_attribute("message"));
    let class = |node: Node| node.parent().unwrap().attribute("classname").unwrap().to_owned();
    problems.map(|node| format!("{} {}", class(node), node.tag_name().name())).collect()
}

#[test]
fn each_hypothesis_is_a_case() {
    assert_snapshot!(xml(held().named_hypothesis("snappy", "p50 <= 100ms")));
}

#[test]
fn without_hypotheses_one_case_carries_the_verdict() {
    assert_snapshot!("held_without_hypotheses", xml(slowed()));
    assert_snapshot!("violated_without_hypotheses", xml(slowed().closing_probe("ledger", "off by one")));
}

#[test]
fn a_run_that_was_not_held_is_never_green() {
    let reason = || "because".to_owned();
    for (run, expected) in [
        (
            held().fault("idle", 4.0, 5.0, Effect::none("no request matched")),
            "squall.fault.checkout-survives error",
        ),
        (held().at(5.0, EventKind::Aborted { reason: reason() }), "squall.abort.checkout-survives failure"),
        (held().closing_probe("ledger", "off by one"), "squall.probe.checkout-survives failure"),
        (held().at(18.0, EventKind::LeftBehind(leftover())), "squall.rollback.checkout-survives error"),
        (held().ending(RunEnd::Interrupted { reason: reason() }), "squall.run.checkout-survives error"),
        (held().ending(RunEnd::Refused { reason: reason() }), "squall.run.checkout-survives error"),
        (held().ending(RunEnd::failed(reason())), "squall.run.checkout-survives error"),
    ] {
        assert_eq!(problems(&xml(run)), [expected]);
    }
    let mut unexplained = held().judged();
    unexplained.verdict = Verdict::Inconclusive;
    assert_eq!(problems(&junit(&[JunitRun::Judged(&unexplained)])), ["squall.checkout-survives error"]);
}

#[test]
fn a_fault_that_may_have_no_effect_is_no_error() {
    let run =
        held().fault("idle", 4.0, 5.0, Effect::none("no match")).with(|fault| fault.allow_no_effect = true);
    assert_eq!(problems(&xml(run)), [""; 0]);
}

#[test]
fn several_runs_are_suites_under_one_root() {
    let good = held().judged();
    let bad = held().hypothesis("p50 < 1ms").judged();
    let errored = JunitRun::Errored { name: "broken", message: "port 9001 is in use" };
    let xml = junit(&[JunitRun::Judged(&good), JunitRun::Judged(&bad), errored]);
    assert!(Document::parse(&xml).is_ok());
    assert_snapshot!(xml);
}

#[test]
fn any_characters_give_well_formed_xml() {
    let every: String = ('\0'..='\u{ff}').chain(['\u{fffe}', '\u{ffff}', '\u{10ffff}']).collect();
    let name = "a<b> & \"c\" ]]>\n日本";
    let xml = junit(&[
        JunitRun::Errored { name, message: &every },
        JunitRun::Errored { name: &every, message: name },
    ]);
    let document = Document::parse(&xml).unwrap();
    assert_eq!(document.root_element().first_element_child().unwrap().attribute("name"), Some(name));
}
