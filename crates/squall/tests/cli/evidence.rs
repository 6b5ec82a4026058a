//! A run holds only on evidence: each fault's own time is judged, and a hang counts for as long as it lasts.

use crate::support::{
    Reply, Sandbox, Server, free_address, get, number, proxied, samples, scenario, transcript,
};

/// A scenario with one short outage, late in a long inject phase.
fn late_outage(upstream: &str, rest: &str) -> String {
    let listen = free_address();
    scenario(&format!(
        "proxies: [{{name: dep, listen: '{listen}', upstream: '{upstream}'}}]\n\
         faults:\n- {{name: mild, kind: http.latency, duration: 3s, params: {{proxy: dep, delay: 1ms}}}}\n\
         - {{name: down, kind: http.status-inject, start: 2200ms, duration: 600ms, params: {{proxy: dep}}}}\n{}",
        rest.replace("PROXY", &listen)
    ))
}

/// A scenario that pauses the demo's payment service for `duration`.
fn frozen(duration: &str, rest: &str) -> String {
    let address = free_address();
    scenario(&format!(
        "services: [{{name: app, command: 'exec \"$SQUALL_BIN\" demo payments --listen {address}', ready: '{address}'}}]\n\
         faults: [{{name: freeze, kind: process.pause, duration: {duration}, params: {{service: app}}}}]\n{}",
        rest.replace("APP/", &format!("{address}/healthz"))
    ))
}

#[test]
fn time_under_a_milder_fault_dilutes_nothing_for_a_probe_or_the_load() {
    let server = Server::healthy();
    for sampler in [
        "probes: [{url: 'http://PROXY/', interval: 25ms}]",
        "load: {rate: 100, requests: {url: 'http://PROXY/'}}",
    ] {
        let sandbox = Sandbox::new();
        let yaml = late_outage(&server.address, &format!("{sampler}\nhypotheses: [error_rate < 60%]"));
        sandbox.run(&yaml, &[]).exits(3).says("under fault `down`");
        assert_eq!(sandbox.report()["hypotheses"][0]["window"], "fault `down`");
    }
}

#[test]
fn a_fault_that_no_sample_met_is_inconclusive_and_validate_foresees_it() {
    let transcript = transcript!();
    let sandbox = Sandbox::new();
    let server = Server::healthy();
    let rest = "probes: [{name: busy, url: 'http://PROXY/', interval: 25ms}, {name: rare, url: 'http://PROXY/', interval: 3s}]\n\
        hypotheses: [rare.error_rate < 1%]";
    let yaml = late_outage(&server.address, rest);
    sandbox.validate(&yaml, &["--strict"]).exits(1).record(&transcript);
    sandbox.run(&yaml, &[]).exits(4).says("probe `rare` took no sample during fault `down`");
}

#[test]
fn a_request_that_only_the_rollback_released_is_not_healthy() {
    for sampler in [
        "probes: [{url: 'http://APP/', interval: 50ms, timeout: 1m}]",
        "load: {rate: 50, timeout: 1m, requests: {url: 'http://APP/'}}",
    ] {
        let sandbox = Sandbox::new();
        sandbox.run(&frozen("3s", &format!("{sampler}\nhypotheses: [error_rate < 60%]")), &[]).exits(3);
        assert!(sandbox.read("report.json").contains("no answer until the fault was rolled back"));
    }
}

#[test]
fn a_request_that_retried_until_the_fault_ended_is_not_healthy_either() {
    let sandbox = Sandbox::new();
    let dependency = Server::healthy();
    let listen = free_address();
    let proxy = listen.clone();
    let began = std::time::Instant::now();
    let app = Server::new(move |_| {
        while get(&proxy, "/") == Some(500) {
            // All wait for one slow reconnect, as in a pool, so none is answered just as the fault ends.
            let into_round = began.elapsed().as_millis() as u64 % 2_500;
            std::thread::sleep(std::time::Duration::from_millis(2_500 - into_round));
        }
        Reply::ok()
    });
    let yaml = scenario(&format!(
        "faults: [{{name: down, kind: http.status-inject, duration: 3s, params: {{listen: '{listen}', upstream: '{}', code: 500}}}}]\n\
         probes: [{{url: 'http://{}/', interval: 200ms, timeout: 1m}}]\nhypotheses: [error_rate < 50%]",
        dependency.address, app.address
    ));
    sandbox.run(&yaml, &[]).exits(3).says("no answer until the fault was rolled back");
}

#[test]
fn a_delay_that_outlasts_its_fault_releases_nothing() {
    let sandbox = Sandbox::new();
    let server = Server::healthy();
    sandbox
        .run(&proxied(&server.address, "http.latency", "delay: 1100ms", "hypotheses: [error_rate <= 0]"), &[])
        .exits(0);
}

#[test]
fn a_delay_hides_no_hang_under_another_fault() {
    let server = Server::healthy();
    // In the second case, requests that were already past the blackhole are still answered while it is on.
    for (start, direction) in [("0s", "downstream"), ("2500ms", "upstream")] {
        let listen = free_address();
        let yaml = scenario(&format!(
            "proxies: [{{name: dep, listen: '{listen}', upstream: '{}'}}]\n\
             faults:\n- {{name: slow, kind: http.latency, duration: 7s, params: {{proxy: dep, delay: 2s}}}}\n\
             - {{name: hole, kind: tcp.blackhole, start: {start}, duration: 4s, params: {{proxy: dep, direction: {direction}}}}}\n\
             probes: [{{url: 'http://{listen}/', interval: 100ms, timeout: 1m}}]\nhypotheses: [error_rate < 20%]",
            server.address
        ));
        Sandbox::new().run(&yaml, &[]).exits(3).says("no answer until the fault was rolled back");
    }
}

#[test]
fn a_rate_far_above_the_traffic_has_not_landed() {
    let server = Server::healthy();
    for kind in ["tcp.bandwidth", "http.bandwidth"] {
        let yaml = proxied(&server.address, kind, "rate: 1GB/s", "hypotheses: [error_rate <= 0]");
        Sandbox::new().run(&yaml, &[]).exits(4).says("for the rate to slow it");
    }
}

#[test]
fn requests_that_an_abort_released_are_not_healthy() {
    let sandbox = Sandbox::new();
    let server = Server::healthy();
    let yaml = proxied(
        &server.address,
        "http.latency",
        "delay: 1m",
        "hypotheses: [error_rate < 90%]\nabort: [error_rate > 30%]",
    );
    let yaml = yaml.replace("timeout: 10s", "timeout: 2s").replace("duration: 1s", "duration: 50s");
    sandbox.run(&yaml, &[]).exits(3).says("aborted");
    let report = sandbox.report();
    assert_eq!(report["hypotheses"][0]["passed"], false);
    assert!(samples(&report, "api", "inject").iter().all(|sample| sample["ok"] == false));
}

#[test]
fn skipped_ticks_and_unsent_requests_weigh_as_the_one_that_hung() {
    for sampler in [
        "probes: [{url: 'http://APP/', interval: 20ms, timeout: 2s, maxInFlight: 1, mode: on-chaos}]",
        "load: {vus: 1, interval: 20ms, timeout: 2s, start: inject, requests: {url: 'http://APP/'}}",
    ] {
        // Only one request hangs, for half of the fault's time.
        let seen = std::sync::atomic::AtomicU32::new(0);
        let app = Server::new(move |_| match seen.fetch_add(1, std::sync::atomic::Ordering::SeqCst) {
            5 => Reply::Silence,
            _ => Reply::ok(),
        });
        let yaml = scenario(&format!(
            "faults: [{{name: f, kind: exec, duration: 4s, params: {{inject: 'true', undo: 'true'}}}}]\n{}\nhypotheses: [error_rate < 25%]",
            sampler.replace("APP", &app.address)
        ));
        let sandbox = Sandbox::new();
        sandbox.run(&yaml, &[]).exits(3);
        let report = sandbox.report();
        let inject =
            if report["load"].is_null() { &report["phases"][1] } else { &report["load"]["phases"][0] };
        assert!(number(&inject["skipped"]) > 50.0, "{inject}");
    }
}

#[test]
fn failures_that_nothing_judges_are_inconclusive() {
    let sandbox = Sandbox::new();
    let server = Server::healthy();
    let with = |rest: &str| proxied(&server.address, "http.status-inject", "code: 503", rest);
    sandbox.run(&with(""), &[]).exits(4).says("of probe `api` failed, and no hypothesis judges that");
    sandbox.run(&with("  - {name: ledger, type: cmd, mode: EOT, command: 'true'}"), &[]).exits(0);
    sandbox.run(&with("abort: [p95 > 1m]"), &[]).exits(0);
    sandbox
        .run(&with("abort: [{metric: error_rate, operator: '>', value: 1%, minSamples: 9999}]"), &[])
        .exits(4);
    sandbox
        .run(&with("hypotheses: [{metric: error_rate, operator: <, value: 1%, phase: baseline}]"), &[])
        .exits(4);

    // A hypothesis that names nothing is about the probes, which here see none of it.
    let rest = format!(
        "probes: [{{url: 'http://{}/', interval: 50ms}}]\nload: {{rate: 50, requests: {{url: 'http://PROXY/'}}}}\nhypotheses: [error_rate < 5%]",
        server.address
    );
    sandbox
        .run(&late_outage(&server.address, &rest), &[])
        .exits(4)
        .says("of the load failed, and no hypothesis");
}

#[test]
fn a_load_that_is_still_failing_at_the_end_is_no_pass() {
    let sandbox = Sandbox::new();
    let undone = sandbox.path("undone");
    let app = Server::new(move |_| crate::search::reply(!undone.exists()));
    let yaml = scenario(&format!(
        "faults: [{{name: f, kind: exec, duration: 2s, params: {{inject: 'true', undo: touch undone}}}}]\n\
         load: {{rate: 50, requests: {{url: 'http://{}/'}}}}\nhypotheses: [error_rate < 50%]",
        app.address
    ));
    sandbox.run(&yaml, &[]).exits(4).says("the load was still failing at the end");
}

#[test]
fn a_throttle_releases_a_request_only_if_it_lets_go_of_it() {
    let sandbox = Sandbox::new();
    let server = Server::new(|_| Reply::Status(200, "x".repeat(30_000)));
    let yaml = proxied(&server.address, "http.bandwidth", "rate: 20KB/s", "hypotheses: [error_rate <= 0]");
    let yaml = yaml.replace("25ms", "200ms");
    sandbox.run(&yaml, &[]).exits(0);

    // This one would take half a minute, and lets the rest through as it ends.
    let on_tcp = yaml
        .replace("http.bandwidth", "tcp.bandwidth")
        .replace("20KB/s", "1KB/s")
        .replace("duration: 1s", "duration: 3s");
    sandbox
        .run(&on_tcp.replace("upstream:", "protocol: tcp, upstream:"), &[])
        .exits(3)
        .says("no answer until the fault was rolled back");
}
