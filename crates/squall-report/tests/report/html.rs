//! The page happens to be well-formed XML too, which lets these tests read it as a tree.

use roxmltree::{Document, Node, ParsingOptions};
use squall_core::event::{EventKind, RunEnd};
use squall_core::fault::{Effect, Evidence};
use squall_core::judge::judge;
use squall_report::html;

use crate::runs::{Reply, Run, injecting, landed, leftover, slowed};

pub(crate) fn parse(page: &str) -> Document<'_> {
    Document::parse_with_options(page, ParsingOptions { allow_dtd: true, ..ParsingOptions::default() })
        .unwrap()
}

pub(crate) fn text(node: Node) -> String {
    node.descendants().filter(Node::is_text).filter_map(|node| node.text()).collect()
}

pub(crate) fn with_class<'a>(node: Node<'a, 'a>, class: &str) -> Vec<Node<'a, 'a>> {
    node.descendants().filter(|node| node.attribute("class") == Some(class)).collect()
}

pub(crate) fn section(page: &Document, id: &str) -> String {
    text(page.descendants().find(|node| node.attribute("id") == Some(id)).unwrap())
}

#[track_caller]
pub(crate) fn assert_says(text: &str, phrases: &[&str]) {
    for phrase in phrases {
        assert!(text.contains(phrase), "no {phrase:?} in:\n{text}");
    }
}

#[test]
fn opens_with_the_verdict_and_its_reason() {
    let result = slowed().hypothesis("p95 < 200ms").judged();
    let page = html(&result);
    let page = parse(&page);
    let main = page.descendants().find(|node| node.has_tag_name("main")).unwrap();
    assert_says(&text(main.first_element_child().unwrap()), &["Violated", &result.reason.replace('`', "")]);
    assert_says(
        &text(main.last_element_child().unwrap()),
        &["run-7f3a", "424242", "2026-03-14 09:26:53 UTC"],
    );
}

#[test]
fn users_text_stays_text_and_nothing_is_fetched() {
    let name = "<script>alert(1)</script>\"'&`\u{1b}";
    let mut left = leftover();
    (left.change, left.error, left.by_hand) = (name.into(), name.into(), name.into());
    let run = Run::new(name)
        .probe(name, |_| Reply::Failed("<script>`<img src=x>`"))
        .closing_probe(name, name)
        .fault(name, 3.0, 13.0, Effect::measured(true, 1.0, 1.0, name, name.into()))
        .with(|fault| (fault.kind, fault.params) = (format!("{name}!"), serde_json::json!({name: name})))
        .named_hypothesis(name, "p95 < 5ms")
        .at(5.0, EventKind::Warning { message: name.into() })
        .at(6.0, EventKind::Aborted { reason: name.into() })
        .at(18.0, EventKind::LeftBehind(left))
        .ending(RunEnd::failed(format!("{name}\n{name}")));
    let source = html(&run.judged());
    let page = parse(&source);
    let active = page.descendants().filter(|node| node.has_tag_name("script") || node.has_tag_name("img"));
    assert_eq!(
        active.map(|node| text(node).contains(squall_report::CHART_SCRIPT)).collect::<Vec<_>>(),
        [true]
    );
    assert!(source.contains(" script-src 'sha256-"));
    assert!(!page.descendants().any(|node| node.has_attribute("src") || node.has_attribute("href")));
    assert!(!source.contains("url(") && !source.contains("@import") && !source.contains('\u{1b}'));
    assert!(source.contains("content=\"default-src 'none';"));
    assert_says(&section(&page, "timeline"), &["<script>alert(1)</script>\"'&`"]);
}

#[test]
fn a_damaged_report_whose_phase_began_long_before_its_run_is_still_drawn() {
    let mut result = slowed().hypothesis("p95 < 200ms").judged();
    result.probe_summary[0].phases[1].from_s = -1e12;
    assert_says(&section(&parse(&html(&result)), "timeline"), &["checkout"]);
}

#[test]
fn each_probe_is_shown_against_its_own_limit() {
    let page = html(&slowed().probe("cart", |_| Reply::Ok(40.0)).hypothesis("p95 < +100ms").judged());
    let page = parse(&page);
    let row = |class| text(with_class(page.root(), class)[0]);
    assert_says(&row("measure bad"), &["✗ checkout", "300.00ms", "< 110.00ms (baseline 10.00ms)"]);
    assert_says(&row("measure good"), &["✓ cart", "40.00ms", "< 140.00ms"]);
}

#[test]
fn faults_show_what_was_asked_and_what_was_seen() {
    let confirmed = Effect { evidence: Evidence::Confirmed, ..landed() };
    let run = slowed()
        .fault("idle", 4.0, 6.0, Effect::none("no request matched"))
        .fault("told", 4.0, 6.0, confirmed);
    let page = html(&run.judged());
    let page = parse(&page);
    let cards: Vec<String> =
        with_class(page.root(), "facts").iter().map(|facts| text(facts.parent().unwrap())).collect();
    assert_says(&cards[0], &["✓ landed", "301.2ms requested 300ms", "3s to 13s", "undone", "delay: 300ms"]);
    assert_says(&cards[1], &["did not land", "no request matched"]);
    assert_says(&cards[2], &["Reported", "not measured"]);
}

#[test]
fn what_was_left_behind_comes_straight_after_the_verdict() {
    let page = html(&slowed().at(18.0, EventKind::LeftBehind(leftover())).judged());
    let page = parse(&page);
    let header = page.descendants().find(|node| node.has_tag_name("header")).unwrap();
    let next = text(header.next_sibling_element().unwrap());
    assert_says(
        &next,
        &["Left behind", "container db is still paused", "did not answer", "docker unpause db"],
    );
}

#[test]
fn failures_are_explained_most_frequent_first() {
    let run = Run::new("failing")
        .probe("api", |at| match at {
            3.0..4.0 => Reply::Failed("connection reset"),
            _ if injecting(at) => Reply::Failed("status 503"),
            _ => Reply::Ok(5.0),
        })
        .closing_probe("ledger", "the books do not balance")
        .at(9.0, EventKind::Aborted { reason: "too many errors".into() })
        .at(9.0, EventKind::Warning { message: "mind the gap".into() });
    let page = html(&run.judged());
    let page = parse(&page);
    assert_says(&section(&page, "failures"), &["180apistatus 5034s\n20apiconnection reset3s"]);
    assert_says(&section(&page, "probes"), &["inject200200100%2ms"]);
    assert_says(&section(&page, "aborted"), &["Aborted at 9s", "too many errors"]);
    assert_says(&section(&page, "warnings"), &["mind the gap"]);
    assert_says(&text(page.root()), &["The closing probe ledger failed\nthe books do not balance"]);
}

#[test]
fn a_run_that_never_began_says_why() {
    let failed = RunEnd::failed("service `shop` never got ready\naddress already in use");
    let page = html(&Run::unstarted("stillborn").ending(failed).judged());
    assert_says(&text(parse(&page).root()), &["Inconclusive", "never got ready", "address already in use"]);
}

#[test]
fn a_run_cut_short_anywhere_is_drawn_without_bad_numbers() {
    let run = Run::new("cut")
        .probe_every(crate::runs::secs(1.0), "instant", |_| Reply::Ok(0.0))
        .probe_every(crate::runs::secs(2.0), "hung", |_| Reply::TimedOut)
        .probe("silent", |_| Reply::Missing)
        .fault("blink", 3.0, 3.0, Effect::measured(true, 0.0, f64::NAN, "ms", String::new()))
        .fault("slow", 3.0, 13.0, landed());
    let events = run.hypothesis("p50 <= 0ms").hypothesis("p95 < 2x").hypothesis("recovery < 1s").events();
    for length in 1..=events.len() {
        let page = html(&judge(&events[..length]).unwrap());
        for attribute in parse(&page).descendants().flat_map(|node| node.attributes()) {
            let negative_size =
                matches!(attribute.name(), "width" | "height") && attribute.value().starts_with('-');
            assert!(
                !negative_size && !attribute.value().contains("inf"),
                "{attribute:?} after {length} events"
            );
        }
        assert!(!page.contains("NaN"), "after {length} events");
    }
}
