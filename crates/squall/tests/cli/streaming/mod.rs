//! A run's event stream, and the commands that work on recordings.

mod sinks;

use std::sync::atomic::{AtomicUsize, Ordering};

use serde_json::{Value, json};

use crate::support::{
    Reply, Sandbox, Server, Signal, Victim, number, proxied, repository, scenario, signal, wait_until,
};

const TO_FILE: [&str; 2] = ["--stream-file", "run.ndjson"];

fn parse(text: &str) -> Vec<Value> {
    text.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
}

fn data_of(events: &[Value], kind: &str) -> Vec<Value> {
    events.iter().filter(|event| event["type"] == kind).map(|event| event["data"].clone()).collect()
}

fn slowed(server: &Server, rest: &str) -> String {
    proxied(
        &server.address,
        "http.latency",
        "delay: 300ms",
        &format!("hypotheses: [error_rate < 50%]\n{rest}"),
    )
}

fn brief(server: &Server) -> String {
    slowed(server, "")
        .replace("500ms", "100ms")
        .replace("duration: 1s", "duration: 200ms")
        .replace("300ms", "10ms")
}

fn with_load(server: &Server) -> String {
    slowed(server, &format!("load: {{rate: 50, requests: {{url: 'http://{}/'}}}}", server.address))
}

#[test]
fn a_stream_tells_the_run_as_it_goes_and_agrees_with_the_report() {
    let sandbox = Sandbox::new().with_env("CI", "");
    let server = Server::healthy();
    let yaml = with_load(&server).replace("duration: 1s", "duration: 2s");
    let flags = [
        "--stream-file",
        "new/run.ndjson",
        "--run-id",
        "build-7",
        "--label",
        "env=a=b",
        "--live",
        "--no-open",
    ];
    sandbox.run(&yaml, &flags).exits(0).never_says("stream:");
    sandbox.squall(&["stream", "validate", "new/run.ndjson"]).exits(0).never_says("no end");
    let events = parse(&sandbox.read("new/run.ndjson"));
    let mut report = sandbox.report();
    assert!(
        events.iter().all(|event| event["runId"] == "build-7" && event["labels"] == json!({"env": "a=b"}))
    );
    let kinds = events.iter().map(|event| event["type"].as_str().unwrap());
    let routine = ["point", "load.point", "probe.samples", "requests.waiting", "heartbeat", "warning"];
    assert_eq!(
        kinds.filter(|kind| !routine.contains(kind)).collect::<Vec<_>>().join(" "),
        "run.started phase.changed load.started phase.changed fault.started fault.ended phase.changed \
         phases.ended load.finished run.finished"
    );
    assert_eq!(json!(data_of(&events, "point")), report["timeseries"]);
    let place = |kind: &str| events.iter().position(|event| event["type"] == kind).unwrap();
    assert!(place("point") < place("load.finished"), "points wait for the run, or for the probe's timeout");
    assert_eq!(data_of(&events, "fault.started")[0]["targets"], report["faultLog"][0]["targets"]);
    assert_eq!(data_of(&events, "fault.ended")[0]["effect"]["landed"], true);
    let requests: f64 = data_of(&events, "load.point").iter().map(|point| number(&point["requests"])).sum();
    assert_eq!(requests, number(&report["load"]["requests"]));

    let mut watch = squall_stream::Watch::default();
    events.iter().for_each(|event| watch.observe(&serde_json::from_value(event.clone()).unwrap()));
    let live = json!(watch.live.so_far().unwrap());
    assert_eq!(live["load"]["series"], report["load"]["series"]);
    for (part, phase) in
        ["/probeSummary/0", "/load"].iter().flat_map(|part| [0, 1, 2].map(|phase| (part, phase)))
    {
        for figure in ["samples", "failed", "errorRate", "p50_ns", "p95_ns", "p99_ns"] {
            let path = format!("{part}/phases/{phase}/{figure}");
            assert_eq!(live.pointer(&path).unwrap(), report.pointer(&path).unwrap(), "{path}");
        }
    }

    let diagnosis = sandbox.squall(&["diagnose", "report.json", "--output", "json"]).exits(0).json();
    (report["probes"], report["diagnosis"]) = (json!([]), diagnosis["text"].clone());
    assert_eq!(events.last().unwrap()["data"], report);
    assert_eq!(sandbox.json("home/audit.log")["stream"], "file,live");

    let made = parse(&sandbox.squall(&["stream", "from-report", "report.json"]).exits(0).stdout);
    assert!(made.iter().all(|event| event["synthetic"] == true && event["runId"] == report["runId"]));
    for kind in ["phase.changed", "fault.started", "point", "run.finished"] {
        assert_eq!(data_of(&made, kind), data_of(&events, kind));
    }
    sandbox.squall(&["stream", "from-report", "report.json", "--samples", "--out", "made.ndjson"]).exits(0);
    sandbox.squall(&["stream", "validate", "made.ndjson"]).exits(0);
    let samples = data_of(&parse(&sandbox.read("made.ndjson")), "probe.sample");
    assert_eq!(samples.len(), sandbox.report()["probes"].as_array().unwrap().len());
    sandbox.squall(&["stream", "from-report", "report.json", "--out", "report.json"]).exits(2);
}

#[test]
fn requests_that_wait_are_told_of_at_most_once_a_second() {
    let (sandbox, server) = (Sandbox::new(), Server::healthy());
    let yaml =
        slowed(&server, "").replace("delay: 300ms", "delay: 3s").replace("duration: 1s", "duration: 3s");
    sandbox.run(&yaml, &TO_FILE).exits(0);
    let events = parse(&sandbox.read("run.ndjson"));
    let waits = events.iter().filter(|event| event["data"]["backlogs"][0].is_object());
    let times: Vec<_> = waits.map(|event| number(&event["offsetS"])).collect();
    assert!(!times.is_empty());
    assert!(times.len() as f64 <= number(&events.last().unwrap()["offsetS"]), "{times:?}");
}

#[test]
fn points_wait_for_samples_that_are_still_out() {
    let sandbox = Sandbox::new();
    let calls = AtomicUsize::new(0);
    let server = Server::new(move |request| match request.path.as_str() {
        "/chaos" if calls.fetch_add(1, Ordering::SeqCst) == 1 => Reply::Silence,
        _ => Reply::ok(),
    });
    let probe = format!(
        "  - {{name: odd, mode: on-chaos, url: 'http://{}/chaos', interval: 100ms, timeout: 2s}}",
        server.address
    );
    let yaml = proxied(
        &server.address,
        "http.latency",
        "delay: 5ms",
        &format!("{probe}\nhypotheses: [error_rate < 50%]"),
    );
    sandbox.run(&yaml, &TO_FILE).exits(0);
    let points = data_of(&parse(&sandbox.read("run.ndjson")), "point");
    assert!(points.iter().any(|point| number(&point["errorRate"]) > 0.0));
    assert_eq!(json!(points), sandbox.report()["timeseries"]);
}

#[test]
fn points_do_not_wait_for_a_probe_that_has_stopped() {
    let sandbox = Sandbox::new();
    let server = Server::healthy();
    let probe = format!("  - {{name: odd, mode: on-chaos, url: 'http://{}/', timeout: 60s}}", server.address);
    let yaml = brief(&server).replace("hypotheses", &format!("{probe}\nhypotheses"));
    let yaml = yaml.replace("recover: 100ms", "recover: 50s").replace("25ms", "200ms");
    let run = sandbox.start_run(&yaml, &TO_FILE);
    wait_until("a point is in the file", || sandbox.read("run.ndjson").contains("\"point\""));
    signal(run.process.pid(), Signal::INT);
    run.finish().exits(130);
}

#[test]
fn another_tools_report_gives_a_stream_with_its_points() {
    let sandbox = Sandbox::new();
    let at = "2026-01-01T00:00:00Z";
    let point = json!({
        "t": at, "offsetS": 0.0, "intensity": 0.0, "p95Ms": 7, "errorRate": 0.0, "availability": 1.0, "rps": 5.0,
        "phase": "steady",
    });
    let fault =
        json!({ "name": "f", "kind": "failpoint", "start": at, "end": at, "tunables": { "token": "hush" } });
    let report =
        json!({ "name": "a b", "startedAt": at, "passed": true, "faultLog": [fault], "timeseries": [point] });
    sandbox.write("old.json", report.to_string());
    let made = sandbox.squall(&["stream", "from-report", "old.json"]).exits(0).never_says("hush").stdout;
    assert_eq!(data_of(&parse(&made), "point"), [point]);
    sandbox.write("made.ndjson", made);
    sandbox
        .squall(&["stream", "validate", "made.ndjson", "--output", "json"])
        .exits(0)
        .says("a-b-1767225600000");
}

#[test]
fn an_interrupt_ends_the_stream_with_one_failure_after_rollback() {
    let sandbox = Sandbox::new();
    let server = Server::healthy();
    let victim = Victim::new();
    let flags = [&TO_FILE[..], &["--allow-pid", &victim.pid]].concat();
    let run = sandbox.start_run(&victim.pause_scenario(&server, "50s"), &flags);
    wait_until("the fault is in the file", || sandbox.read("run.ndjson").contains("fault.started"));
    signal(run.process.pid(), Signal::INT);
    wait_until("the stream ends", || sandbox.read("run.ndjson").contains("run.failed"));
    assert!(!victim.is_stopped());
    run.finish().exits(130);
    sandbox.squall(&["stream", "validate", "run.ndjson"]).exits(0);
    let events = parse(&sandbox.read("run.ndjson"));
    assert_eq!(data_of(&events, "fault.ended")[0]["rollback"], "ok");
    let last = events.last().unwrap();
    assert_eq!((&last["type"], &last["data"]["reason"]), (&json!("run.failed"), &json!("interrupted")));
    assert_eq!(json!(data_of(&events, "point")), last["data"]["result"]["timeseries"]);
}

#[test]
fn credentials_are_masked_wherever_they_stand() {
    let sandbox = Sandbox::new().with_env("FROM_ENV", "hush-0");
    let server = Server::healthy();
    let yaml = scenario(&format!(
        "# hush-1\nfaults:\n  - name: f\n    kind: exec\n    duration: 100ms\n    params:\n      \
         inject: 'true --api-token hush-2 https://me:hush-3@db/x -u me:hush-4 visible'\n      \
         undo: 'DB_PASSWORD=hush-5 true -H \"Authorization: Bearer hush-6\" ${{env:FROM_ENV}}'\n\
         probes:\n  - url: 'http://me:hush-7@{}/?k=hush-8'\n    interval: 50ms\n    body: &a hush-9\n    \
         method: POST\n    headers:\n      X-Key: *a\n      Cookie: >-\n        a=hush-10\n        b=hush-11\n\
         hypotheses: [error_rate < 50%]",
        server.address
    ));
    sandbox.run(&yaml, &[&TO_FILE[..], &["--stream-scenario", "--stream-samples"]].concat()).exits(0);
    let text = sandbox.read("run.ndjson");
    assert!(!text.contains("hush"), "{text}");
    let events = parse(&text);
    let sent = events[0]["data"]["scenario"].as_str().unwrap();
    assert!(sent.contains("--api-token *** https://***@db/x -u *** visible"), "{sent}");
    sandbox.validate(sent, &[]).exits(0);
    let samples = sandbox.report()["probes"].as_array().unwrap().len();
    assert_eq!(data_of(&events, "probe.sample").len(), samples);
    assert_eq!(events.last().unwrap()["data"]["probes"].as_array().unwrap().len(), samples);
}

#[test]
fn each_run_of_a_call_keeps_its_own_recording() {
    let sandbox = Sandbox::new().with_env("SQUALL_STREAM_FILE", "auto");
    let server = Server::healthy();
    sandbox.run(&brief(&server), &["--repeat", "2"]).exits(0);
    for run in 1..=2 {
        let id = sandbox.json(&format!("reports/test.run-{run}.json"))["runId"].clone();
        let events = parse(&sandbox.read(&format!(".squall/runs/{}.ndjson", id.as_str().unwrap())));
        assert_eq!(events.last().unwrap()["runId"], id);
    }
    sandbox.run(&brief(&server), &[&TO_FILE[..], &["--repeat", "2", "--run-id", "x"]].concat()).exits(0);
    let checked = sandbox.squall(&["stream", "validate", "run-1.ndjson", "run-2.ndjson", "--output", "json"]);
    let checked = checked.exits(0).json();
    assert_eq!([&checked[0]["runId"], &checked[1]["runId"]], ["x-1", "x-2"]);
}

#[test]
fn bad_stream_flags_are_refused_before_anything_runs() {
    let sandbox = Sandbox::new();
    let server = Server::healthy();
    sandbox.write("notes.txt", "mine");
    // With `--dry-run`, nothing would be sent even if a guard were broken.
    let refusals: [(&[&str], &str); 9] = [
        (&["--run-id", "../x"], "is not a run id"),
        (&["--label", "env"], "is not a label"),
        (&["--dry-run", "--stream-push", "http://sink.invalid/"], "--stream-insecure"),
        (&["--dry-run", "--stream-push", "https://me:hush@sink.invalid/"], "holds credentials"),
        (
            &["--dry-run", "--untrusted", "--stream-push", "https://sink.invalid/"],
            "--allow-target sink.invalid",
        ),
        (&["--untrusted", "--stream-file", "notes.txt"], "does not end in .ndjson"),
        (&["--untrusted", "--stream-file", "new/../notes.txt"], "does not end in .ndjson"),
        (&["--stream-file", "./test.chaos.yaml"], "also a scenario or a report"),
        (&["--stream-file", "report.json"], "also a scenario or a report"),
    ];
    for (flags, message) in refusals {
        sandbox.run(&brief(&server), flags).exits(2).says(message).never_says("hush");
    }
    assert!(server.requests().is_empty() && sandbox.read("notes.txt") == "mine");
    let granted = ["--untrusted", "--allow-target", "sink.invalid", "--stream-insecure"];
    sandbox
        .run(
            &brief(&server),
            &[&granted[..], &["--dry-run", "--stream-push", "http://sink.invalid/"]].concat(),
        )
        .exits(0);
    for _ in 0..2 {
        sandbox.run(&brief(&server), &[&TO_FILE[..], &["--untrusted"]].concat()).exits(0);
    }
    sandbox.squall(&["stream", "validate", "run.ndjson"]).exits(0);
}

#[test]
fn validate_names_the_line_and_the_problem() {
    let sandbox = Sandbox::new();
    let server = Server::healthy();
    sandbox.run(&brief(&server), &[&TO_FILE[..], &["--run-id", "one"]].concat()).exits(0);
    let whole = sandbox.read("run.ndjson");
    let lines: Vec<&str> = whole.lines().collect();
    let first = lines[0];
    let second = lines[1];
    let cases = [
        (String::new(), 1, "it has no events"),
        (lines[1..].join("\n"), 1, "line 1: `run.started` must be the first"),
        (format!("{first}\n{}", lines[2]), 1, "line 2: `seq` is 3, where 2 is due"),
        (format!("{first}\n{}", second.replace("\"one\"", "\"two\"")), 1, "line 2: it is of run `two`"),
        (format!("{whole}{second}"), 1, "follows the end"),
        (format!("{first}\n{}", &second[..20]), 1, "line 2: not an event"),
        (whole.replace("\"rollback\"", "\"other\""), 1, "`data` lacks `rollback`"),
        ("x".repeat(9 << 20), 1, "longer than 8 MiB"),
        (whole.replace("phase.changed", "something.new"), 0, "valid"),
        (first.to_owned(), 0, "no end yet"),
    ];
    for (text, code, message) in cases {
        sandbox.write("case.ndjson", text);
        sandbox.squall(&["stream", "validate", "case.ndjson", "run.ndjson"]).exits(code).says(message);
    }
}

#[test]
#[ignore = "needs Python's jsonschema in target/clients/mcp"]
fn a_real_stream_conforms_to_the_schema() {
    const SCRIPT: &str = "import json, jsonschema\n\
        schema = json.load(open('schema.json'))\n\
        jsonschema.Draft202012Validator.check_schema(schema)\n\
        judge = jsonschema.Draft202012Validator(schema)\n\
        events = [json.loads(line) for line in open('run.ndjson')]\n\
        for event in events: judge.validate(event)\n\
        assert not judge.is_valid({**events[0], 'data': {}})\n\
        print(len({event['type'] for event in events} - {'warning', 'heartbeat', 'requests.waiting'}), 'types')";
    let sandbox = Sandbox::new();
    let server = Server::healthy();
    sandbox
        .run(&with_load(&server), &[&TO_FILE[..], &["--stream-samples", "--stream-scenario"]].concat())
        .exits(0);
    sandbox.write("schema.json", sandbox.squall(&["stream", "schema"]).exits(0).stdout);
    let mut python = sandbox.command("python3");
    python.args(["-c", SCRIPT]).env("PYTHONPATH", repository().join("target/clients/mcp"));
    sandbox.start_command(&mut python).finish().exits(0).says("12 types");
}
