//! Load that other programs send: real k6, and scripts that stand in for vegaload and a command.

use std::fs;
use std::os::unix::fs::PermissionsExt;

use serde_json::Value;

use crate::support::{
    Sandbox, Server, Signal, free_address, is_running, number, repository, scenario, signal, transcript,
    wait_until,
};

const ALLOW: &[&str] = &["--allow-commands"];
/// A load tool's output: ten requests in the first half second, half of which fail, and twenty good ones in the next.
const SERIES: &str =
    r#"{"time_series": [{"offset_s": 0, "rps": 20, "error_rate": 0.5}, {"offset_s": 0.5, "rps": 40}]}"#;

struct Lab {
    sandbox: Sandbox,
    server: Server,
    listen: String,
}

impl Lab {
    /// Makes a sandbox in which temporary files go to `tmp`, and `bin` is first on PATH.
    fn new() -> Self {
        let sandbox = Sandbox::new();
        let (tmp, bin, k6) =
            (sandbox.path("tmp"), sandbox.path("bin"), repository().join("target/clients/k6/bin"));
        fs::create_dir(&tmp).unwrap();
        let path = format!("{}:{}:/usr/bin:/bin", bin.display(), k6.display());
        let sandbox = sandbox.with_env("TMPDIR", tmp.to_str().unwrap()).with_env("PATH", &path);
        let sandbox = sandbox.with_env("LOAD_TOKEN", "hunter2-secret").with_env("no_proxy", "*");
        sandbox.write("script", "");
        Self { sandbox, server: Server::healthy(), listen: free_address() }
    }

    fn tool(self, name: &str, body: &str) -> Self {
        let name = format!("bin/{name}");
        self.sandbox
            .write(&name, format!("#!/bin/sh\ncase \"$1\" in version) echo v9; exit;; esac\n{body}\n"));
        fs::set_permissions(self.sandbox.path(&name), fs::Permissions::from_mode(0o755)).unwrap();
        self
    }

    fn file(&self, fault: &str, load: &str, rest: &str) -> String {
        let listen = &self.listen;
        let upstream = &self.server.address;
        scenario(&format!(
            "proxies: [{{name: dep, listen: '{listen}', upstream: '{upstream}'}}]\nfaults: [{{name: fault, {fault}}}]\n\
             probes: [{{url: 'http://{listen}/', interval: 50ms, timeout: 10s}}]\nload: {{{load}}}\n{rest}"
        ))
    }

    fn with_load(&self, duration: &str, load: &str) -> String {
        let fault = format!("kind: http.latency, duration: {duration}, params: {{proxy: dep, delay: 1ms}}");
        self.file(&fault, &format!("start: inject, {load}"), "hypotheses: [error_rate < 50%]")
    }

    /// Runs the scenario, checks that it left no file and showed no secret, and returns the report's `load`.
    #[track_caller]
    fn run(&self, yaml: &str, code: i32) -> Value {
        self.sandbox.run(yaml, ALLOW).exits(code).never_says("hunter2");
        assert!(self.is_tidy() && !self.sandbox.read("report.json").contains("hunter2"));
        self.sandbox.report()["load"].clone()
    }

    fn is_tidy(&self) -> bool {
        fs::read_dir(self.sandbox.path("tmp")).unwrap().count() == 0
    }

    fn k6_script(&self, options: &str) {
        let script = format!(
            "import http from 'k6/http';\nimport {{sleep}} from 'k6';\n\
             export const options = {{vus: 4, {options}}};\n\
             export default function () {{ http.get('http://{}/k6'); sleep(0.02); }}",
            self.listen
        );
        self.sandbox.write("load.js", script);
    }
}

#[track_caller]
fn assert_error(load: &Value, text: &str) {
    assert!(
        load["error"].as_str().unwrap_or_default().contains(text),
        "{text:?} is not in {}",
        load["error"]
    );
}

fn counts(load: &Value) -> (f64, f64) {
    (number(&load["requests"]), number(&load["failed"]))
}

#[test]
fn a_command_gets_its_arguments_as_they_are_and_its_series_is_judged() {
    let lab = Lab::new()
        .tool("gen", &format!("printf '%s\\n' \"$@\" >args; echo noise >&2; sleep 1; echo '{SERIES}'"));
    let load = "tool: command, command: bin/gen, args: ['$(touch ran); *', 'a b'], scenario: script";
    let yaml = lab.with_load("2s", load).replace("error_rate < 50%", "load.error_rate < 10%");
    assert_eq!(counts(&lab.run(&yaml, 3)), (30.0, 5.0));
    let outlasted = yaml.replace("< 10%", "< 90%").replace("duration: 2s", "duration: 6s");
    let too_long = outlasted.replace("tool: command", "duration: 10m, tool: command");
    for yaml in [&outlasted, &too_long] {
        assert_error(&lab.run(yaml, 4), "requests ended while fault `fault` was still on");
    }
    let script = lab.sandbox.path("script");
    assert_eq!(lab.sandbox.read("args"), format!("$(touch ran); *\na b\n{}\n", script.display()));
}

#[test]
fn a_series_that_ends_long_before_its_command_does_proves_nothing() {
    let idle = (2..10).map(|step| format!(r#", {{"offset_s": {}, "rps": 0}}"#, f64::from(step) / 2.0));
    let series = SERIES.replace("]}", &(idle.collect::<String>() + "]}"));
    let lab = Lab::new().tool("gen", &format!("sleep 5; echo '{series}'"));
    let yaml = lab.with_load("4s", "tool: command, command: gen") + "\nabort: [load.error_rate > 90%]";
    assert_error(&lab.run(&yaml, 4), "requests ended while fault `fault` was still on");
}

#[test]
fn plain_text_is_only_a_warning_and_what_the_command_left_running_is_ended() {
    let lab = Lab::new().tool("gen", "setsid sleep 600 & echo $! >child; echo 'Requests/sec: 100'");
    let yaml = lab.with_load("500ms", "tool: command, command: gen");
    lab.sandbox.run(&yaml, ALLOW).exits(0).says("told of no request");
    assert!(!is_running(lab.sandbox.pid_in("child")));
}

#[test]
fn a_tool_that_fails_or_prints_rubbish_is_inconclusive_and_what_it_told_is_kept() {
    let absurd = |point: &str| format!("echo '{}'", SERIES.replace("]}", &format!(", {{{point}}}]}}")));
    for (body, error, requests) in [
        (
            format!("echo '{SERIES}'; echo \"bad $1\" >&2; exit 99"),
            "status 99\nits last output:\n  | bad ${env:",
            30.0,
        ),
        ("echo '{\"time_series\": [{'".to_owned(), "not one JSON object", 0.0),
        (absurd(r#""offset_s": 1, "rps": 1e300"#), "point 3's `rps`", 30.0),
        (absurd(r#""offset_s": -1e300, "rps": 1"#), "point 3's offset", 30.0),
        (absurd(r#""offset_s": 1, "error_rate": 50"#), "point 3's `error_rate`", 30.0),
    ] {
        let lab = Lab::new().tool("gen", &format!("sleep 1; {body}"));
        let load =
            lab.run(&lab.with_load("1s", "tool: command, command: gen, args: ['${env:LOAD_TOKEN}']"), 4);
        assert_error(&load, error);
        assert_eq!(counts(&load).0, requests, "{body}");
    }
}

#[test]
fn duration_interrupts_a_command_and_the_time_limit_kills_it() {
    let lab = Lab::new().tool("gen", "trap 'cat series; exit 130' INT; sleep 600");
    lab.sandbox.write("series", SERIES);
    let load = lab.run(&lab.with_load("2s", "tool: command, command: gen, duration: 1500ms"), 0);
    assert_eq!(counts(&load), (30.0, 5.0));

    let lab = Lab::new().tool("gen", &format!("trap '' INT TERM; echo $$ >pid; echo '{SERIES}'; sleep 600"));
    let load = lab.run(&lab.with_load("1s", "tool: command, command: gen, timeLimit: 2s"), 4);
    assert_error(&load, "`timeLimit` of 2s");
    assert!(counts(&load).0 == 30.0 && !is_running(lab.sandbox.pid_in("pid")));
}

#[test]
fn a_litmus_lite_file_runs_vegaload_from_inject_and_waits_for_it() {
    let lab = Lab::new().tool(
        "vegaload",
        r#"[ "$2" = -h ] && { echo '  -no-open' >&2; exit 2; }
echo "$VEGALOAD_LIVE $*" >args; sleep 2.5
echo '{"time_series": [{"offset_ns": 0, "rps": 50, "error_rate": 0.1}]}' >"$5""#,
    );
    let listen = &lab.listen;
    let upstream = &lab.server.address;
    let yaml = format!(
        "metadata: {{name: old}}\nbaseline: 500ms\nrecover: 500ms\nload: {{scenario: script, args: [-vus, '2']}}\n\
         faults: [{{name: lag, kind: http.latency, duration: 1s, params: {{listen: '{listen}', upstream: '{upstream}', delay: 1ms}}}}]\n\
         probes: [{{url: 'http://{listen}/'}}]\nhypotheses: [{{metric: error_rate, operator: <, value: 50}}]"
    );
    lab.sandbox.run(&yaml, &[]).exits(0);
    let load = lab.sandbox.report()["load"].clone();
    let args = lab.sandbox.read("args");
    assert_eq!((counts(&load), &load["version"]), ((50.0, 5.0), &"v9".into()));
    assert_eq!(load["series"][0]["phase"], "inject");
    assert!(
        args.starts_with("off run -output json -out /") && args.contains("result.json -no-open -vus 2 /"),
        "{args}"
    );
    assert!(lab.is_tidy());
}

#[test]
fn the_tool_and_its_files_end_with_the_run_even_after_kill_9() {
    for ending in [Signal::KILL, Signal::TERM] {
        let lab =
            Lab::new().tool("k6", "trap '' INT TERM; setsid sleep 600 & echo $! >child; echo $$ >pid; wait");
        let yaml = lab.with_load("50s", "tool: k6, scenario: script, timeLimit: 10m");
        let run = lab.sandbox.start_run(&yaml, ALLOW);
        let pids = ["pid", "child"].map(|name| lab.sandbox.pid_in(name));
        assert!(!lab.is_tidy());
        signal(run.process.pid(), ending);
        run.finish();
        wait_until("all is gone", || !pids.into_iter().any(is_running) && lab.is_tidy());
    }
}

#[test]
fn a_missing_tool_or_script_stops_the_run_and_the_dry_run() {
    let transcript = transcript!();
    let lab = Lab::new().tool("gen", "touch ran");
    for load in [
        "tool: vegaload, scenario: script",
        "tool: command, command: ./script",
        "tool: command, command: gen -x",
        "tool: command, command: gen, scenario: gone.js",
    ] {
        for flags in [ALLOW, &["--allow-commands", "--dry-run"]] {
            lab.sandbox.run(&lab.with_load("1s", load), flags).exits(1).record(&transcript);
        }
    }
    let yaml = lab.with_load("1s", "tool: command, command: gen, duration: 1s");
    lab.sandbox.run(&yaml, &["--allow-commands", "--dry-run"]).exits(0).record(&transcript);
    assert!(lab.server.requests().is_empty() && !lab.sandbox.has("ran"));
}

#[test]
#[ignore = "needs k6"]
fn k6_shows_a_delay_in_the_phase_that_had_it_and_is_stopped_at_the_end() {
    let lab = Lab::new();
    lab.k6_script("duration: '10m'");
    let fault = "kind: http.latency, duration: 2s, params: {proxy: dep, delay: 400ms}";
    let yaml = lab.file(
        fault,
        "tool: k6, scenario: load.js",
        "hypotheses: [load.p50 >= 400ms, load.error_rate < 1%]",
    );
    let load = lab.run(&yaml.replace("baseline: 500ms", "baseline: 5s"), 0);
    assert!(load["version"].as_str().unwrap().starts_with("k6 v") && load["error"].is_null());
    // Each user may have one request under way at the end, and start another before the signal comes.
    let served = lab.server.requests().iter().filter(|request| request.path == "/k6").count() as f64;
    assert!((served - 12.0..=served).contains(&counts(&load).0), "{served} served: {}", load["requests"]);
}

#[test]
#[ignore = "needs k6"]
fn failures_that_k6_sees_abort_the_run_while_it_goes_on() {
    let lab = Lab::new();
    lab.k6_script("duration: '10m'");
    let fault = "kind: http.status-inject, duration: 50s, params: {proxy: dep, code: 503}";
    let rest = "hypotheses: [load.error_rate < 1%]\nabort: [load.error_rate > 50%]";
    let load = lab.run(&lab.file(fault, "tool: k6, scenario: load.js, start: inject", rest), 3);
    assert_eq!(load["failures"][0]["reason"], "status 503");
    assert!(number(&load["endS"]) < 45.0, "the fault ran to its end");
}

#[test]
#[ignore = "needs k6"]
fn k6s_own_thresholds_are_no_error_and_a_broken_script_is() {
    let lab = Lab::new();
    lab.k6_script("iterations: 20, thresholds: {http_reqs: ['count<1']}");
    let load = lab.run(&lab.with_load("6s", "tool: k6, scenario: load.js"), 0);
    assert_eq!(counts(&load), (20.0, 0.0));
    lab.sandbox.write("load.js", "throw new Error('no such luck');");
    assert_error(&lab.run(&lab.with_load("4s", "tool: k6, scenario: load.js"), 4), "no such luck");
}

#[test]
fn a_series_with_no_error_rate_proves_nothing() {
    let lab =
        Lab::new().tool("gen", r#"echo '{"time_series": [{"offset_s": 0, "rps": 100, "errorRate": 1}]}'"#);
    let load = lab.run(&lab.with_load("1s", "tool: command, command: gen"), 4);
    assert!(load["error"].to_string().contains("no point has `error_rate`"), "{load}");
}

#[test]
#[ignore = "needs k6"]
fn requests_that_hang_unseen_by_k6_are_no_pass() {
    let mut lab = Lab::new();
    let served = std::sync::atomic::AtomicU32::new(0);
    lab.server = Server::new(move |request| {
        let is_stuck =
            request.path == "/k6" && served.fetch_add(1, std::sync::atomic::Ordering::SeqCst) >= 20;
        if is_stuck { crate::support::Reply::Silence } else { crate::support::Reply::ok() }
    });
    lab.k6_script("duration: '10m'");
    let load = lab.run(&lab.with_load("10s", "tool: k6, scenario: load.js"), 4);
    assert!(load["error"].to_string().contains("no request in its last"), "{load}");
}
