//! Each class of finding, with its evidence and a file that reproduces it.

use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use serde_json::json;

use super::gateway::{Gateway, PROBE, finding, grades, ids};
use crate::support::{PATIENCE, Reply, Server};

const ORDER: &str =
    "{name: order, url: 'http://FRONT/', method: POST, body: '${sample:id}', interval: 100ms, timeout: 20s";

fn evidence<'a>(result: &'a serde_json::Value, id: &str) -> &'a str {
    finding(result, id)["evidence"].as_str().unwrap()
}

#[test]
fn a_hang_a_missing_retry_and_an_outage_on_one_dependency_are_three_findings() {
    let gateway = Gateway::new(&["db"], |calls, _| calls.send("db", "GET /", "", PATIENCE));
    gateway.write(&PROBE.replace("20s", "2s"), "");
    let result = gateway.explore_as_written(3);
    assert_eq!(ids(&result), ["no-timeout/db", "no-retry/db", "outage/db"]);
    assert!(evidence(&result, "no-timeout/db").contains("still waiting for `db`"));
    assert_eq!(finding(&result, "outage/db")["alike"], json!([["db-failing"], ["db-lost-response"]]));
    assert_eq!(result["dependencies"][0].get("clientTimeout"), None);
    gateway.reproduce(&result, "no-timeout/db");
    gateway.reproduce(&result, "outage/db");
    // One failure in twenty is within the file's own limit.
    assert!(gateway.reproduce(&result, "no-retry/db").contains("<= 0%"));
}

#[test]
fn retries_with_no_pause_are_a_storm_although_every_request_succeeds() {
    let gateway = Gateway::new(&["hasty", "polite"], |calls, _| {
        let is_retried = |name: &str, pause: u64| {
            (0..6).any(|attempt| {
                let began = std::time::Instant::now();
                std::thread::sleep(Duration::from_millis(if attempt == 0 { 0 } else { pause }));
                calls.get(name) || began.elapsed() >= super::gateway::TIMEOUT
            })
        };
        is_retried("hasty", 0) | is_retried("polite", 40) | true
    });
    let result = gateway.explore(3);
    assert_eq!(
        (ids(&result), grades(&result).as_str()),
        (vec!["retry-storm/hasty"], "hasty=soft polite=soft")
    );
    assert!(evidence(&result, "retry-storm/hasty").contains("times its usual number of calls to `hasty`"));
    assert!(gateway.reproduce(&result, "retry-storm/hasty").contains("amplification"));
}

#[test]
fn a_write_that_is_sent_again_shows_on_the_wire_and_equal_writes_of_separate_requests_do_not() {
    let gateway = Gateway::new(&["audit", "pay", "spare"], |calls, request| {
        let charge = || calls.post("pay", "/charge", &request.body);
        (charge() || charge())
            | (calls.post("audit", "/seen", "same") || calls.post("spare", "/seen", "same"))
            | true
    });
    gateway.write(&format!("{ORDER}}}"), "");
    let result = gateway.explore_as_written(3);
    let id = "data-doubled/pay/POST /charge";
    assert_eq!((ids(&result), grades(&result).as_str()), (vec![id], "audit=soft pay=hard spare=fallback"));
    assert!(evidence(&result, id).contains("with no idempotency key"));
    assert!(gateway.reproduce(&result, id).contains("double_writes"));
}

#[test]
fn a_lost_write_and_a_double_charge_on_later_routes_are_not_folded_under_the_outage() {
    let stored = Arc::new(Mutex::new(String::new()));
    let backend = Server::new(move |request| {
        let mut stored = stored.lock().unwrap();
        if request.path == "/orders" {
            *stored += &format!("{}\n", request.body);
        }
        Reply::Status(200, if request.path == "/list" { stored.clone() } else { String::new() })
    });
    // It needs the price, and takes the order for stored once it has tried twice.
    let gateway = Gateway::with_backend(&["store"], backend, |calls, request| {
        let store = || calls.post("store", "/orders", &request.body);
        calls.send("store", "GET /prices/17", "", super::gateway::TIMEOUT) && ((store() || store()) | true)
    });
    gateway.write(&format!("{ORDER}, readBack: {{url: 'http://BACKEND/list', within: 200ms}}}}"), "");
    let result = gateway.explore_as_written(3);
    assert_eq!(
        ids(&result),
        ["data-lost/store", "data-doubled/store/POST /orders", "no-retry/store", "outage/store"]
    );
    assert_eq!(finding(&result, "data-lost/store")["faults"], json!(["store-failing (POST /orders)"]));
    assert!(evidence(&result, "data-lost/store").contains("of probe `order` were missing afterwards"));
    assert!(result["candidates"].as_array().unwrap().contains(&json!("store-slow (GET /prices/{id})")));
    assert!(gateway.reproduce(&result, "data-lost/store").contains("lost"));
    gateway.reproduce(&result, "data-doubled/store/POST /orders");
}

#[test]
fn a_service_that_dies_a_while_after_a_fault_is_blamed_on_that_fault() {
    let doom = tempfile::tempdir().unwrap();
    let file = doom.path().join("doomed");
    let written = file.clone();
    let gateway = Gateway::new(&["first", "second", "third"], move |calls, _| {
        let began = std::time::Instant::now();
        if !calls.get("second") && began.elapsed() >= super::gateway::TIMEOUT {
            std::fs::write(&written, "").unwrap();
        }
        calls.get("first") | calls.get("third") | true
    });
    let file = file.display();
    gateway.write(PROBE, &format!("services: [{{name: app, command: 'rm -f {file}; until test -e {file}; do sleep 0.05; done; sleep 1.5; exit 9'}}]"));
    gateway.sandbox.write("a.yaml", gateway.sandbox.read("a.yaml").replace("recover: 200ms", "recover: 3s"));
    let result = gateway.explore_as_written(3);
    assert_eq!(ids(&result), ["crash/second"], "{result:#}");
    assert_eq!(finding(&result, "crash/second")["faults"], json!(["second-slow"]));
    assert!(gateway.reproduce(&result, "crash/second").contains("exited with status 9"));
}

#[test]
fn a_failure_that_outlives_its_fault_ends_the_search_and_cannot_be_accepted_into_a_pass() {
    let failures = AtomicUsize::new(0);
    let gateway = Gateway::new(&["db"], move |calls, _| {
        failures.fetch_add(usize::from(!calls.get("db")), Ordering::SeqCst) == 0
    });
    gateway.write(PROBE, "accepted: [crash/db, outage/db]");
    let result = gateway.squall("explore a.yaml --settle 500ms --output json").exits(4).json();
    assert_eq!(finding(&result, "crash/db")["outlived"], true);
    assert!(evidence(&result, "crash/db").contains("did not recover"));
}

#[test]
fn a_load_alone_is_followed_too() {
    let gateway = Gateway::new(&["cache", "db"], |calls, _| calls.get("cache") || calls.get("db"));
    gateway.write("", "load: {rate: 50, timeout: 20s, requests: [{url: 'http://FRONT/'}]}");
    let result = gateway.explore_as_written(3);
    assert_eq!((ids(&result), grades(&result).as_str()), (vec!["outage/cache+db"], "cache=soft db=fallback"));
    assert_eq!(
        (&result["dependencies"][1]["calledWhen"], &result["trials"][0]["quick"]),
        (&json!([["cache"]]), &json!(true))
    );
}

#[test]
fn a_storm_on_a_fallback_is_found_and_several_calls_that_it_always_needs_are_none() {
    let gateway = Gateway::new(&["first", "hasty", "wide"], |calls, _| {
        let began = std::time::Instant::now();
        let is_late = || began.elapsed() >= super::gateway::TIMEOUT;
        calls.get("first")
            || (0..6).any(|_| is_late() || calls.get("hasty"))
            || (0..4).filter(|_| is_late() || calls.get("wide")).count() < 5
    });
    let result = gateway.explore(3);
    assert_eq!(ids(&result), ["retry-storm/hasty"]);
    assert!(gateway.reproduce(&result, "retry-storm/hasty").contains("amplification"));
}

#[test]
fn the_second_call_of_a_request_to_one_route_fails_by_itself() {
    let gateway = Gateway::new(&["items"], |calls, _| !calls.get("items") || calls.get("items"));
    let result = gateway.explore(3);
    assert_eq!(
        (ids(&result), &result["findings"][0]["faults"]),
        (vec!["no-retry/items"], &json!(["items-once at call 2"]))
    );
    gateway.reproduce(&result, "no-retry/items");
}

#[test]
fn a_fallback_that_is_guarded_after_an_error_but_not_after_a_timeout_is_found() {
    let gateway = Gateway::new(&["first", "second"], |calls, _| {
        let began = std::time::Instant::now();
        calls.get("first") || { (began.elapsed() < super::gateway::TIMEOUT) | calls.get("second") }
    });
    let result = gateway.explore(3);
    assert_eq!(result["findings"][0]["faults"], json!(["first-slow", "second-down"]));
}

#[test]
fn a_write_that_a_timer_sends_again_later_gives_no_pass() {
    let gateway = Gateway::new(&["pay"], |calls, request| {
        if !calls.post("pay", "/charge", &request.body) {
            let (calls, body) = (calls.clone(), request.body.clone());
            std::thread::spawn(move || {
                std::thread::sleep(Duration::from_millis(300));
                calls.post("pay", "/charge", &body)
            });
        }
        true
    });
    gateway.write(&format!("{ORDER}}}"), "");
    assert_eq!(
        ids(&gateway.squall("explore a.yaml --output json").exits(3).json()),
        ["data-doubled/pay/POST /charge"]
    );
}

#[test]
fn neither_a_second_probe_nor_the_primarys_backoff_hides_a_storm_on_a_fallback() {
    let gateway = Gateway::new(&["first", "hasty"], |calls, request| {
        let began = std::time::Instant::now();
        if request.path != "/health" && !calls.get("first") {
            std::thread::sleep(Duration::from_millis(100));
            (0..4).any(|_| began.elapsed() >= super::gateway::TIMEOUT || calls.get("hasty"));
        }
        true
    });
    gateway.write(&format!("{PROBE}, {{name: health, url: 'http://FRONT/health', interval: 50ms}}"), "");
    let result = gateway.explore_as_written(3);
    assert_eq!(ids(&result), ["retry-storm/hasty"]);
    assert!(gateway.reproduce(&result, "retry-storm/hasty").contains("amplification"));
}

#[test]
fn a_fallback_that_has_no_timeout_once_the_primary_has_timed_out_gives_no_pass() {
    let gateway = Gateway::new(&["first", "second"], |calls, _| {
        let (began, timeout) = (std::time::Instant::now(), Duration::from_millis(200));
        calls.send("first", "GET /", "", timeout) || {
            let patience = if began.elapsed() < timeout { timeout } else { Duration::from_secs(30) };
            calls.send("second", "GET /", "", patience) | true
        }
    });
    gateway.write(&PROBE.replace("20s", "2s"), "");
    let result = gateway.explore_as_written(3);
    assert_eq!(result["findings"][0]["faults"], json!(["first-slow", "second-slow"]), "{result:#}");
}

#[test]
fn a_hypothesis_on_calls_that_no_trial_could_measure_gives_no_pass() {
    let gateway = Gateway::new(&["dep"], |calls, _| calls.get("dep") | true);
    gateway.write(PROBE, "faults: [{name: cut, kind: tcp.reset, duration: 300ms, params: {proxy: dep}}]");
    let yaml = gateway.sandbox.read("a.yaml").replace("error_rate < 20%", "amplification < 2");
    gateway.sandbox.write("a.yaml", yaml);
    gateway.squall("explore a.yaml").exits(4).says("no trial had data for the hypothesis");
}

#[test]
fn a_fallback_that_backs_off_is_no_storm_behind_a_breaker_or_beside_a_rare_call() {
    let (failures, requests) = (AtomicUsize::new(0), AtomicUsize::new(0));
    let gateway = Gateway::new(&["first", "rare", "second"], move |calls, _| {
        let send = |name: &str| calls.send(name, "GET /", "", Duration::from_millis(200));
        let after = |pause: u64, name: &str| {
            std::thread::sleep(Duration::from_millis(pause));
            send(name)
        };
        if requests.fetch_add(1, Ordering::SeqCst) % 6 == 0 {
            send("rare");
        }
        // After five failures, the service no longer waits to try the first dependency again.
        if send("first") || (failures.fetch_add(1, Ordering::SeqCst) < 5 && after(80, "first")) {
            failures.store(0, Ordering::SeqCst);
        } else {
            _ = send("second") || after(30, "second") || after(30, "second");
        }
        true
    });
    gateway.write(PROBE, "");
    let yaml = gateway.sandbox.read("a.yaml").replace("hypotheses: [", "hypotheses: [amplification < 5, ");
    gateway.sandbox.write("a.yaml", yaml.replace("baseline: 200ms", "baseline: 1s"));
    let result = gateway.squall("explore a.yaml --duration 1s --budget 30s --output json").json();
    assert_eq!(ids(&result), [""; 0]);
}
