//! Bad input gets a message that says where, what and how to fix it, and starts nothing.

use crate::support::{Sandbox, Server, proxied, transcript};

pub(crate) const GOOD: &str = "\
apiVersion: squall/v1
metadata: {name: good}
proxies:
  - {name: dep, listen: '127.0.0.1:1', upstream: '127.0.0.1:2'}
faults:
  - name: slow
    kind: http.latency
    duration: 5s
    params:
      proxy: dep
      delay: 300ms
probes:
  - {name: api, url: 'http://127.0.0.1:1/'}
hypotheses:
  - p95 < 1s
";

#[test]
fn each_slip_is_reported_at_its_place_with_a_fix() {
    let transcript = transcript!();
    let cases = [
        ("delay: 300ms", "dealy: 300ms"),
        ("delay: 300ms", "delay: 300"),
        ("delay: 300ms", "delay: 3 fortnights"),
        ("delay: 300ms", "delay: -1s"),
        ("delay: 300ms", "delay:"),
        ("      delay: 300ms\n", ""),
        ("delay: 300ms", "delay: 1s\n      delay: 2s"),
        ("delay: 300ms", "delay: 1s\n      percent: 101"),
        ("delay: 300ms", "delay: 1s\n      path: /a"),
        ("      delay: 300ms", "\tdelay: 300ms"),
        ("delay: 300ms", "delay: 1s\n      percent:"),
        ("delay: 300ms", "delay: 1s\n      statusOverride: {code: 503}"),
        ("delay: 300ms", "delay: 1s\n      match: {path: /a?b=c}"),
        ("name: api,", "name: api, expect: {body: {notContains: null}},"),
        ("proxy: dep", "proxy: depp"),
        ("http.latency", "http.latancy"),
        ("duration: 5s", "duration: 0s"),
        ("duration: 5s", "duration: 5s\n    in: {container: db}"),
        ("squall/v1", "squall/v2"),
        ("apiVersion", "apiversion"),
        ("{name: good}", "{name: ' '}"),
        ("127.0.0.1:2'", "127.0.0.1:1'"),
        ("'http://127.0.0.1:1/'", "'127.0.0.1:1'"),
        ("name: api,", "name: api, interval: 0s,"),
        ("name: api,", "name: api, command: ls,"),
        ("name: api,", "name: api, headers: {X: \"a\\r\\nb\"},"),
        ("p95 < 1s", "p95 < 400"),
        ("p95 < 1s", "p95 < 5%"),
        ("p95 < 1s", "apj.p95 < 1s"),
        ("p95 < 1s", "eror_rate < 1%"),
        ("p95 < 1s", "error_rate < 2x"),
        ("p95 < 1s", "p95 == 1s"),
        ("name: api,", "name: api, query: up,"),
        ("delay: 300ms", "delay: ${env:SQUALL_TEST_UNSET}"),
    ];
    let sandbox = Sandbox::new();
    sandbox.validate(GOOD, &["--strict"]).exits(0).record(&transcript);
    for (good, bad) in cases {
        let checked = sandbox.validate(GOOD.replace(good, bad), &[]).exits(1);
        checked.record(&transcript);
    }
    assert!(!sandbox.has("home"), "validate touches nothing");
}

#[test]
fn every_problem_is_reported_at_once_as_text_and_as_json() {
    let transcript = transcript!();
    let yaml = GOOD
        .replace("delay: 300ms", "dealy: 1s\n      jitter: 5\n      percent: many")
        .replace("p95 < 1s", "p96 < 1s");
    Sandbox::new().validate(yaml, &["--output", "json"]).exits(1).record(&transcript);
}

#[test]
fn files_that_are_no_scenario_are_named_as_such() {
    let transcript = transcript!();
    let sandbox = Sandbox::new();
    for content in [&b""[..], b"# only this\n---\n", b"- a\n", b"\xff\x00\xfe"] {
        transcript.case(format!("b\"{}\"", content.escape_ascii()));
        sandbox.validate(content, &[]).exits(1).record(&transcript);
    }
    sandbox.squall(&["run", "missing.yaml"]).exits(1).record(&transcript);
}

#[test]
fn files_as_other_editors_save_them_read_the_same() {
    let sandbox = Sandbox::new();
    let plan = |content: &[u8]| {
        sandbox.write("test.chaos.yaml", content);
        sandbox.squall(&["run", "--dry-run", "test.chaos.yaml"]).exits(0).stdout
    };
    let utf16: Vec<u8> = format!("\u{feff}{GOOD}").encode_utf16().flat_map(u16::to_le_bytes).collect();
    let merged = GOOD.replace("delay: 300ms", "<<: &shared {delay: 0.3 s, proxy: other}");
    let clean = plan(GOOD.as_bytes());
    for variant in [
        format!("\u{feff}{GOOD}").into_bytes(),
        GOOD.replace('\n', "\r\n").into(),
        format!("{GOOD}---\n").into(),
        merged.into(),
        utf16,
    ] {
        assert_eq!(plan(&variant), clean);
    }
}

#[test]
fn warnings_pass_unless_strict() {
    let transcript = transcript!();
    let sandbox = Sandbox::new();
    let bypassing = GOOD.replace("http://127.0.0.1:1/", "http://127.0.0.1:2/");
    for yaml in [
        GOOD.replace("hypotheses:\n  - p95 < 1s\n", ""),
        bypassing.clone(),
        GOOD.replace("p95 < 1s", "p95 < 2x\nbaseline: 0s"),
        GOOD.replace("p95 < 1s", "recovery < 1s\nrecover: 300ms"),
        GOOD.replace("name: api,", "name: api, interval: 1s,") + "abort: [error_rate > 50%]",
    ] {
        sandbox.validate(&yaml, &["--output", "json"]).exits(0).record(&transcript);
        sandbox.validate(&yaml, &["--strict"]).exits(1).record(&transcript);
    }
    sandbox.validate(bypassing.clone() + "services: [{name: app, command: ./app}]", &["--strict"]).exits(0);
    sandbox
        .validate(bypassing.replace("name: dep,", "name: dep, calledFromOutside: true,"), &["--strict"])
        .exits(0);
    sandbox.validate(GOOD.replace("http://127.0.0.1:1/", "http://localhost:1/"), &["--strict"]).exits(0);
}

#[test]
fn set_overrides_a_parameter_under_the_same_rules() {
    let transcript = transcript!();
    let sandbox = Sandbox::new();
    let plan = sandbox.run(
        GOOD,
        &["--dry-run", "--set", "slow.delay=2s", "--set", "slow.match.path=/a*", "--set", "slow.duration=7s"],
    );
    plan.exits(0).record(&transcript);
    sandbox.validate(GOOD, &["--set", "slow.delay=2"]).exits(1).record(&transcript);
    sandbox.validate(GOOD, &["--set", "slow.dealy=2s"]).exits(1).record(&transcript);
    sandbox.validate(GOOD, &["--set", "slwo.delay=2s"]).exits(1).record(&transcript);
    sandbox.validate(GOOD, &["--set", "delay"]).exits(2).record(&transcript);
}

#[test]
fn the_environment_is_used_but_never_shown() {
    let transcript = transcript!();
    let server = Server::healthy();
    let sandbox = Sandbox::new().with_env("UPSTREAM", &server.address).with_env("BODY", "very-private");
    let params = "code: '${env:CODE:-503}', body: '${env:BODY}'";
    let yaml = proxied("${env:UPSTREAM}", "http.status-inject", params, "hypotheses: [error_rate > 50%]");
    sandbox.run(&yaml, &["--dry-run"]).exits(0).never_says(&server.address);
    sandbox
        .run(&yaml, &["--junit", "junit.xml"])
        .exits(0)
        .says("status 503")
        .never_says("very-private")
        .never_says(&server.address);
    assert!(!server.requests().is_empty());
    assert_eq!(sandbox.report()["faultLog"][0]["tunables"]["body"], "${env:BODY}");
    for file in ["report.json", "report.html", "junit.xml", "home/audit.log"] {
        assert!(
            !sandbox.read(file).contains("very-private") && !sandbox.read(file).contains(&server.address),
            "{file}"
        );
    }
    sandbox
        .validate(GOOD.replace("300ms", "${env:BODY}"), &[])
        .exits(1)
        .record(&transcript)
        .never_says("very-private");
}

#[test]
fn a_quoted_line_does_not_show_its_secrets() {
    let transcript = transcript!();
    let probe = "url: 'http://u:p@pass-one@127.0.0.1:1/?k=pass-two', headers: {Authorization: Bearer pass-three}, intervl: 1s";
    let checked = Sandbox::new().validate(GOOD.replace("url: 'http://127.0.0.1:1/'", probe), &[]);
    checked.exits(1).record(&transcript).never_says("pass-");
}

#[test]
fn a_port_in_use_is_named_before_anything_starts() {
    let transcript = transcript!();
    let sandbox = Sandbox::new();
    let taken = Server::healthy();
    let yaml =
        GOOD.replace("127.0.0.1:1", &taken.address) + "services: [{name: app, command: touch started}]";
    sandbox
        .run(&yaml, &[])
        .exits(1)
        .record(&transcript)
        .says(&format!("cannot listen on {}: the port is in use", taken.address));
    assert!(taken.requests().is_empty() && !sandbox.has("started"));
}
