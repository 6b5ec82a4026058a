//! litmus-lite's files and flags work unchanged, under its own rules.

use crate::support::{Sandbox, Server, free_address, samples, transcript};

fn file(listen: &str, upstream: &str, params: &str, rest: &str) -> String {
    format!(
        "metadata: {{ name: old }}\nbaseline: 500ms\nrecover: 500ms\nrollback: Always\nfaults:\n\
         - {{ name: lag, kind: http.latency, duration: 1s, params: {{ listen: '{listen}', upstream: '{upstream}', {params} }} }}\n\
         probes:\n- {{ name: query, url: 'http://{listen}/q', interval: 25ms, timeout: 10s }}\n{rest}\n"
    )
}

#[test]
fn one_entry_delays_and_fails_requests_and_bare_limits_have_their_units() {
    let sandbox = Sandbox::new();
    let server = Server::healthy();
    let hypotheses = "hypotheses:\n- { metric: p50, operator: '>=', value: 100 }\n- { metric: recovery, operator: <=, value: 5 }";
    let yaml = file(
        &free_address(),
        &server.address,
        "delay: 100ms, statusOverride: { percent: '100', code: 503 }",
        hypotheses,
    );
    sandbox.run(&yaml, &["-strict", "-yes=false", "-out", "old.json", "-output=json"]).exits(0);
    let report = sandbox.json("old.json");
    assert!(
        sandbox.has("old.html")
            && samples(&report, "query", "inject").iter().any(|sample| sample["status"] == 503)
    );
    assert_eq!(report["faultLog"].as_array().unwrap().len(), 1);
    assert_eq!(
        (&report["faultLog"][0]["intensity"], &report["hypotheses"][0]["limit"]),
        (&100.0.into(), &"100".into())
    );
    for field in ["name", "startedAt", "elapsed_ns", "recovery_ns", "timeseries", "observedVsInjected"] {
        assert!(!report[field].is_null(), "{field}");
    }
}

fn plain() -> String {
    file("127.0.0.1:1", "127.0.0.1:2", "delay: 1ms", "hypotheses: [{metric: p50, operator: <, value: 1}]")
}

#[test]
fn a_file_with_no_api_version_is_ours_if_it_uses_a_key_of_ours_at_any_depth() {
    let transcript = transcript!();
    // Only in litmus-lite's format is `owner` no error.
    let sandbox = Sandbox::new();
    let theirs = plain() + "owner: me\n";
    sandbox.validate(&theirs, &[]).exits(0).record(&transcript);
    for (known, with_ours) in [
        ("owner:", "abort: [error_rate > 50%]\nowner:"),
        ("name: old", "name: old, labels: {a: b}"),
        ("duration: 1s", "duration: 1s, start: 1s"),
        ("delay: 1ms", "delay: 1ms, match: {path: /q}"),
        ("timeout: 10s", "headers: {a: b}"),
        ("timeout: 10s", "expect: {json: {path: $.a}}"),
        ("value: 1", "value: 1, phase: recover"),
        ("http.latency", "tcp.latency"),
    ] {
        let ours = theirs.replace(known, with_ours);
        transcript.case(with_ours);
        sandbox.validate(&ours, &[]).exits(1).record(&transcript);
        let named = sandbox.validate(format!("apiVersion: litmus-lite.io/v1\n{ours}"), &[]);
        named.record(&transcript);
    }
}

#[test]
fn a_key_that_is_misspelt_or_misplaced_or_a_check_that_would_be_dropped_is_an_error() {
    let transcript = transcript!();
    let sandbox = Sandbox::new();
    for (right, wrong) in [
        ("hypotheses:", "hypothesis:"),
        ("hypotheses:", "Hypotheses:"),
        ("hypotheses:", "assertions:"),
        ("hypotheses:", "checks: [p95 < 1s]\nhypotheses:"),
        ("hypotheses:", "target:\n  hypotheses:"),
        ("hypotheses:", "spec:\n  hypotheses:"),
        ("rollback:", "steady_state: []\nrollback:"),
        ("rollback:", "observability: {prometheus: {URL: x}}\nrollback:"),
        ("value: 1", "value: 1, allow_no_data: true"),
        ("delay: 1ms", "dealy: 1ms"),
        ("delay: 1ms", "delay: 1ms, status_override: {percent: 5}"),
        ("delay: 1ms", "delay: 1ms, statusOverride: {percent: 5, cod: 503}"),
        ("delay: 1ms", "delay: 1ms, statusOverride: {code: 503}"),
        ("duration: 1s", "duration: 1s, jitter: 1s"),
        ("timeout: 10s", "expected: {status: 201}"),
        ("timeout: 10s", "status: 201"),
        ("timeout: 10s", "expect: {code: 201}"),
        ("timeout: 10s", "expect: {status: created}"),
        ("timeout: 10s", "expect: {status: }"),
        ("timeout: 10s", "expect: {contains: x}"),
        ("timeout: 10s", "expect: {body: {has: x}}"),
    ] {
        for version in ["", "apiVersion: litmus-lite.io/v1\n"] {
            sandbox
                .validate(version.to_owned() + &plain().replace(right, wrong), &[])
                .exits(1)
                .record(&transcript);
        }
    }
    let harmless = "description: x\ndefaults: &a {interval: 1s}\nx-probe: {expect: {status: 200}}\n";
    sandbox.validate(plain() + harmless, &[]).exits(0);
    sandbox.validate(plain() + harmless, &["-strict"]).exits(1);
}

#[test]
fn a_hypothesis_must_hold_for_each_probe_in_its_files_too() {
    let sandbox = Sandbox::new();
    let server = Server::healthy();
    let rest = format!(
        "- {{ name: healthy, url: 'http://{}/', interval: 25ms }}\nhypotheses: [error_rate < 70%]",
        server.address
    );
    let yaml = file(&free_address(), &server.address, "delay: 1ms, statusOverride: { percent: 100 }", &rest);
    sandbox.run(&yaml, &[]).exits(3).says("Probe `query`");
}

#[test]
fn every_fault_lasts_as_long_as_the_longest() {
    let transcript = transcript!();
    let second = "faults:\n- { name: short, kind: http.timeout, start: 9s, duration: 200ms, params: { listen: 'localhost:1', upstream: '127.0.0.1:2' } }";
    let yaml = file("127.0.0.1:1", "127.0.0.1:2", "delay: 1ms", "").replace("faults:", second);
    let plan = Sandbox::new().run(&format!("apiVersion: litmus-lite.io/v1\n{yaml}"), &["--dry-run"]).exits(0);
    plan.record(&transcript);
}

#[test]
fn the_environment_is_plain_text() {
    let yaml = plain().replace("name: old", "name: '${env:SURELY_NOT_SET}'");
    Sandbox::new().validate(yaml, &[]).exits(0);
}

#[test]
fn its_home_variable_is_a_fallback() {
    let sandbox = Sandbox::new().with_env("SQUALL_HOME", "").with_env("LITMUS_LITE_HOME", "old-home");
    let server = Server::healthy();
    sandbox
        .run(&file(&free_address(), &server.address, "delay: 1ms", ""), &[])
        .exits(0)
        .says("no hypotheses");
    assert!(sandbox.has("old-home/audit.log"));
}

#[test]
fn a_combined_entry_has_landed_only_if_its_own_kind_has() {
    let sandbox = Sandbox::new();
    let server = Server::healthy();
    let yaml = file(
        &free_address(),
        &server.address,
        "delay: 1ms, percent: 0.000001",
        "hypotheses: [error_rate < 5%]",
    );
    sandbox.run(&yaml.replace("http.latency", "http.status-inject"), &["--seed", "1"]).exits(4);
}

#[test]
fn a_key_without_a_value_is_a_warning_and_its_entry_still_counts() {
    let transcript = transcript!();
    let yaml = file(
        "127.0.0.1:1",
        "127.0.0.1:2",
        "delay: 1ms",
        "hypotheses: [{name: kept, metric: p50, operator: <, value: 1, allowNoData: }]",
    );
    Sandbox::new().run(&yaml, &["--dry-run"]).exits(0).record(&transcript);
}

/// litmus-lite's commands, each with all of its flags. `=` marks the flags that take a value.
const COMMANDS: [&str; 21] = [
    "new: output= beside= kind= name=",
    "hub list: output=",
    "hub search Q: output=",
    "hub show ID: output=",
    "hub import ID: output= beside= name=",
    "validate FILE: output= strict allow-target= allow-pid= yes",
    "run FILE: output= strict allow-target= allow-pid= yes out= html= junit= stream-file= stream-push= stream-pull= \
     stream-pull-linger= stream-samples stream-scenario stream-insecure stream-cors-origin= run-id= label= live-url= live \
     no-live no-open",
    "diagnose REPORT: output=",
    "compare BASE CAND: output=",
    "init: output= editor= env=",
    "doctor: output= file= target= stream= stream-insecure fix",
    "mcp serve: ",
    "move-to FILE: output= adapter= out=",
    "ci github: version= force",
    "export job FILE: image= allow-target= yes",
    "stream from-report REPORT: out= run-id= label= samples",
    "stream validate FILE FILE: ",
    "stream replay FILE FILE: stream-pull= speed= max-gap= cors-origin= stream-push= stream-insecure fresh run-id=",
    "stream receive: listen= dir= print delay= fail-percent=",
    "serve: dir= listen= cors-origin= stale=",
    "version: ",
];

#[test]
fn every_command_and_flag_is_taken_or_is_on_the_migration_page() {
    let sandbox = Sandbox::new();
    for line in COMMANDS {
        let (command, flags) = line.split_once(": ").unwrap();
        let flags = flags.split_whitespace().map(|flag| match flag {
            "output=" => "-output=json".to_owned(),
            "editor=" => "-editor=claude-code".to_owned(),
            "version=" => "-version=1.2.3".to_owned(),
            "stream-pull-linger=" | "max-gap=" | "delay=" | "stale=" => format!("-{flag}1s"),
            "env=" | "label=" => format!("-{flag}A=b"),
            _ if flag.ends_with('=') => format!("-{flag}7"),
            _ => format!("-{flag}"),
        });
        // An unknown flag or a bad value is reported before the help is.
        let words: Vec<String> =
            command.split(' ').map(str::to_owned).chain(flags).chain(["-h".to_owned()]).collect();
        sandbox.squall(&words.iter().map(String::as_str).collect::<Vec<_>>()).exits(0).says("Usage: squall");
    }
    sandbox.squall(&["serve", "-unheard-of", "-h"]).exits(2);
    let page =
        std::fs::read_to_string(crate::support::repository().join("docs/migrating/litmus-lite.md")).unwrap();
    for missing in ["live", "live enable", "live disable", "live reset", "mcp eval"] {
        sandbox.squall(&missing.split(' ').collect::<Vec<_>>()).exits(2);
        assert!(page.contains(&format!("`{missing}`")), "{missing}");
    }
}
