//! The built-in load, against servers that count what reaches them.

use std::sync::Mutex;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::{Duration, Instant};

use serde_json::Value;

use crate::support::{Reply, Sandbox, Server, free_address, get, number, scenario, transcript};

/// A scenario with a fault of `seconds` on a proxy in front of `upstream`. `PROXY` in `rest` stands for its address.
fn behind_proxy(upstream: &str, fault: &str, seconds: u32, rest: &str) -> String {
    let listen = free_address();
    scenario(&format!(
        "proxies: [{{name: dep, listen: '{listen}', upstream: '{upstream}', calledFromOutside: true}}]\n\
         faults: [{{name: fault, duration: {seconds}s, {fault}}}]\n{}",
        rest.replace("PROXY", &listen)
    ))
}

const SLIGHT_DELAY: &str = "kind: http.latency, params: {proxy: dep, delay: 1ms}";

fn phase<'a>(report: &'a Value, name: &str) -> &'a Value {
    report["load"]["phases"].as_array().unwrap().iter().find(|phase| phase["name"] == name).unwrap()
}

#[test]
fn sends_its_mix_at_its_rate_and_counts_what_the_server_saw() {
    let sandbox = Sandbox::new().with_env("KEY", "s3cret-key");
    let server = Server::healthy();
    let rest = "load:\n  rate: 200\n  requests:\n    - {url: 'http://me:hunter22@PROXY/read?q=1', weight: 3}\n    \
        - {url: 'http://PROXY/write', method: post, body: hello, headers: {X-Key: '${env:KEY}'}}\n    \
        - {url: 'http://PROXY/never', weight: 0}\n\
        probes: [{name: port, type: tcp, address: 'PROXY', interval: 100ms}]\n\
        hypotheses: [load.error_rate < 1%, load.rps > 150, load.p50 >= 1ms]";
    sandbox.run(&behind_proxy(&server.address, SLIGHT_DELAY, 2, rest), &[]).exits(0).never_says("hunter22");
    let report = sandbox.report();
    let seen = server.requests();
    let load = &report["load"];
    assert_eq!(load["requests"], seen.len());
    let inject = phase(&report, "inject");
    let due = (number(&inject["toS"]) - number(&inject["fromS"])) * 200.0;
    assert!((number(&inject["samples"]) - due).abs() <= 3.0, "{inject}");

    let (writes, reads): (Vec<_>, Vec<_>) = seen.iter().partition(|request| request.path == "/write");
    assert!((0.15..0.35).contains(&(writes.len() as f64 / seen.len() as f64)), "{}", writes.len());
    assert!(writes.iter().all(|each| each.head.starts_with("post ")
        && each.body == "hello"
        && each.head.contains("x-key: s3cret-key")));
    assert!(reads.iter().all(|each| each.path == "/read?q=1" && each.head.contains("authorization: basic ")));

    // The probes' own figures stay theirs.
    assert!(report["timeseries"].as_array().unwrap().iter().all(|point| number(&point["rps"]) < 100.0));
    let html = sandbox.read("report.html");
    assert!(html.contains("The load over time") && html.contains("Latency and errors of port"));
    assert!(
        ![html, report.to_string()].iter().any(|text| text.contains("hunter22") || text.contains("s3cret"))
    );
    assert_eq!(sandbox.squall(&["report", "last", "--output", "json"]).json()["load"], *load);
}

/// A server that stops answering for two seconds at its 200th request.
fn stalling_server() -> Server {
    let count = AtomicU64::new(0);
    let until = Mutex::new(Instant::now());
    Server::new(move |_| {
        if count.fetch_add(1, Ordering::SeqCst) == 200 {
            *until.lock().unwrap() = Instant::now() + Duration::from_secs(2);
        }
        let wait = until.lock().unwrap().saturating_duration_since(Instant::now());
        std::thread::sleep(wait);
        Reply::ok()
    })
}

#[test]
fn a_stall_shows_in_the_p99_even_if_only_one_request_could_wait_for_it() {
    for (limit, is_late) in [("", false), ("maxInFlight: 1,", true)] {
        let sandbox = Sandbox::new();
        let server = stalling_server();
        let rest = format!(
            "load: {{rate: 100, timeout: 30s, {limit} requests: {{url: 'http://PROXY/'}}}}\nhypotheses: [p99 < 500ms]"
        );
        let run = sandbox
            .run(&behind_proxy(&server.address, SLIGHT_DELAY, 4, &rest), &[])
            .exits(3)
            .says("The load had p99");
        assert!(number(&sandbox.report()["hypotheses"][0]["value"]) > 1800.0, "{}", run.stdout);
        if is_late {
            run.says("could not keep its rate of 100 a second");
        }
    }
}

#[test]
fn users_wait_their_turn_and_start_and_duration_bound_the_load() {
    let sandbox = Sandbox::new();
    let server = Server::healthy();
    let rest = "load: {vus: 2, interval: 10ms, start: inject, duration: 1s, requests: {url: 'http://PROXY/'}}\n\
        hypotheses: [error_rate < 1%]";
    let fault = "kind: http.latency, params: {proxy: dep, delay: 250ms}";
    sandbox.run(&behind_proxy(&server.address, fault, 3, rest), &[]).exits(0);
    let report = sandbox.report();
    assert!((2..=10).contains(&server.requests().len()), "{}", server.requests().len());
    assert_eq!(report["load"]["phases"].as_array().unwrap().len(), 2);
    assert_eq!(
        (&phase(&report, "inject")["samples"], &phase(&report, "recover")["samples"]),
        (&report["load"]["requests"], &0.into())
    );
}

#[test]
fn failures_are_explained_and_can_abort_the_run() {
    let sandbox = Sandbox::new();
    let server = Server::healthy();
    let rest = "load: {rate: 100, requests: {url: 'http://PROXY/'}}\nhypotheses: [load.rps >= 0]\n\
        abort: [{probe: load, metric: error_rate, operator: '>', value: 50%, window: 1s}]";
    let fault = "kind: http.status-inject, params: {proxy: dep, code: 503}";
    sandbox
        .run(&behind_proxy(&server.address, fault, 600, rest), &["--yes"])
        .exits(3)
        .says("came true for the load");
    assert_eq!(sandbox.report()["load"]["failures"][0]["reason"], "status 503");
}

#[test]
fn a_timeout_is_slower_than_any_limit_and_the_proxy_sees_callers_give_up() {
    let sandbox = Sandbox::new();
    let server = Server::healthy();
    let rest = "load: {rate: 50, timeout: 1s, requests: {url: 'http://PROXY/'}}\nhypotheses: [p50 < 1h]";
    let yaml = behind_proxy(&server.address, "kind: http.timeout, params: {proxy: dep, hold: 1m}", 1, rest);
    sandbox.run(&yaml, &[]).exits(3).says("timed out at its p50").says("gave up, after");
    let gave_up = &sandbox.report()["faultLog"][0]["effect"]["gaveUp"];
    assert!(
        number(&gave_up["callers"]) >= 25.0 && (0.5e9..2e9).contains(&number(&gave_up["after_ns"])),
        "{gave_up}"
    );
}

#[test]
fn a_client_that_retries_three_times_at_once_is_reported_as_fourfold() {
    for (attempts, callers) in [
        (4, "load: {rate: 30, timeout: 30s, requests: {url: 'http://SHOP/'}}"),
        (4, "probes: [{url: 'http://SHOP/', interval: 30ms, timeout: 30s}]"),
        (1, "load: {rate: 30, timeout: 30s, requests: {url: 'http://SHOP/'}}"),
    ] {
        let sandbox = Sandbox::new();
        let dependency = Server::healthy();
        let listen = free_address();
        let through = listen.clone();
        let shop = Server::new(move |_| {
            (0..attempts).any(|_| get(&through, "/") == Some(200));
            Reply::ok()
        });
        let yaml = scenario(&format!(
            "faults: [{{name: down, kind: http.status-inject, duration: 3s, params: {{listen: '{listen}', upstream: '{}'}}}}]\n\
             {}\nhypotheses: [error_rate < 5%]",
            dependency.address,
            callers.replace("SHOP", &shop.address)
        ));
        sandbox
            .run(&yaml.replace("baseline: 500ms", "baseline: 2s"), &[])
            .exits(0)
            .says("x the baseline's calls");
        let times = number(&sandbox.report()["faultLog"][0]["amplification"]);
        assert!(
            (times / f64::from(attempts) - 1.0).abs() < 0.1,
            "{times} for {attempts} attempts of {callers}"
        );
    }
}

#[test]
fn a_load_that_fails_its_baseline_injects_nothing() {
    let transcript = transcript!();
    let sandbox = Sandbox::new();
    let server = Server::new(|_| Reply::Status(404, String::new()));
    let rest = "load: {rate: 50, requests: {url: 'http://PROXY/'}}\nhypotheses: [p50 < 1h]";
    let yaml = behind_proxy(&server.address, SLIGHT_DELAY, 1, rest);
    sandbox.run(&yaml, &[]).exits(1).record(&transcript);
    sandbox.run(&yaml.replace("/'}}", "/', expect: {status: 404}}}"), &[]).exits(0);
}

#[test]
fn too_few_requests_for_the_confidence_are_inconclusive_and_enough_hold() {
    let sandbox = Sandbox::new();
    let server = Server::healthy();
    let rest = "load: {rate: 10, requests: {url: 'http://PROXY/'}}\n\
        hypotheses: [{probe: load, metric: error_rate, operator: <, value: 10%, confidence: 95%}]";
    let yaml = behind_proxy(&server.address, SLIGHT_DELAY, 2, rest);
    sandbox.run(&yaml, &["--junit", "junit.xml"]).exits(4).says("it would take about 176");
    assert!(sandbox.read("junit.xml").contains(r#"failures="0" errors="1""#));
    assert!(sandbox.read("report.html").contains("95% confidence: 0.00% to "));
    sandbox.run(&yaml, &["--set", "load.rate=150"]).exits(0).says("95% confidence");
}

#[test]
fn a_wrong_load_is_refused_with_its_place() {
    let transcript = transcript!();
    let request = "requests: {url: 'http://PROXY/'}";
    for (rest, exit) in [
        (format!("load: {{{request}}}"), 1),
        (format!("load: {{rate: 5, vus: 5, {request}}}"), 1),
        (format!("load: {{rate: 0, {request}}}"), 1),
        (format!("load: {{rate: 5, interval: 1s, {request}}}"), 1),
        (format!("load: {{rat: 5, {request}}}"), 1),
        (format!("load: {{rate: 5, duration: 100ms, {request}}}"), 1),
        (format!("load: {{rate: 5, {request}}}\nhypotheses: [load.recovery < 1s]"), 1),
        ("load: {rate: 5}".into(), 1),
        ("load: {rate: 5, requests: {url: 'http://PROXY/', wieght: 1}}".into(), 1),
        ("load: {tool: k6}".into(), 1),
        ("load: {tool: command, command: x}\nhypotheses: [load.p99 < 1s]".into(), 1),
        ("probes: [{url: 'http://PROXY/'}]\nhypotheses: [load.p99 < 1s]".into(), 1),
        ("load: {rate: 5, requests: {url: 'http://shop.example/'}}".into(), 2),
    ] {
        let yaml = behind_proxy("127.0.0.1:9", SLIGHT_DELAY, 1, &rest);
        Sandbox::new().validate(yaml, &[]).exits(exit).record(&transcript);
    }
}

#[test]
fn a_load_that_misses_the_fault_or_whose_failures_nothing_judges_does_not_pass_quietly() {
    let sandbox = Sandbox::new();
    let server = Server::healthy();
    let rest = "load: {rate: 50, requests: {url: 'http://PROXY/'}}\n\
        probes: [{url: 'http://PROXY/', interval: 50ms}]\nhypotheses: [load.p99 < 1h]";
    let yaml =
        behind_proxy(&server.address, "start: 2s, kind: http.status-inject, params: {proxy: dep}", 1, rest);
    sandbox.run(&yaml, &[]).exits(4).says("failed, and no hypothesis judges that");
    sandbox
        .run(&yaml, &["--set", "load.duration=1500ms"])
        .exits(4)
        .says("no request while fault `fault` was on");
}

#[test]
fn a_stall_aborts_on_the_rate_long_before_any_request_times_out() {
    let sandbox = Sandbox::new();
    let server = Server::healthy();
    let rest = "load: {vus: 2, interval: 100ms, timeout: 1h, requests: {url: 'http://PROXY/'}}\n\
        hypotheses: [error_rate <= 100]\nabort: [{metric: rps, operator: <, value: 1, window: 2s}]";
    let yaml = behind_proxy(&server.address, "kind: http.timeout, params: {proxy: dep}", 600, rest);
    sandbox.run(&yaml, &["--yes"]).exits(3).says("came true for the load");
}
