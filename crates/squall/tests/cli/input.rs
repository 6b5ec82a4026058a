//! Bad input gets a message that says where, what and how to fix it, and starts nothing.

use crate::support::{Sandbox, Server, proxied};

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
    let cases = [
        ("delay: 300ms", "dealy: 300ms", "11:7", "did you mean `delay`?"),
        ("delay: 300ms", "delay: 300", "11:14", "`300` has no unit"),
        ("delay: 300ms", "delay: 3 fortnights", "11:14", "is not a duration"),
        ("delay: 300ms", "delay: -1s", "11:14", "is negative"),
        ("delay: 300ms", "delay:", "11:7", "needs the parameter `delay`"),
        ("      delay: 300ms\n", "", "9:5", "needs the parameter `delay`"),
        ("delay: 300ms", "delay: 1s\n      delay: 2s", "12:7", "duplicate key `delay`"),
        ("delay: 300ms", "delay: 1s\n      percent: 101", "12:16", "from 0 to 100"),
        ("delay: 300ms", "delay: 1s\n      path: /a", "12:7", "it belongs under `match`"),
        ("      delay: 300ms", "\tdelay: 300ms", "11:", "not tabs"),
        ("delay: 300ms", "delay: 1s\n      percent:", "12:7", "`percent` has no value"),
        ("delay: 300ms", "delay: 1s\n      statusOverride: {code: 503}", "12:7", "fails no request"),
        ("delay: 300ms", "delay: 1s\n      match: {path: /a?b=c}", "12:7", "without the query"),
        ("name: api,", "name: api, expect: {body: {notContains: null}},", "13:33", "has no value"),
        ("proxy: dep", "proxy: depp", "10:14", "did you mean `dep`?"),
        ("http.latency", "http.latancy", "7:11", "did you mean `http.latency`?"),
        ("duration: 5s", "duration: 0s", "8:15", "no time"),
        ("duration: 5s", "duration: 5s\n    in: {container: db}", "9:5", "cannot act inside a container"),
        ("squall/v1", "squall/v2", "1:13", "did you mean `squall/v1`?"),
        ("apiVersion", "apiversion", "1:1", "did you mean `apiVersion`?"),
        ("{name: good}", "{name: ' '}", "2:18", "blank"),
        ("127.0.0.1:2'", "127.0.0.1:1'", "4:50", "forward to itself"),
        ("'http://127.0.0.1:1/'", "'127.0.0.1:1'", "13:22", "does not begin with `http://`"),
        ("name: api,", "name: api, interval: 0s,", "13:27", "too short"),
        ("name: api,", "name: api, command: ls,", "13:17", "that is for `type: cmd`"),
        ("name: api,", "name: api, headers: {X: \"a\\r\\nb\"},", "13:17", "line break"),
        ("p95 < 1s", "p95 < 400", "15:5", "has no unit"),
        ("p95 < 1s", "p95 < 5%", "15:5", "is not a duration"),
        ("p95 < 1s", "apj.p95 < 1s", "15:5", "did you mean `api`?"),
        ("p95 < 1s", "eror_rate < 1%", "15:5", "did you mean `error_rate`?"),
        ("p95 < 1s", "error_rate < 2x", "15:5", "relative"),
        ("p95 < 1s", "p95 == 1s", "15:5", "is not an operator"),
        ("name: api,", "name: api, query: up,", "13:17", "that is for `type: prometheus`"),
        ("delay: 300ms", "delay: ${env:SQUALL_TEST_UNSET}", "11:14", "`SQUALL_TEST_UNSET` is not set"),
    ];
    let sandbox = Sandbox::new();
    sandbox.validate(GOOD, &["--strict"]).exits(0).says("valid");
    for (good, bad, place, message) in cases {
        let checked = sandbox.validate(GOOD.replace(good, bad), &[]).exits(1);
        checked.says(&format!("test.chaos.yaml:{place}")).says(message).says("(1 problem)");
    }
    assert!(!sandbox.has("home"), "validate touches nothing");
}

#[test]
fn every_problem_is_reported_at_once_as_text_and_as_json() {
    let yaml = GOOD
        .replace("delay: 300ms", "dealy: 1s\n      jitter: 5\n      percent: many")
        .replace("p95 < 1s", "p96 < 1s");
    let checked = Sandbox::new().validate(yaml, &["--output", "json"]).exits(1);
    let expected = "\
error: `http.latency` has no parameter `dealy`
  --> test.chaos.yaml:11:7
   |
11 |       dealy: 1s
   |       ^^^^^ did you mean `delay`?
";
    assert!(checked.stderr.starts_with(expected), "{}", checked.stderr);
    let json = checked.json();
    let lines: Vec<_> =
        json["diagnostics"].as_array().unwrap().iter().map(|each| each["line"].clone()).collect();
    assert_eq!(lines, [11, 12, 13, 17]);
    assert!(json["valid"] == false && json["error"].as_str().unwrap().contains("dealy"));
}

#[test]
fn files_that_are_no_scenario_are_named_as_such() {
    let sandbox = Sandbox::new();
    for (content, message) in [
        (&b""[..], "is empty"),
        (b"# only this\n---\n", "is empty"),
        (b"- a\n", "not a scenario"),
        (b"\xff\x00\xfe", "not UTF-8"),
    ] {
        sandbox.validate(content, &[]).exits(1).says(message).says("test.chaos.yaml");
    }
    sandbox.squall(&["run", "missing.yaml"]).exits(1).says("cannot read missing.yaml: no such file");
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
    let sandbox = Sandbox::new();
    let bypassing = GOOD.replace("http://127.0.0.1:1/", "http://127.0.0.1:2/");
    for (yaml, warning) in [
        (GOOD.replace("hypotheses:\n  - p95 < 1s\n", ""), "no hypotheses"),
        (bypassing.clone(), "nothing in this scenario calls the proxy on 127.0.0.1:1"),
        (GOOD.replace("p95 < 1s", "p95 < 2x\nbaseline: 0s"), "takes no baseline samples"),
        (GOOD.replace("p95 < 1s", "recovery < 1s\nrecover: 300ms"), "samples that show recovery"),
        (
            GOOD.replace("name: api,", "name: api, interval: 1s,") + "abort: [error_rate > 50%]",
            "can never abort",
        ),
    ] {
        let checked = sandbox.validate(&yaml, &["--output", "json"]).exits(0).says("warning:");
        assert!(checked.json()["warnings"][0].as_str().unwrap().contains(warning));
        sandbox.validate(&yaml, &["--strict"]).exits(1).says(warning);
    }
    sandbox.validate(bypassing.clone() + "services: [{name: app, command: ./app}]", &["--strict"]).exits(0);
    sandbox
        .validate(bypassing.replace("name: dep,", "name: dep, calledFromOutside: true,"), &["--strict"])
        .exits(0);
    sandbox.validate(GOOD.replace("http://127.0.0.1:1/", "http://localhost:1/"), &["--strict"]).exits(0);
}

#[test]
fn set_overrides_a_parameter_under_the_same_rules() {
    let sandbox = Sandbox::new();
    let plan = sandbox.run(
        GOOD,
        &["--dry-run", "--set", "slow.delay=2s", "--set", "slow.match.path=/a*", "--set", "slow.duration=7s"],
    );
    plan.exits(0).says("for 7s: delay /a* requests by 2s");
    sandbox.validate(GOOD, &["--set", "slow.delay=2"]).exits(1).says("--set slow.delay: `2` has no unit");
    sandbox.validate(GOOD, &["--set", "slow.dealy=2s"]).exits(1).says("did you mean `delay`?");
    sandbox.validate(GOOD, &["--set", "slwo.delay=2s"]).exits(1).says("did you mean `slow`?");
    sandbox.validate(GOOD, &["--set", "delay"]).exits(2).says("FAULT.PARAM=VALUE");
}

#[test]
fn the_environment_is_used_but_never_shown() {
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
        .says("`${env:BODY}` is not a duration")
        .never_says("very-private");
}

#[test]
fn a_quoted_line_does_not_show_its_secrets() {
    let probe = "url: 'http://u:p@pass-one@127.0.0.1:1/?k=pass-two', headers: {Authorization: Bearer pass-three}, intervl: 1s";
    let checked = Sandbox::new().validate(GOOD.replace("url: 'http://127.0.0.1:1/'", probe), &[]);
    checked.exits(1).says("did you mean `interval`?").never_says("pass-");
}

#[test]
fn a_port_in_use_is_named_before_anything_starts() {
    let sandbox = Sandbox::new();
    let taken = Server::healthy();
    let yaml =
        GOOD.replace("127.0.0.1:1", &taken.address) + "services: [{name: app, command: touch started}]";
    sandbox.run(&yaml, &[]).exits(1).says(&format!("cannot listen on {}: the port is in use", taken.address));
    assert!(taken.requests().is_empty() && !sandbox.has("started"));
}
