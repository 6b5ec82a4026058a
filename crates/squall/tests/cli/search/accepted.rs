//! Searches in CI: accepted findings, JUnit and Markdown.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use serde_json::json;

use super::gateway::{Gateway, PROBE, grades, ids};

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

/// A gateway that needs `db`, and a service that runs `then` once calls to it have failed for a second on end.
fn that_gets_worse(then: &str, accepted: &str) -> Gateway {
    let folder = tempfile::tempdir().unwrap();
    let file = folder.path().join("worse");
    let (written, healthy) = (file.clone(), Mutex::new(Instant::now()));
    let gateway = Gateway::new(&["db"], move |calls, _| {
        let _kept = &folder;
        let asked = Instant::now();
        let works = calls.get("db");
        let mut healthy = healthy.lock().unwrap();
        if works {
            *healthy = Instant::now();
        } else if asked.saturating_duration_since(*healthy) > Duration::from_millis(1200) {
            std::fs::write(&written, "").unwrap();
        }
        works && !written.exists()
    });
    let file = file.display();
    let service = format!("rm -f {file}; until test -e {file}; do sleep 0.05; done; {then}");
    gateway.write(PROBE, &format!("services: [{{name: app, command: '{service}'}}]\naccepted: [{accepted}]"));
    gateway
}

#[test]
fn an_accepted_outage_does_not_hide_the_crash_or_the_lasting_failure_that_follows_it() {
    std::thread::scope(|threads| {
        for (then, reason) in [("exit 9", "exited with status 9"), ("exec sleep 600", "")] {
            threads.spawn(move || {
                let gateway = that_gets_worse(then, "outage/db, no-retry/db");
                let result =
                    gateway.squall("explore a.yaml --duration 2s --settle 1s --output json").exits(3).json();
                assert_eq!(
                    (&result["findings"][0]["id"], &result["findings"][0]["accepted"]),
                    (&json!("crash/db"), &json!(false))
                );
                assert!(gateway.reproduce(&result, "crash/db").contains(reason));
                assert_eq!(
                    gateway.sandbox.read("reports/crash-db-down.chaos.yaml").contains("recovery"),
                    reason.is_empty()
                );
            });
        }
    });
}

#[test]
fn a_files_own_limit_on_calls_is_blamed_on_the_right_dependency_and_spares_the_rest() {
    let gateway = Gateway::new(&["calm", "eager"], |calls, _| {
        let again = || {
            std::thread::sleep(Duration::from_millis(30));
            calls.send("eager", "GET /", "", Duration::from_millis(300))
        };
        calls.get("calm") | (again() || again() || again()) | true
    });
    gateway.write(PROBE, "");
    let limits = "hypotheses: [amplification < 2.5, double_writes < 1, ";
    gateway.sandbox.write(
        "a.yaml",
        gateway
            .sandbox
            .read("a.yaml")
            .replace("hypotheses: [", limits)
            .replace("baseline: 200ms", "baseline: 1s"),
    );
    let result = gateway.squall("explore a.yaml --duration 2s --output json").exits(3).json();
    assert_eq!((ids(&result), grades(&result).as_str()), (vec!["retry-storm/eager"], "calm=soft eager=soft"));
}

#[test]
fn an_accepted_outage_does_not_hide_the_hang_that_follows_it() {
    let healthy = Mutex::new(Instant::now());
    let gateway = Gateway::new(&["db"], move |calls, _| {
        let asked = Instant::now();
        let works = calls.get("db");
        if works {
            *healthy.lock().unwrap() = Instant::now();
        } else if asked.saturating_duration_since(*healthy.lock().unwrap()) > Duration::from_millis(2500) {
            std::thread::sleep(Duration::from_secs(2));
        }
        works
    });
    gateway.write(&PROBE.replace("20s", "1500ms"), "accepted: [outage/db, no-retry/db]");
    let result = gateway.squall("explore a.yaml --duration 4s --output json").exits(3).json();
    assert_eq!(ids(&result)[0], "no-timeout/db");
}
