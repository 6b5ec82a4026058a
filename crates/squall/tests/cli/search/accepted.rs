//! Searches in CI: accepted findings, JUnit and Markdown.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use serde_json::json;

use super::gateway::{Gateway, PROBE};

const EXPLORE: &str = "explore a.yaml --duration 300ms --junit j.xml --markdown m.md";

#[test]
fn accepted_findings_pass_a_new_one_fails_and_one_that_is_gone_is_pointed_out() {
    let needs_extras = Arc::new(AtomicBool::new(false));
    let switch = needs_extras.clone();
    let gateway = Gateway::new(&["db", "extras"], move |calls, _| {
        (calls.get("extras") || !switch.load(Ordering::SeqCst)) && calls.get("db")
    });
    let sandbox = &gateway.sandbox;
    gateway.write(PROBE, "");
    let list = gateway
        .squall("explore a.yaml --duration 300ms --accept")
        .exits(0)
        .says("2 accepted findings")
        .stdout;
    gateway.write(PROBE, &format!("{list}  - outage/gone + away\n"));
    gateway
        .squall(EXPLORE)
        .exits(0)
        .says("accepted: outage/db: Under the faults")
        .says("no longer found: outage/away+gone");
    assert!(
        sandbox.read("j.xml").contains("failures=\"0\" errors=\"0\"")
            && sandbox.read("m.md").starts_with("## ✅ shop")
    );

    // A search that was cut short says nothing about what it did not reach.
    gateway.squall(&format!("{EXPLORE} --budget 2")).exits(4).never_says("no longer found");
    assert!(sandbox.read("j.xml").contains("failures=\"0\" errors=\"1\""));

    needs_extras.store(true, Ordering::SeqCst);
    gateway.squall(EXPLORE).exits(3).says("2 findings in").says("besides 2 accepted findings");
    assert_eq!(sandbox.json("reports/explore.json")["noLongerFound"], json!(["outage/away+gone"]));
    let (junit, markdown) = (sandbox.read("j.xml"), sandbox.read("m.md"));
    assert!(
        junit.contains("failures=\"2\"") && junit.contains("name=\"outage/extras\">\n    <failure"),
        "{junit}"
    );
    assert!(
        markdown.contains("### Outage: extras-down")
            && markdown.contains("    squall run reports/extras-down"),
        "{markdown}"
    );
}

#[test]
fn a_misspelt_id_is_an_error_that_leaves_no_green_report() {
    let gateway = Gateway::new(&["db"], |calls, _| calls.get("db") | true);
    let sandbox = &gateway.sandbox;
    gateway.write(
        PROBE,
        "faults: [{name: slow, kind: http.latency, duration: 200ms, params: {proxy: db, delay: 1ms}}]",
    );
    gateway
        .squall("find a.yaml --vary slow.delay=1ms..2ms --require 2ms --junit j.xml --markdown m.md")
        .exits(0);
    assert!(
        sandbox.read("j.xml").contains("name=\"slow.delay holds at 2ms\"")
            && sandbox.read("m.md").starts_with("## ✅")
    );
    gateway.write(PROBE, "accepted: [outgae/db]");
    gateway.squall(EXPLORE).exits(1).says("`outgae/db` is not the id of a finding");
    assert!(sandbox.read("j.xml").contains("errors=\"1\"") && !sandbox.read("m.md").contains('✅'));
}
