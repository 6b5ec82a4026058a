//! A fault's `ramp`, as a client and the kernel see it.

use std::fs;
use std::net::TcpStream;
use std::time::{Duration, Instant};

use crate::support::{
    Sandbox, Server, ask, free_address, get, number, proxied, samples, scenario, transcript, wait_until,
};

/// A scenario with a proxy fault of one second that has this `ramp`.
fn ramped(upstream: &str, kind: &str, params: &str, ramp: &str) -> String {
    proxied(upstream, kind, params, "hypotheses: [error_rate <= 100]")
        .replace("duration: 1s,", &format!("duration: 1s, ramp: {ramp},"))
}

fn on_this_machine(kind: &str, params: &str, ramp: &str) -> String {
    scenario(&format!(
        "faults: [{{name: fault, kind: {kind}, duration: 3s, ramp: {ramp}, params: {{{params}}}}}]\n\
         probes: [{{name: idle, type: cmd, command: 'true', timeout: 30s}}]\nhypotheses: [error_rate < 50%]"
    ))
}

fn words(line: &str) -> Vec<&str> {
    line.split(' ').collect()
}

#[test]
fn latency_rises_through_the_window_and_the_reports_show_it() {
    let sandbox = Sandbox::new();
    let server = Server::healthy();
    let yaml = ramped(&server.address, "http.latency", "delay: 900ms", "{from: 800ms}");
    sandbox.run(&yaml, &words("--set fault.duration=4s --set fault.ramp.from=0")).exits(0);
    let report = sandbox.report();
    let seen: Vec<f64> =
        samples(&report, "api", "inject").iter().map(|sample| number(&sample["latency_ns"]) / 1e6).collect();
    // A busy machine only adds time, so each third is judged by its quickest sample.
    let quickest: Vec<f64> = (seen.chunks_exact(seen.len() / 3))
        .map(|third| third[..third.len() / 2].iter().copied().fold(f64::MAX, f64::min))
        .collect();
    assert!(quickest[0] + 100.0 < quickest[1] && quickest[1] + 100.0 < quickest[2], "{quickest:?}");

    let fault = &report["faultLog"][0];
    let effect = &report["faultLog"][0]["effect"];
    assert!((300.0..600.0).contains(&number(&effect["requested"])), "{effect}");
    assert!(number(&effect["touched"]) > seen.len() as f64 / 2.0, "the count began again: {effect}");
    assert_ne!(effect["measured"], effect["requested"]);
    assert_eq!(
        (number(&fault["ramp"]["to"]["amount"]), &fault["ramp"]["parameter"]),
        (900.0, &"delay".into())
    );
    let points = report["timeseries"].as_array().unwrap().iter().map(|point| number(&point["intensity"]));
    let points: Vec<f64> = points.filter(|intensity| *intensity > 0.0).collect();
    assert!(points.len() >= 3 && points[0] < points[1] && points[1] < points[2], "{points:?}");
    assert!(sandbox.read("report.html").contains(r#"<polygon class="ramp" points="0,100 0.0,100.0 "#));
}

#[test]
fn a_ramp_moves_a_prepared_proxy_of_either_protocol_under_an_open_connection() {
    for protocol in ["http", "tcp"] {
        let sandbox = Sandbox::new();
        let server = Server::healthy();
        let listen = free_address();
        let addresses = format!("--listen {listen} --upstream {}", server.address);
        sandbox
            .squall(&words(&format!("prepare proxy --name dep --protocol {protocol} {addresses}")))
            .exits(0);
        if protocol == "tcp" {
            sandbox.squall(&words("create http reset --proxy dep --dry-run")).exits(1).says("cannot act");
        }

        let open = TcpStream::connect(&listen).unwrap();
        let id = sandbox.create(&words(&format!(
            "{protocol} latency --proxy dep --delay 400ms --ramp-from 1ms --ramp-over 3s"
        )));
        let mut times = Vec::new();
        wait_until("two answers in a row take the full delay", || {
            let began = Instant::now();
            assert_eq!(ask(&open, "/"), Some(200));
            times.push(began.elapsed());
            times.iter().rev().take_while(|time| **time >= Duration::from_millis(400)).count() == 2
        });
        assert!(times.iter().any(|time| *time < Duration::from_millis(400)), "{times:?}");
        sandbox.squall(&["destroy", &id]).exits(0);
        let effect = &sandbox.status(&id)["effect"];
        assert_eq!(effect["touched"], if protocol == "tcp" { 1 } else { times.len() }, "{effect}");
    }
}

#[test]
fn a_share_of_failures_reaches_its_value() {
    let sandbox = Sandbox::new();
    let server = Server::healthy();
    let listen = free_address();
    let addresses = format!("--listen {listen} --upstream {}", server.address);
    sandbox.create(&words(&format!("http status-inject {addresses} --ramp-from 0 --ramp-over 3s")));
    wait_until("a request passes", || get(&listen, "/") == Some(200));
    wait_until("all fail", || (0..200).all(|_| get(&listen, "/") == Some(500)));
}

#[test]
fn a_memory_hog_grows_and_shrinks_and_is_judged_by_what_was_asked_over_time() {
    for (from, size) in [("0MB", 48), ("48MB", 8)] {
        let sandbox = Sandbox::new();
        let id =
            sandbox.create(&words(&format!("memory hog --size {size}MB --ramp-from {from} --ramp-over 3s")));
        let status = format!("/proc/{}/status", sandbox.processes("\0worker\0")[0]);
        let holds = |megabytes: std::ops::Range<u64>| {
            let status = fs::read_to_string(&status).unwrap();
            let kilobytes = status.split_once("RssAnon:").unwrap().1.split_whitespace().next().unwrap();
            megabytes.contains(&(kilobytes.parse::<u64>().unwrap() >> 10))
        };
        wait_until("it is on its way", || holds(20..36));
        wait_until("it has arrived", || holds(size..size + 8));
        sandbox.squall(&["destroy", &id]).exits(0);
        let effect = &sandbox.status(&id)["effect"];
        assert!(effect["landed"] == true && (10.0..44.0).contains(&number(&effect["requested"])), "{effect}");
    }
}

#[test]
fn a_cpu_hog_is_judged_by_what_was_asked_over_time() {
    let sandbox = Sandbox::new();
    sandbox.run(&on_this_machine("cpu.hog", "percent: 20", "{from: 0}"), &[]).exits(0);
    let effect = &sandbox.report()["faultLog"][0]["effect"];
    assert!((6.0..13.0).contains(&number(&effect["requested"])), "{effect}");
    assert!((4.0..16.0).contains(&number(&effect["measured"])), "{effect}");
}

#[test]
fn a_bad_ramp_is_refused_at_its_place() {
    let transcript = transcript!();
    let sandbox = Sandbox::new();
    for (kind, params, ramp) in [
        ("http.latency", "delay: 1s", "{from: 5MB}"),
        ("http.latency", "delay: 1s", "{from: 0, over: 2s}"),
        ("http.latency", "delay: 1s", "{from: 0, over: 0}"),
        ("http.latency", "delay: 1s", "{over: 1s}"),
        ("http.latency", "delay: 1s", "{from: 0, ovr: 1s}"),
        ("http.latency", "delay: 1s", "null"),
        ("http.latency", "delay: 1s", "1s"),
        ("http.bandwidth", "rate: 1KB/s", "{from: 0B/s}"),
        ("http.reset", "percent: 5", "{from: 101}"),
        ("http.timeout", "percent: 5", "{from: 1s}"),
    ] {
        let yaml = ramped("127.0.0.1:9", kind, params, ramp);
        sandbox.validate(yaml, &[]).exits(1).record(&transcript);
    }
    sandbox
        .validate(on_this_machine("memory.hog", "size: 1MB", "{from: 5TB}"), &[])
        .exits(1)
        .record(&transcript);
    let by_hand = |line: &str| sandbox.squall(&words(&format!("create {line} --dry-run"))).exits(2);
    by_hand("disk burn --ramp-from 1").record(&transcript);
    by_hand("memory hog --ramp-from 1s").record(&transcript);
    by_hand("memory hog --ramp-from 1MB --timeout none").record(&transcript);
    by_hand("memory hog --ramp-over 1s").record(&transcript);
}

#[test]
fn a_dry_run_shows_the_ramp_and_policy_sees_its_harsher_end() {
    let transcript = transcript!();
    let sandbox = Sandbox::new();
    let yaml = on_this_machine("memory.hog", "size: 1MB", "{from: 300MB, over: 500ms}");
    let refused = sandbox.run(&yaml, &["--dry-run"]).exits(2);
    refused.says("not allowed to hog 300MB").says("ramping `size` from 300MB over 500ms");
    sandbox.run(&yaml, &words("--dry-run --set fault.ramp.from=2MB")).exits(0);
    sandbox.squall(&["faults", "tcp.bandwidth"]).exits(0).record(&transcript);
}

#[test]
fn a_ramp_whose_end_met_no_traffic_says_so() {
    let sandbox = Sandbox::new();
    let server = Server::healthy();
    let listen = free_address();
    let addresses = format!("--listen {listen} --upstream {}", server.address);
    let id = sandbox
        .create(&words(&format!("http latency {addresses} --delay 2ms --ramp-from 1ms --ramp-over 3s")));
    let says_so = || sandbox.status(&id)["effect"]["detail"].to_string().contains("ramp's end of 2ms");
    get(&listen, "/");
    wait_until("the ramp has ended idle", says_so);
    get(&listen, "/");
    wait_until("a request has met its end", || !says_so());
}
