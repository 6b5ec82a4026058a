//! A pass means something: every verdict and its exit code.

use std::sync::atomic::{AtomicU32, Ordering};
use std::time::Duration;

use serde_json::Value;

use crate::support::{
    Reply, Sandbox, Server, Signal, free_address, get, number, proxied, samples, scenario, signal, transcript,
};

#[test]
fn a_run_holds_when_its_hypotheses_do_and_its_fault_landed() {
    let sandbox = Sandbox::new();
    let server = Server::healthy();
    let yaml = proxied(
        &server.address,
        "http.latency",
        "delay: 200ms",
        "hypotheses: [error_rate < 1%, api.p50 >= 200ms, recovery < 5s]",
    );
    sandbox
        .run(&yaml, &[])
        .exits(0)
        .says("HELD")
        .says("test passed=true hypotheses=3 report=report.json html=report.html");

    let report = sandbox.report();
    assert_eq!(
        (&report["verdict"], &report["passed"], &report["schemaVersion"]),
        (&"held".into(), &true.into(), &2.into())
    );
    let effect = &report["faultLog"][0]["effect"];
    assert_eq!(
        (&effect["landed"], &effect["evidence"], &effect["unit"]),
        (&true.into(), &"measured".into(), &"ms".into())
    );
    assert_eq!(effect["requested"], 200.0);
    assert!(
        number(&effect["measured"]) > 200.0,
        "measured on a clock, so never exactly the request: {effect}"
    );
    // Those that began in inject and finished after it were waited for.
    assert!(number(&effect["touched"]) > 10.0);
    assert!(number(&report["phases"][1]["p50_ns"]) >= 200e6);
}

#[test]
fn a_failed_hypothesis_is_a_violation() {
    let sandbox = Sandbox::new();
    let server = Server::healthy();
    let yaml = proxied(&server.address, "http.status-inject", "code: 503", "hypotheses: [error_rate < 5%]");
    sandbox.run(&yaml, &[]).exits(3).says("VIOLATED").says("Probe `api` had error_rate");
    let report = sandbox.report();
    assert_eq!((&report["verdict"], &report["passed"]), (&"violated".into(), &false.into()));
    assert!(samples(&report, "api", "inject").iter().any(|sample| sample["status"] == 503));
}

#[test]
fn a_limit_can_be_relative_to_the_baseline() {
    let sandbox = Sandbox::new();
    let server = Server::healthy();
    let yaml = proxied(
        &server.address,
        "http.latency",
        "delay: 800ms",
        "hypotheses: [p50 < +30s, p50 < +100ms, p50 < 1.5x]",
    );
    sandbox.run(&yaml, &[]).exits(3);
    let hypotheses = &sandbox.report()["hypotheses"];
    assert_eq!([0, 1, 2].map(|place| hypotheses[place]["passed"] == true), [true, false, false]);
    assert_eq!(number(&hypotheses[1]["threshold"]), number(&hypotheses[1]["baseline"]) + 100.0);
}

#[test]
fn a_fault_that_nothing_went_through_is_inconclusive() {
    let sandbox = Sandbox::new();
    let server = Server::healthy();
    let yaml = scenario(&format!(
        "faults: [{{name: slow, kind: http.latency, duration: 500ms, params: {{listen: '{}', upstream: '{1}', delay: 1s}}}}]\n\
         probes: [{{url: 'http://{1}/', interval: 25ms}}]\nhypotheses: [error_rate < 5%]",
        free_address(),
        server.address
    ));
    sandbox
        .run(&yaml, &["--junit", "junit.xml"])
        .exits(4)
        .says("fault `slow` did not land: no request reached it");
    let report = sandbox.report();
    assert_eq!((&report["verdict"], &report["passed"]), (&"inconclusive".into(), &false.into()));
    assert_eq!(report["faultLog"][0]["effect"]["evidence"], "none");
    assert!(sandbox.read("junit.xml").contains("<error"));
}

#[test]
fn a_match_that_fits_nothing_is_inconclusive_unless_that_is_allowed() {
    let sandbox = Sandbox::new();
    let server = Server::healthy();
    let yaml = proxied(
        &server.address,
        "http.status-inject",
        "match: {method: post}",
        "hypotheses: [error_rate < 5%]",
    );
    sandbox.run(&yaml, &[]).exits(4).says("`match` fitted none of");
    sandbox.run(&yaml.replace("duration: 1s", "duration: 200ms, allowNoEffect: true"), &[]).exits(0);
}

#[test]
fn a_fault_touches_only_the_requests_that_match() {
    let sandbox = Sandbox::new();
    let server = Server::healthy();
    let listen = free_address();
    let yaml = scenario(&format!(
        "faults: [{{name: f, kind: http.status-inject, duration: 1s, params: {{listen: '{listen}', upstream: '{}', code: 418,\n\
           match: {{method: POST, path: /charge*, headers: {{X-Tenant: a}}}}}}}}]\nprobes:\n\
         - {{name: hit, url: 'http://{listen}/charge/1?x=y', method: POST, headers: {{x-tenant: a}}, interval: 50ms}}\n\
         - {{name: method, url: 'http://{listen}/charge/1', headers: {{x-tenant: a}}, interval: 50ms}}\n\
         - {{name: path, url: 'http://{listen}/refund', method: POST, headers: {{x-tenant: a}}, interval: 50ms}}\n\
         - {{name: header, url: 'http://{listen}/charge/1', method: POST, interval: 50ms}}\n\
         hypotheses: [hit.error_rate > 50%, method.error_rate <= 0, path.error_rate <= 0, header.error_rate <= 0]",
        server.address
    ));
    sandbox.run(&yaml, &[]).exits(0);
    let report = sandbox.report();
    let answered =
        report["probes"].as_array().unwrap().iter().filter(|sample| sample["status"] == 418).count();
    assert_eq!(report["faultLog"][0]["effect"]["touched"], answered);
}

#[test]
fn a_hypothesis_without_samples_is_inconclusive() {
    let sandbox = Sandbox::new();
    let server = Server::healthy();
    let slow_probe = format!(
        "  - {{name: rare, url: 'http://{}/', interval: 1h}}\nhypotheses: [rare.p95 < 1s]",
        server.address
    );
    sandbox
        .run(&proxied(&server.address, "http.latency", "delay: 1ms", &slow_probe), &[])
        .exits(4)
        .says("took no sample");
    let hypothesis = &sandbox.report()["hypotheses"][0];
    assert_eq!((&hypothesis["observed"], &hypothesis["noData"]), (&"no data".into(), &true.into()));
}

#[test]
fn a_held_request_does_not_hide_later_samples_and_a_timeout_is_slower_than_any_limit() {
    let sandbox = Sandbox::new();
    let server = Server::healthy();
    let yaml = proxied(&server.address, "http.timeout", "hold: 1m", "hypotheses: [p50 < 1h]")
        .replace("timeout: 10s", "timeout: 1500ms");
    sandbox.run(&yaml, &[]).exits(3);
    let report = sandbox.report();
    assert_eq!(report["hypotheses"][0]["observed"], "timed out");
    // One request at a time would have made a single sample.
    assert!(number(&report["phases"][1]["timedOut"]) > 10.0);
}

#[test]
fn ticks_beyond_max_in_flight_are_counted_and_warned_of() {
    let sandbox = Sandbox::new();
    let server = Server::healthy();
    let yaml = proxied(&server.address, "http.latency", "delay: 500ms", "hypotheses: [error_rate < 1%]");
    sandbox
        .run(&yaml.replace("timeout: 10s", "timeout: 10s, maxInFlight: 1"), &[])
        .exits(0)
        .says("probe `api` skipped");
    assert!(number(&sandbox.report()["probeSummary"][0]["skippedTicks"]) > 10.0);
}

#[test]
fn a_dropped_connection_is_a_failed_sample_and_probing_goes_on() {
    let seen = AtomicU32::new(0);
    let flaky =
        Server::new(
            move |_| if seen.fetch_add(1, Ordering::SeqCst) == 2 { Reply::Hangup } else { Reply::ok() },
        );
    let sandbox = Sandbox::new();
    let server = Server::healthy();
    let rest = format!(
        "  - {{name: flaky, url: 'http://{}/', interval: 25ms}}\nhypotheses: [recovery < 5s]",
        flaky.address
    );
    sandbox.run(&proxied(&server.address, "http.latency", "delay: 1ms", &rest), &[]).exits(0);
    let summary = &sandbox.report()["probeSummary"][1];
    assert_eq!(summary["failed"], 1);
    assert!(number(&summary["samples"]) > 10.0);
}

#[test]
fn a_failed_closing_probe_is_a_violation() {
    let sandbox = Sandbox::new();
    let server = Server::healthy();
    let rest = "  - {name: ledger, type: cmd, mode: EOT, command: exit 7}\nhypotheses: [error_rate < 5%]";
    sandbox
        .run(&proxied(&server.address, "http.latency", "delay: 1ms", rest), &[])
        .exits(3)
        .says("closing probe `ledger`")
        .says("status 7");
}

#[test]
fn an_abort_condition_rolls_back_at_once_and_recovery_is_still_measured() {
    let sandbox = Sandbox::new();
    let server = Server::healthy();
    let yaml = proxied(
        &server.address,
        "http.status-inject",
        "code: 500",
        "hypotheses: [recovery < 5s]\nabort: [error_rate > 50%]",
    );
    // Too long to end by itself.
    sandbox
        .run(&yaml.replace("duration: 1s", "duration: 10m"), &["--yes"])
        .exits(3)
        .says("aborted because `error_rate > 50%`");
    let report = sandbox.report();
    assert_eq!(
        (&report["hypotheses"][0]["passed"], &report["faultLog"][0]["rollback"]),
        (&true.into(), &"ok".into())
    );
}

#[test]
fn a_failed_gate_names_the_probe_but_no_secret_and_starts_nothing() {
    let transcript = transcript!();
    let sandbox = Sandbox::new();
    let server = Server::healthy();
    let down = free_address();
    let gate = format!(
        "steadyState: [{{name: up, method: head, url: 'http://admin:hunter22@{down}/health?key=s3cr3t'}}]"
    );
    let run = sandbox.run(
        &proxied(&server.address, "http.latency", "delay: 1ms", &format!("hypotheses: [p95 < 1s]\n{gate}")),
        &[],
    );
    run.exits(1)
        .record(&transcript)
        .says(&format!("probe `up` (HEAD http://{down}/health) failed: connection refused"))
        .never_says("hunter22")
        .never_says("s3cr3t");
    assert!(server.requests().is_empty() && !sandbox.has("report.json"));
}

#[test]
fn a_failed_gate_does_not_repeat_its_command() {
    let sandbox = Sandbox::new();
    let server = Server::healthy();
    let gate = "steadyState: [{name: db, type: cmd, command: ': private-output; exit 3'}]";
    let run = sandbox
        .run(&proxied(&server.address, "http.latency", "delay: 1ms", gate), &["--output", "json"])
        .exits(1);
    assert_eq!(
        run.stderr.matches("private-output").count(),
        1,
        "only the notice of commands shows it:\n{}",
        run.stderr
    );
    let error = run.json()["error"].as_str().unwrap().to_owned();
    assert!(
        error.contains("`db`") && error.contains("status 3") && !error.contains("private-output"),
        "{error}"
    );
}

#[test]
fn an_unhealthy_baseline_injects_nothing() {
    let transcript = transcript!();
    // Silence outlasts the baseline, so the engine has to wait for those samples before it can know.
    for reply in [|| Reply::Status(500, String::new()), || Reply::Silence] {
        let sandbox = Sandbox::new();
        let server = Server::new(move |_| reply());
        let yaml = proxied(&server.address, "http.latency", "delay: 1ms", "hypotheses: [p95 < 1s]")
            .replace("timeout: 10s", "timeout: 1s");
        sandbox.run(&yaml, &[]).exits(1).record(&transcript).never_says("`fault` started");
        assert!(!sandbox.has("report.json"));
    }
}

#[test]
fn an_abort_condition_in_the_baseline_is_an_error() {
    let sandbox = Sandbox::new();
    let server = Server::healthy();
    let yaml = proxied(&server.address, "http.latency", "delay: 1ms", "abort: [availability > 50%]")
        .replace("baseline: 500ms", "baseline: 10m");
    sandbox.run(&yaml, &[]).exits(1).says("in the baseline").never_says("`fault` started");
}

#[test]
fn each_fault_keeps_its_own_start_and_duration() {
    let sandbox = Sandbox::new();
    let server = Server::healthy();
    let listen = free_address();
    let proxy = format!("listen: '{listen}', upstream: '{}'", server.address);
    let yaml = scenario(&format!(
        "faults:\n- {{name: late, kind: http.status-inject, start: 1s, duration: 500ms, params: {{{proxy}, code: 502}}}}\n\
         - {{name: early, kind: http.status-inject, duration: 500ms, params: {{{proxy}, code: 501}}}}\n\
         probes: [{{name: api, url: 'http://{listen}/', interval: 25ms, mode: on-chaos}}]\nhypotheses: [error_rate > 0]"
    ));
    sandbox.run(&yaml, &[]).exits(0);
    let report = sandbox.report();
    let mut first_seen: Vec<&Value> = Vec::new();
    for sample in samples(&report, "api", "inject") {
        if !first_seen.contains(&&sample["status"]) {
            first_seen.push(&sample["status"]);
        }
    }
    assert_eq!(first_seen, [501, 200, 502]);
    assert!(samples(&report, "api", "steady").is_empty() && samples(&report, "api", "recover").is_empty());
}

#[test]
fn a_seed_repeats_the_draws() {
    let sandbox = Sandbox::new();
    let server = Server::healthy();
    let yaml =
        proxied(&server.address, "http.status-inject", "percent: 50", "hypotheses: [error_rate < 100%]")
            .replace("interval: 25ms", "interval: 10ms, maxInFlight: 1, mode: on-chaos")
            .replace("duration: 1s", "duration: 2s");
    let draws = |flags: &[&str]| {
        sandbox.run(&yaml, flags).exits(0);
        let report = sandbox.report();
        let statuses: Vec<Value> =
            samples(&report, "api", "inject")[..30].iter().map(|sample| sample["status"].clone()).collect();
        (report["seed"].to_string(), statuses)
    };
    let (seed, first) = draws(&[]);
    assert_eq!(draws(&["--seed", &seed]), (seed, first.clone()));
    assert_ne!(draws(&["--seed", "1"]).1, first);
}

#[test]
fn a_fault_cannot_reach_back_into_the_baseline_and_raise_a_relative_limit() {
    let sandbox = Sandbox::new();
    let dependency = Server::healthy();
    let listen = free_address();
    // It works for a while before it calls its dependency, so a late baseline sample would meet the fault.
    let proxy = listen.clone();
    let app = Server::new(move |_| {
        std::thread::sleep(std::time::Duration::from_millis(200));
        Reply::Status(get(&proxy, "/").unwrap_or(502), String::new())
    });
    let yaml = scenario(&format!(
        "faults: [{{name: slow, kind: http.latency, duration: 1s, params: {{listen: '{listen}', upstream: '{}', delay: 3s}}}}]\n\
         probes: [{{url: 'http://{}/', interval: 50ms, timeout: 30s}}]\nhypotheses: [p99 < +1s]",
        dependency.address, app.address
    ));
    sandbox.run(&yaml, &[]).exits(3);
    assert!(number(&sandbox.report()["hypotheses"][0]["baseline"]) < 3000.0);
}

#[test]
fn an_abort_fires_although_a_hanging_probe_takes_few_samples() {
    let sandbox = Sandbox::new();
    let server = Server::healthy();
    let yaml = proxied(
        &server.address,
        "http.timeout",
        "",
        "abort: [{metric: error_rate, operator: '>', value: 50, window: 2500ms}]",
    );
    let yaml =
        yaml.replace("timeout: 10s", "timeout: 1s, maxInFlight: 1").replace("duration: 1s", "duration: 10m");
    sandbox.run(&yaml, &["--yes"]).exits(3).says("aborted");
}

#[test]
fn a_run_that_stood_still_for_most_of_its_fault_cannot_hold() {
    let sandbox = Sandbox::new();
    let server = Server::healthy();
    let yaml = proxied(&server.address, "http.latency", "delay: 1ms", "hypotheses: [error_rate < 5%]")
        .replace("duration: 1s", "duration: 8s")
        .replace("timeout: 10s", "timeout: 60s");
    let mut run = sandbox.start_run(&yaml, &[]);
    run.wait_for_notice("`fault` started");
    signal(run.process.pid(), Signal::STOP);
    // The length of the stall is the input here, and not a wait for something.
    std::thread::sleep(Duration::from_secs(5));
    signal(run.process.pid(), Signal::CONT);
    run.finish().exits(4).says("Squall itself stood still for");
    let report = sandbox.report();
    assert!(report["faultLog"][0]["effect"]["landed"] == true && report["hypotheses"][0]["passed"] == true);

    // The journal gives the same verdict.
    let id = report["runId"].as_str().unwrap();
    sandbox.squall(&["report", id, "--out", "again.json"]).exits(0);
    assert_eq!(sandbox.json("again.json")["reason"], report["reason"]);
}
