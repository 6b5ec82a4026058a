//! litmus-lite's files and flags work unchanged, under its own rules.

use crate::support::{Reply, Sandbox, Server, free_address, number, samples};

fn file(listen: &str, upstream: &str, params: &str, rest: &str) -> String {
    format!(
        "metadata: {{ name: old }}\nbaseline: 500ms\nrecover: 500ms\nrollback: Always\nfaults:\n\
         - {{ name: lag, kind: http.latency, duration: 1s, params: {{ listen: '{listen}', upstream: '{upstream}', {params} }} }}\n\
         probes:\n- {{ name: query, url: 'http://{listen}/q', interval: 25ms, timeout: 10s }}\n{rest}\n"
    )
}

#[test]
fn one_entry_delays_and_fails_requests_and_bare_limits_have_their_units() {
    let (sandbox, server) = (Sandbox::new(), Server::healthy());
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

#[test]
fn a_file_with_our_keys_and_no_api_version_is_told_whose_rules_apply() {
    let sandbox = Sandbox::new();
    let plain = file("127.0.0.1:9001", "127.0.0.1:9000", "delay: 1ms", "hypotheses: [error_rate < 5%]");
    let ours = format!("{plain}abort: [error_rate > 50%]\n");
    let validate = |yaml: &str| {
        sandbox.write("a.yaml", yaml);
        sandbox.squall(&["validate", "--strict", "a.yaml"]).exits(0)
    };
    validate(&ours).says("note: a.yaml: without an `apiVersion`");
    let json = sandbox.squall(&["validate", "a.yaml", "--output=json"]).exits(0).json();
    assert!(json["notes"][0].as_str().unwrap().starts_with("a.yaml: without an"), "{json}");
    validate(&plain).never_says("note:");
    validate(&format!("apiVersion: litmus-lite.io/v1\n{ours}")).never_says("note:");
}

#[test]
fn probes_are_pooled_only_in_its_files() {
    let (sandbox, server) = (Sandbox::new(), Server::healthy());
    let rest = format!(
        "- {{ name: healthy, url: 'http://{}/', interval: 25ms }}\nhypotheses: [error_rate < 70%]",
        server.address
    );
    let yaml = file(&free_address(), &server.address, "delay: 1ms, statusOverride: { percent: 100 }", &rest);
    sandbox.run(&yaml, &[]).exits(0);
    sandbox.run(&format!("apiVersion: squall/v1\n{yaml}"), &[]).exits(3).says("Probe `query`");
}

#[test]
fn every_fault_lasts_as_long_as_the_longest() {
    let second = "faults:\n- { name: short, kind: http.timeout, start: 9s, duration: 200ms, params: { listen: 'localhost:1', upstream: '127.0.0.1:2' } }";
    let yaml = file("127.0.0.1:1", "127.0.0.1:2", "delay: 1ms", "").replace("faults:", second);
    let plan = Sandbox::new().run(&yaml, &["--dry-run"]).exits(0);
    plan.says("`start` is ignored").says("short (http.timeout), from 0s for 1s: hold requests for 200ms");
}

#[test]
fn unknown_keys_warn_but_a_misspelt_delay_cannot_pass() {
    let (sandbox, server) = (Sandbox::new(), Server::healthy());
    let yaml = file(&free_address(), &server.address, "dealy: 300ms", "hypotheses: [error_rate < 5%]");
    sandbox.validate(&yaml, &[]).exits(0).says("warning: `http.latency` has no parameter `dealy`");
    sandbox.validate(&yaml, &["-strict"]).exits(1);
    sandbox.run(&yaml, &[]).exits(4).says("its delay is zero");
    sandbox
        .validate(yaml.replace("timeout: 10s", "expect: {body: {contain: x}}"), &[])
        .exits(1)
        .says("did you mean `contains`?");
}

#[test]
fn an_unhealthy_baseline_only_warns_and_the_environment_is_plain_text() {
    let (sandbox, server) = (Sandbox::new(), Server::new(|_| Reply::Status(500, String::new())));
    let yaml = file(&free_address(), &server.address, "delay: 1ms", "hypotheses: [rps > 1]")
        .replace("timeout: 10s", "body: '${env:HOME}'");
    sandbox.run(&yaml, &[]).exits(0).says("baseline samples");
    assert_eq!(server.requests()[0].body, "${env:HOME}");
    assert_eq!(number(&sandbox.report()["phases"][1]["errorRate"]), 1.0);
}

#[test]
fn its_home_variable_is_a_fallback() {
    let (sandbox, server) = (
        Sandbox::new().with_env("SQUALL_HOME", "").with_env("LITMUS_LITE_HOME", "old-home"),
        Server::healthy(),
    );
    sandbox
        .run(&file(&free_address(), &server.address, "delay: 1ms", ""), &[])
        .exits(0)
        .says("no hypotheses");
    assert!(sandbox.has("old-home/audit.log"));
}

#[test]
fn a_combined_entry_has_landed_only_if_its_own_kind_has() {
    let (sandbox, server) = (Sandbox::new(), Server::healthy());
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
    let yaml = file(
        "127.0.0.1:1",
        "127.0.0.1:2",
        "delay: 1ms",
        "hypotheses: [{name: kept, metric: p50, operator: <, value: 1, allowNoData: }]",
    );
    Sandbox::new()
        .run(&yaml, &["--dry-run"])
        .exits(0)
        .says("`allowNoData` has no value")
        .says("hypotheses kept");
}

/// Its commands, each with all of its flags. `=` marks those that take a value.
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
    let page = std::fs::read_to_string(crate::support::repository().join("docs/litmus-lite.md")).unwrap();
    for missing in ["live", "live enable", "live disable", "live reset", "mcp eval"] {
        sandbox.squall(&missing.split(' ').collect::<Vec<_>>()).exits(2);
        assert!(page.contains(&format!("`{missing}`")), "{missing}");
    }
}
