//! `squall compare`, on real runs and on litmus-lite's reports.

use serde_json::{Value, json};

use crate::support::{Finished, Sandbox, Server, proxied, transcript};

/// A litmus-lite report with these latencies in inject, in milliseconds. A negative one is a failure.
pub(crate) fn foreign_report(latencies: &[f64]) -> Value {
    let at = |second: f64| format!("2025-03-01T12:00:{second:012.9}+05:30");
    let nanos = |latency: f64| (latency.abs() * 1e6) as u64;
    let samples = latencies.iter().enumerate().map(|(place, latency)| {
        let at = at(1.0 + 40.0 * place as f64 / latencies.len() as f64);
        json!({ "at": at, "name": "api", "ok": *latency > 0.0, "latency_ns": nanos(*latency) })
    });
    let failed = latencies.iter().filter(|latency| **latency < 0.0).count();
    let p50 = nanos(latencies[latencies.len() / 2]);
    json!({
        "schemaVersion": 2, "name": "test", "startedAt": at(0.0), "elapsed_ns": 42_000_000_000u64,
        "passed": true, "recovery_ns": 0, "hypotheses": null, "timeseries": null, "observedVsInjected": null,
        "phases": [{
            "name": "inject", "from": at(1.0), "to": at(41.0), "samples": latencies.len(), "failed": failed,
            "errorRate": failed as f64 / latencies.len() as f64, "p50_ns": p50, "p95_ns": p50, "p99_ns": p50,
        }],
        "faultLog": [{
            "name": "lag", "kind": "http.latency", "start": at(1.0), "end": at(41.0), "intensity": 20,
            "rollback": "ok", "tunables": { "token": "hunter2" },
        }],
        "probes": samples.collect::<Vec<_>>(),
        "load": [{ "anything": "at all" }],
    })
}

fn compare(sandbox: &Sandbox, base: &Value, candidate: &Value, flags: &[&str]) -> Finished {
    sandbox.write("base.json", base.to_string());
    sandbox.write("new.json", candidate.to_string());
    sandbox.squall(&[&["compare", "base.json", "new.json"], flags].concat())
}

fn run_against(sandbox: &Sandbox, rest: &str) -> Value {
    let server = Server::healthy();
    sandbox.run(&proxied(&server.address, "http.latency", "delay: 1ms", rest), &[]).exits(0);
    sandbox.report()
}

/// Rewrites a real report so that its samples took `usual` milliseconds and up to 2ms more, on any machine.
fn retimed(mut report: Value, usual: u64, seed: usize) -> Value {
    let nanos = |percentile: usize| json!(usual * 1_000_000 + 100_000 + percentile as u64 * 20_000);
    for (place, sample) in report["probes"].as_array_mut().unwrap().iter_mut().enumerate() {
        sample["latency_ns"] = nanos((place * 37 + seed * 11) % 100);
    }
    for pointer in ["/phases", "/probeSummary/0/phases"] {
        for phase in report.pointer_mut(pointer).unwrap().as_array_mut().unwrap() {
            [50, 95, 99].into_iter().for_each(|rank| phase[format!("p{rank}_ns")] = nanos(rank - 10 * seed));
        }
    }
    report
}

#[test]
fn two_runs_of_one_service_pass_and_a_half_slower_one_is_caught() {
    let sandbox = Sandbox::new();
    let real = run_against(&sandbox, "");
    for usual in [0, 20, 100] {
        let [base, same] = [1, 0].map(|seed| retimed(real.clone(), usual, seed));
        let passed = compare(&sandbox, &base, &same, &[]).exits(0).says("steady p95_ms: baseline=");
        assert!(passed.stdout.lines().all(|line| line.ends_with(" ok")), "{}", passed.stdout);
        if usual > 0 {
            let slow = retimed(real.clone(), usual * 3 / 2, 0);
            compare(&sandbox, &base, &slow, &[]).exits(3).says("probe=api REGRESSED");
            compare(&sandbox, &slow, &base, &[]).exits(0);
        }
    }
}

#[test]
fn what_the_candidate_no_longer_shows_is_a_regression() {
    let transcript = transcript!();
    let sandbox = Sandbox::new();
    let server = Server::healthy();
    let rest = format!(
        "  - {{name: other, url: 'http://{0}/', interval: 50ms}}\nhypotheses: ['error_rate < 50%']\n\
         load: {{rate: 40, requests: [{{url: 'http://{0}/'}}]}}",
        server.address
    );
    let base = run_against(&sandbox, &rest);
    let changes = [
        ("/probeSummary/1/name", json!("renamed"), "probe=other (missing from the candidate)"),
        ("/probeSummary/0/phases/1/samples", json!(0), "probe=api (no samples in the candidate)"),
        ("/probeSummary/0/phases/1/timedOut", json!(30), "probe=api"),
        ("/load", json!(null), "load (missing from the candidate)"),
        ("/load/phases/1/errorRate", json!(0.5), "candidate=0.5000 load"),
        ("/load/phases/1/p50_ns", json!(900_000_000), "candidate=900.0000 load"),
        ("/faultLog/0/effect/landed", json!(false), "landed only in the baseline)"),
        ("/faultLog", json!([]), "landed only in the baseline)"),
        ("/verdict", json!("inconclusive"), "(held, then inconclusive)"),
        ("/hypotheses/0/passed", json!(false), "no longer holds)"),
        ("/outcome", json!({ "state": "interrupted", "reason": "" }), "did not finish)"),
    ];
    compare(&sandbox, &base, &base, &[]).exits(0);
    for (field, value, line) in changes {
        let mut candidate = base.clone();
        *candidate.pointer_mut(field).unwrap() = value;
        compare(&sandbox, &base, &candidate, &[]).exits(3).says(&format!("{line} REGRESSED"));
    }
    let mut apart = foreign_report(&[1.0; 5]);
    apart["probes"].as_array_mut().unwrap().iter_mut().for_each(|sample| sample["name"] = "else".into());
    compare(&sandbox, &base, &apart, &[]).exits(1).record(&transcript);
}

#[test]
fn noise_and_chance_pass_and_thresholds_can_be_moved() {
    let transcript = transcript!();
    let sandbox = Sandbox::new();
    let mixed = |usual, odd, times| [vec![usual; 100 - times], vec![odd; times]].concat();
    let cases: [(_, _, &[&str], _); 14] = [
        (vec![0.2; 5], vec![0.9, 4.0, 60.0, 0.8, 3.0], &[], 0),
        (vec![0.2; 50], vec![0.9; 50], &[], 0),
        (vec![0.2; 50], vec![0.9; 50], &["--noise-floor", "0"], 3),
        (vec![20.0; 3], vec![30.0; 3], &[], 3),
        (vec![20.0; 50], vec![30.0; 50], &["--latency-threshold", "150%"], 0),
        (vec![100.0; 50], vec![115.0; 50], &[], 0),
        (vec![100.0; 50], vec![115.0; 50], &["--latency-threshold", "10"], 3),
        (vec![10.0, 50.0, 90.0, 130.0, 200.0], vec![20.0, 60.0, 140.0, 150.0, 190.0], &[], 0),
        (vec![20.0; 100], mixed(20.0, 400.0, 6), &[], 0),
        (vec![20.0; 100], mixed(20.0, 400.0, 20), &[], 3),
        (vec![20.0; 100], mixed(20.0, -20.0, 2), &[], 0),
        (vec![20.0; 100], mixed(20.0, -20.0, 10), &[], 3),
        (vec![20.0; 100], mixed(20.0, -20.0, 10), &["--error-threshold", "10%"], 0),
        (vec![20.0], vec![-20.0], &[], 3),
    ];
    for (base, candidate, flags, exit) in cases {
        compare(&sandbox, &foreign_report(&base), &foreign_report(&candidate), flags).exits(exit);
    }
    for flag in ["--latency-threshold", "--error-threshold", "--noise-floor"] {
        sandbox.squall(&["compare", "base.json", "new.json", flag, "NaN"]).exits(2).record(&transcript);
    }
}

#[test]
fn litmus_lite_reports_are_compared_in_its_json_shape() {
    let transcript = transcript!();
    let sandbox = Sandbox::new();
    let mut base = foreign_report(&[100.0; 20]);
    let slow = foreign_report(&[150.0; 20]);
    let done = compare(&sandbox, &base, &slow, &["-output", "json"]).exits(3).says("does not measure faults");
    let expected = json!({
        "phase": "inject", "metric": "p95_ms", "baseline": 100.0, "candidate": 150.0, "regressed": true,
        "probe": "api",
    });
    assert_eq!(done.json()[2], expected);

    base.as_object_mut().unwrap().remove("schemaVersion");
    base["probes"] = Value::Null;
    compare(&sandbox, &base, &slow, &[]).exits(3).record(&transcript);
}

#[test]
fn markdown_keeps_names_as_text_and_replaces_no_report() {
    let sandbox = Sandbox::new();
    let [base, slow] = [20.0, 90.0].map(|latency| {
        let text = foreign_report(&[latency; 9]).to_string();
        serde_json::from_str(&text.replace("\"api\"", r#""a|<b>\n[c](d) @e""#)).unwrap()
    });
    compare(&sandbox, &base, &slow, &["--markdown", "out.md"]).exits(3);
    let page = sandbox.read("out.md");
    let row = r"| inject | a&#124;&#60;b&#62;&#92;n\[c\](d) \@&#8288;e | p50_ms | 20 | 90 | **REGRESSED** |";
    assert!(page.starts_with("## ❌ 2 regressions") && page.contains(row), "{page}");
    compare(&sandbox, &base, &slow, &["--markdown", "./base.json"]).exits(2);
    assert_eq!(sandbox.json("base.json"), base);
}

#[test]
fn a_few_very_slow_requests_in_many_are_a_regression() {
    let sandbox = Sandbox::new();
    let with_slow = |slow: usize| foreign_report(&[vec![6.0; 1000 - slow], vec![2000.0; slow]].concat());
    let run = compare(&sandbox, &with_slow(0), &with_slow(30), &[]).exits(3);
    assert!(
        run.stdout.lines().all(|line| line.ends_with(" ok") || line.contains("p99_ms")),
        "{}",
        run.stdout
    );
    compare(&sandbox, &with_slow(0), &with_slow(5), &[]).exits(0);
}

#[test]
fn the_page_leads_with_the_regressions_and_replaces_only_what_it_may() {
    let sandbox = Sandbox::new();
    let [base, slow] = [20.0, 90.0].map(|latency| foreign_report(&[latency; 400]));
    compare(&sandbox, &base, &slow, &["--html", "page.html"]).exits(3);
    let page = sandbox.read("page.html");
    let place = |text: &str| page.find(text).unwrap_or_else(|| panic!("no {text} in {page}"));
    let order = [
        "id=\"regressions\"",
        "<td>20ms</td><td>90ms</td><td class=\"change\">+350%</td>",
        "line line-before",
        "errors in inject",
    ];
    assert!(order.map(place).is_sorted() && !page.contains("hunter2") && !page.contains("did not land"));

    compare(&sandbox, &base, &base, &["--untrusted", "--html", "page.html"]).exits(0);
    assert!(!sandbox.read("page.html").contains("id=\"regressions\""));
    for (flag, path) in [("--html", "index.html"), ("--html", "notes.txt"), ("--markdown", "README.md")] {
        sandbox.write(path, "precious");
        compare(&sandbox, &base, &base, &["--untrusted", flag, path]).exits(2);
        assert_eq!(sandbox.read(path), "precious");
    }
    compare(&sandbox, &base, &base, &["--html", "base.json"]).exits(2).says("would replace");
    compare(&sandbox, &base, &json!({}), &["--html", "page.html"]).exits(1);
    assert!(!sandbox.has("page.html"), "a failed comparison leaves no earlier pass");
}
