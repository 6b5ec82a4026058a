//! State that outlasts a request or a trial: caches, queues, breakers, background callers and spoilt data.

use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use serde_json::Value;

use super::gateway::{Gateway, PROBE, grades, ids};
use crate::support::{Reply, Server};

#[test]
fn a_cache_that_hides_an_outage_from_a_few_requests_gives_no_pass() {
    let refreshed = Mutex::new(Instant::now());
    let gateway = Gateway::new(&["extras", "prices"], move |calls, _| {
        if calls.get("prices") {
            *refreshed.lock().unwrap() = Instant::now();
        }
        (calls.get("extras") | true) && refreshed.lock().unwrap().elapsed() < Duration::from_millis(1500)
    });
    gateway.write(PROBE, "");
    let result = gateway.squall("explore a.yaml --output json").exits(3).json();
    assert_eq!((ids(&result), grades(&result).as_str()), (vec!["outage/prices"], "extras=soft prices=hard"));
    let cut_short = gateway.squall("explore a.yaml --budget 8 --output json").exits(4).json();
    assert_eq!(grades(&cut_short), "extras=unknown prices=unknown");
}

#[test]
fn a_service_with_one_thread_is_not_said_to_cope_with_a_delay_that_queues_its_requests() {
    let thread = Mutex::new(());
    // The outage makes this a search that fails anyway, and so does not repeat each delay at length.
    let gateway = Gateway::new(&["db", "extras"], move |calls, _| {
        let _only_one = thread.lock().unwrap();
        (calls.get("extras") | true) && calls.get("db")
    });
    gateway.write(&PROBE.replace("20s", "1500ms"), "");
    let result = gateway.squall("explore a.yaml --output json").exits(3).json();
    assert_eq!(grades(&result), "db=hard extras=hard", "{result:#}");
}

#[test]
fn a_breaker_that_stays_open_stops_the_search_before_it_blames_the_other_replica() {
    let is_open = AtomicBool::new(false);
    let gateway = Gateway::new(&["one", "other"], move |calls, _| {
        let has_one = !is_open.load(Ordering::SeqCst) && calls.get("one");
        is_open.store(!has_one, Ordering::SeqCst);
        has_one | calls.get("other")
    });
    gateway.write(PROBE, "");
    gateway
        .squall("explore a.yaml --settle 1s")
        .exits(4)
        .says("`one` was not called again")
        .never_says("Outage");
}

#[test]
fn a_background_caller_that_dies_of_a_fault_gives_no_pass() {
    let gateway = Gateway::new(&["metrics"], |_, _| true);
    let calls = gateway.dependencies.clone();
    std::thread::spawn(move || {
        crate::support::wait_until("the proxy listens", || calls.get("metrics"));
        while calls.get("metrics") {
            std::thread::sleep(Duration::from_millis(10));
        }
    });
    let result = gateway.explore(4);
    assert_eq!(grades(&result), "metrics=unknown");
    assert!(
        result["gaps"][0].as_str().unwrap().contains("after `metrics-down`, so its caller may have died")
    );
}

/// A shop that charges again after 700 ms, a closing probe that fails once it has, and a page that forgets it.
fn shop_that_charges_twice(reset: &str) -> Gateway {
    let doubled = Arc::new(AtomicUsize::new(0));
    let counter = doubled.clone();
    let backend = Server::new(move |request| match request.path.as_str() {
        "/forget" => Reply::Status(200, counter.swap(0, Ordering::SeqCst).to_string()),
        "/check" if counter.load(Ordering::SeqCst) > 0 => Reply::Status(500, String::new()),
        _ => Reply::ok(),
    });
    let gateway = Gateway::with_backend(&["pay"], backend, move |calls, _| {
        doubled.fetch_add(usize::from(!calls.get("pay")), Ordering::SeqCst);
        true
    });
    let fault =
        "faults: [{name: slow, kind: http.latency, duration: 300ms, params: {proxy: pay, delay: 1ms}}]";
    gateway.write(
        &format!("{PROBE}, {{name: once, url: 'http://BACKEND/check', mode: EOT}}"),
        &format!("{fault}\n{reset}"),
    );
    gateway
}

const FIND: &str = "find a.yaml --vary slow.delay=10ms..2s --precision 50 --settle 500ms --output json";
const RESET: &str = "reset: curl -sf http://BACKEND/forget";

#[test]
fn a_spoilt_closing_probe_makes_find_inconclusive_and_stays_so_in_the_next_search() {
    let gateway = shop_that_charges_twice("");
    let result = gateway.squall(FIND).exits(4).json();
    assert_eq!((&result["shape"], &result["breaksAt"]), (&"inconclusive".into(), &"2s".into()));
    assert!(result["stopped"].as_str().unwrap().contains("add a `reset` command"));
    let again = gateway.squall(FIND).exits(4).says("fails with no fault too").json();
    assert_eq!(again["breaksAt"], Value::Null);
}

#[test]
fn with_a_reset_both_searches_go_on_and_find_the_real_limit() {
    let gateway = shop_that_charges_twice(RESET);
    let result = gateway.squall(FIND).exits(0).json();
    let side = |key: &str| result[key].as_str().unwrap().trim_end_matches("ms").parse::<u32>().unwrap();
    assert!((400..700).contains(&side("holdsAt")) && side("breaksAt") > side("holdsAt"), "{result:#}");

    let result = gateway.squall("explore a.yaml --auto --duration 300ms --output json").exits(3).json();
    assert_eq!((ids(&result), &result["findings"][0]["confirmed"]), (vec!["data-check/pay"], &true.into()));
    assert_eq!(result["stopped"], Value::Null);
}

#[test]
fn a_reset_is_a_command_like_any_other_and_must_succeed() {
    let gateway = shop_that_charges_twice("reset: touch ran; echo no such table; exit 3");
    gateway.squall("explore a.yaml --untrusted").exits(2).says("--allow-commands");
    gateway.squall("run a.yaml").exits(0);
    assert!(!gateway.sandbox.has("ran"));
    gateway.squall("explore a.yaml").exits(1).says("the `reset` command failed").says("no such table");
}

/// A gateway that leaves a mark when a call fails or is slow, and a service that then runs `then`. With `calls_again` it
/// does so only once. Without, it makes no more calls until the service is restarted.
fn with_a_mark(then: &str, calls_again: bool) -> Gateway {
    let folder = tempfile::tempdir().unwrap();
    let mark = folder.path().join("mark");
    let (written, is_first) = (mark.clone(), AtomicBool::new(true));
    let gateway = Gateway::new(&["dep"], move |calls, _| {
        let _kept = &folder;
        let asked = Instant::now();
        let is_harmed = (calls_again || !written.exists())
            && (!calls.get("dep") || asked.elapsed() > Duration::from_millis(150));
        if is_harmed && (!calls_again || is_first.swap(false, Ordering::SeqCst)) {
            std::fs::write(&written, "").unwrap();
        }
        true
    });
    let mark = mark.display();
    let fault =
        "faults: [{name: slow, kind: http.latency, duration: 500ms, params: {proxy: dep, delay: 1ms}}]";
    let service = format!("rm -f {mark}; until test -e {mark}; do sleep 0.05; done; {then}");
    gateway.write(PROBE, &format!("{fault}\nservices: [{{name: app, command: '{service}'}}]"));
    gateway
}

#[test]
fn a_crash_that_find_cannot_repeat_is_no_pass() {
    let gateway = with_a_mark("exit 9", true);
    gateway
        .squall("find a.yaml --vary slow.delay=200ms..220ms --require 220ms")
        .exits(4)
        .says("no value did that again")
        .says("required 220ms: inconclusive");
}

#[test]
fn a_dependency_that_is_dropped_until_a_restart_is_not_soft() {
    let gateway = with_a_mark("exec sleep 600", false);
    let result =
        gateway.squall("explore a.yaml --auto --duration 300ms --settle 500ms --output json").exits(4).json();
    assert_eq!(grades(&result), "dep=unknown");
    assert!(result["gaps"].to_string().contains("was not called again until a restart"));
}

#[test]
fn the_restart_that_closes_a_breaker_does_not_wipe_out_a_late_crash() {
    let gateway = with_a_mark("sleep 1.5; exit 9", false);
    gateway.sandbox.write("a.yaml", gateway.sandbox.read("a.yaml").replace("recover: 200ms", "recover: 3s"));
    let result = gateway
        .squall("explore a.yaml --auto --duration 300ms --settle 300ms --budget 8 --output json")
        .exits(3)
        .json();
    assert_eq!(ids(&result), ["crash/dep"]);
}
