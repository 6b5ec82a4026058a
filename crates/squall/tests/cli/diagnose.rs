//! `squall diagnose`, and how it and `compare` read a report.

use serde_json::{Value, json};

use crate::compare::foreign_report;
use crate::support::{
    Finished, Reply, Sandbox, Server, free_address, get, proxied, repository, scenario, transcript,
};

const REMEDIES: &str = "What usually helps";

fn diagnose_run(yaml: &str, exit: i32) -> Finished {
    let sandbox = Sandbox::new();
    sandbox.run(yaml, &[]).exits(exit);
    sandbox.squall(&["diagnose", "report.json"]).exits(0)
}

#[test]
fn a_slow_dependency_calls_for_a_timeout_unless_the_run_held() {
    let server = Server::healthy();
    let yaml =
        |limit| proxied(&server.address, "http.latency", "delay: 400ms", &format!("hypotheses: [{limit}]"));
    diagnose_run(&yaml("p95 < 200ms"), 3)
        .says("`test` was violated")
        .says("`fault` (http.latency) ran from")
        .says("and landed: delayed")
        .says("During inject, probe `api`: p95 rose from")
        .says("Give the call a timeout")
        .never_says("retry budget")
        .never_says("fallback");
    diagnose_run(&yaml("p95 < 9s"), 0).says("`test` held").never_says(REMEDIES);
    let impatient = yaml("error_rate < 5%").replace("timeout: 10s", "timeout: 300ms");
    diagnose_run(&impatient, 3).says("callers gave up, after").says("timed out)");
}

#[test]
fn a_service_that_retries_is_told_to_budget_its_retries() {
    let dependency = Server::healthy();
    let listen = free_address();
    let proxy = listen.clone();
    let service = Server::new(move |_| match (0..4).any(|_| get(&proxy, "/") == Some(200)) {
        true => Reply::ok(),
        false => Reply::Status(502, String::new()),
    });
    let yaml = scenario(&format!(
        "proxies: [{{name: dep, listen: '{listen}', upstream: '{}'}}]\n\
         faults: [{{name: down, kind: http.status-inject, duration: 1s, params: {{proxy: dep, code: 503}}}}]\n\
         probes: [{{name: api, url: 'http://{}/', interval: 50ms}}]\nhypotheses: [error_rate < 5%]",
        dependency.address, service.address
    ));
    diagnose_run(&yaml, 3)
        .says("callers retry")
        .says("retry budget")
        .says("fallback")
        .says("502")
        .says("no longer failed")
        .never_says("not retried")
        .never_says("a timeout");
}

#[test]
fn an_inconclusive_run_is_explained_and_a_fault_that_did_not_land_is_not_blamed() {
    let server = Server::healthy();
    let idle = proxied(&server.address, "http.latency", "delay: 1s, percent: 0", "hypotheses: [p95 < 9s]");
    diagnose_run(&idle, 4).says("is inconclusive").says("says nothing about it").never_says(REMEDIES);
    let unsure = "hypotheses: [{name: sure, metric: error_rate, operator: <, value: 1%, confidence: 95%}]";
    diagnose_run(&proxied(&server.address, "http.latency", "delay: 1ms", unsure), 4)
        .says("cannot settle `sure`")
        .says("It would take about");

    let sandbox = Sandbox::new();
    let lossy = proxied(&server.address, "http.lost-response", "", "hypotheses: [error_rate < 5%]");
    sandbox.run(&lossy, &[]).exits(3);
    sandbox.squall(&["diagnose", "report.json"]).exits(0).says("idempotency key");
    let mut report = sandbox.report();
    assert_eq!(report["faultLog"][0]["impact"], "losesAnswers");
    report["faultLog"][0]["effect"]["landed"] = false.into();
    sandbox.write("report.json", report.to_string());
    sandbox.squall(&["diagnose", "report.json"]).exits(0).never_says(REMEDIES);
}

#[test]
fn a_litmus_lite_report_is_explained_without_a_claim_that_the_fault_landed() {
    let transcript = transcript!();
    let sandbox = Sandbox::new();
    let mut report = foreign_report(&[5.0, -5.0, -5.0, 5.0]);
    report["passed"] = false.into();
    report["faultLog"][0]["rollback"] = "fail: no such process".into();
    report["hypotheses"] = json!([
        { "name": "calm\x1b[2J", "metric": "error_rate", "operator": "<", "limit": "5", "observed": "50.00%", "passed": false }
    ]);
    sandbox.write("old.json", report.to_string());
    let done = (sandbox.squall(&["diagnose", "old.json"]).exits(0))
        .record(&transcript)
        .never_says("did not land")
        .never_says("hunter2");
    let json = sandbox.squall(&["diagnose", "old.json", "--output", "json"]).exits(0).json();
    assert_eq!(json, json!({ "text": done.stdout }));
}

#[test]
fn a_file_that_is_no_report_gets_a_clear_error_and_any_unicode_encoding_works() {
    let transcript = transcript!();
    let sandbox = Sandbox::new();
    let good = foreign_report(&[5.0]).to_string();
    sandbox.write("good", &good);
    sandbox.write("bom", format!("\u{feff}{good}"));
    sandbox.write(
        "utf16",
        format!("\u{feff}{good}").encode_utf16().flat_map(u16::to_le_bytes).collect::<Vec<_>>(),
    );
    sandbox.squall(&["compare", "bom", "utf16"]).exits(0);

    sandbox.write("folder/file", "");
    sandbox.write("cut", &good[..100]);
    sandbox.write("list", format!("[{good}]"));
    sandbox.write("other", r#"{"name": "a-package"}"#);
    sandbox.write("partial", r#"{"name": "a", "passed": true}"#);
    sandbox.write("newer", r#"{"schemaVersion": 3}"#);
    sandbox.write("binary", [0x80, 0x81]);
    std::fs::File::create(sandbox.path("huge")).unwrap().set_len((256 << 20) + 1).unwrap();
    for file in
        ["absent", "folder", "folder/file", "cut", "list", "other", "partial", "newer", "binary", "huge"]
    {
        sandbox.squall(&["diagnose", file]).exits(1).record(&transcript);
        sandbox.squall(&["compare", "good", file, "--output", "json"]).exits(1).record(&transcript);
    }
}

#[test]
fn a_fault_that_cuts_a_dependency_off_calls_for_a_timeout_or_a_fallback_in_old_reports_too() {
    let sandbox = Sandbox::new();
    let kept = repository().join("crates/squall/tests/fixtures/v1/report.json");
    let slowed: Value = serde_json::from_slice(&std::fs::read(kept).unwrap()).unwrap();
    let mut failed = slowed.clone();
    for sample in failed["probes"].as_array_mut().unwrap() {
        sample["ok"] = (sample["phase"] != "inject").into();
    }
    // Failures that their hypothesis tolerates would get no remedy.
    assert_eq!(failed["hypotheses"][0]["metric"], "error_rate");
    failed["hypotheses"][0]["findings"][0]["passed"] = false.into();
    for kind in ["net.delay", "net.loss", "net.partition", "dns.block", "docker.stop", "docker.disconnect"] {
        let declared =
            sandbox.squall(&["faults", kind, "--output", "json"]).exits(0).json()["impact"].clone();
        for (report, remedy) in [(&slowed, "Give the call a timeout"), (&failed, "Answer from a fallback")] {
            let mut old = report.clone();
            old["faultLog"][0]["kind"] = kind.into();
            // A recorded impact counts whatever the kind is called.
            let mut new = report.clone();
            new["faultLog"][0]["kind"] = "any.name".into();
            new["faultLog"][0]["impact"] = declared.clone();
            for report in [old, new] {
                sandbox.write("report.json", report.to_string());
                sandbox.squall(&["diagnose", "report.json"]).exits(0).says(remedy);
            }
        }
    }
}
