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

fn totals<'a>(node: Node<'a, 'a>) -> [&'a str; 3] {
    ["tests", "failures", "errors"].map(|name| node.attribute(name).unwrap())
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
    let xml = xml(held().named_hypothesis("snappy", "p50 <= 100ms"));
    let document = Document::parse(&xml).unwrap();
    let suite = document.root_element();
    assert_eq!((suite.tag_name().name(), suite.attribute("name")), ("testsuite", Some("checkout-survives")));
    assert_eq!((totals(suite), suite.attribute("time")), (["2", "1", "0"], Some("18.000")));
    let case = suite.last_element_child().unwrap();
    assert_eq!(
        (case.attribute("classname"), case.attribute("name")),
        (Some("squall.hypothesis.checkout-survives"), Some("snappy"))
    );
    let failure = case.first_element_child().unwrap();
    assert_eq!(
        (failure.attribute("message"), failure.text()),
        (Some("p50 <= 100ms"), Some("observed 300.00ms"))
    );
}

#[test]
fn without_hypotheses_one_case_carries_the_verdict() {
    let green = xml(slowed());
    let document = Document::parse(&green).unwrap();
    let case = document.root_element().first_element_child().unwrap();
    assert_eq!(
        (case.attribute("classname"), case.attribute("name")),
        (Some("squall.checkout-survives"), Some("checkout-survives"))
    );
    assert_eq!(totals(document.root_element()), ["1", "0", "0"]);
    assert_eq!(
        problems(&xml(slowed().closing_probe("ledger", "off by one"))),
        ["squall.checkout-survives failure", "squall.probe.checkout-survives failure"]
    );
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
    let document = Document::parse(&xml).unwrap();
    let root = document.root_element();
    assert_eq!((root.tag_name().name(), totals(root)), ("testsuites", ["4", "1", "1"]));
    let suites: Vec<_> = root.children().filter(Node::is_element).map(totals).collect();
    assert_eq!(suites, [["1", "0", "0"], ["2", "1", "0"], ["1", "0", "1"]]);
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
