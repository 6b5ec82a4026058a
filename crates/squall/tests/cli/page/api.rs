//! The routes, as a program sees them.

use std::time::{Duration, Instant};

use serde_json::{Value, json};

use super::{brief, get, line, post, request, serve, start_server, started, wait_for_page};
use crate::support::{Sandbox, Server, Victim, free_address, transcript};

fn kinds(events: impl Iterator<Item = Value>) -> Vec<String> {
    events.map(|event| event["type"].as_str().unwrap().to_owned()).collect()
}

fn finished(run: &str, seq: u64) -> String {
    line(run, seq, "run.finished", json!({ "name": "x", "passed": true }))
}

#[test]
fn ingest_keeps_each_event_once_also_across_a_restart() {
    let sandbox = Sandbox::new();
    let (server, address) = serve(&sandbox, &[]);
    let first = started("a") + &line("a", 3, "point", json!({}));
    assert_eq!(post(&address, &first).json(), json!({ "accepted": 2, "duplicates": 0, "ignored": 0 }));
    drop(server);
    let torn = sandbox.read(".squall/runs/a.ndjson") + "{\"schema\":";
    sandbox.write(".squall/runs/a.ndjson", torn);

    let (_server, address) = serve(&sandbox, &[]);
    let rest =
        first + &line("a", 2, "new.type", json!({})) + &finished("a", 4) + &line("a", 5, "point", json!({}));
    assert_eq!(post(&address, &rest).json(), json!({ "accepted": 2, "duplicates": 2, "ignored": 1 }));
    assert_eq!(
        kinds(get(&address, "/v1/runs/a/events").events()),
        ["run.started", "point", "new.type", "run.finished"]
    );
    assert_eq!(get(&address, "/v1/runs/a/result").json()["passed"], true);
    assert_eq!(post(&address, "").status, 200);
}

#[test]
fn a_bad_batch_changes_nothing() {
    let sandbox = Sandbox::new();
    sandbox.write(".squall/runs/notes.ndjson", "mine\n");
    let (_server, address) = serve(&sandbox, &[]);
    for bad in [
        "{".to_owned(),
        started("../up"),
        started("b").replace("/v1", "/v2"),
        line("b", 2, "x\ny", json!({})),
    ] {
        let answer = post(&address, &(started("a") + &bad));
        assert_eq!(answer.status, 400);
        assert!(answer.text().contains("line 2"));
    }
    assert_eq!(post(&address, &(started("a") + &started("notes"))).status, 409);
    assert_eq!(post(&address, &(started("a") + &" ".repeat(8 << 20))).status, 413);
    assert_eq!(get(&address, "/v1/runs").json(), json!([]));
    assert_eq!(sandbox.read(".squall/runs/notes.ndjson"), "mine\n");
}

#[test]
fn followers_get_a_growing_run_and_can_resume_it() {
    let sandbox = Sandbox::new();
    let (_server, address) = serve(&sandbox, &[]);
    post(&address, &(started("a") + &started("b")));
    let mut events = get(&address, "/v1/runs/a/events").events();
    assert_eq!(events.next().unwrap()["seq"], 1);
    assert_eq!(get(&address, "/v1/runs/a/result").status, 404);
    post(&address, &(line("a", 2, "point", json!({})) + &finished("a", 3)));
    assert_eq!(kinds(events), ["point", "run.finished"]);

    let after = |seq| request(&address, "GET /v1/runs/a/events", &format!("Last-Event-ID: {seq}\r\n"), b"");
    assert!(after(2).text().starts_with("id: 3\nevent: run.finished\ndata: {"));
    assert_eq!((after(3).status, get(&address, "/v1/runs/c/events").status), (204, 404));
    for (filter, only) in [("status=passed", "a"), ("status=running", "b"), ("label=env%3Db", "b")] {
        let runs = get(&address, &format!("/v1/runs?{filter}")).json();
        assert_eq!((runs.as_array().unwrap().len(), &runs[0]["runId"]), (1, &json!(only)));
    }

    let crowd: Vec<_> = (0..33).map(|_| get(&address, "/v1/runs/b/events")).collect();
    assert_eq!(crowd[32].status, 503);
    assert_eq!(get(&address, "/v1/health").status, 200);
    drop(crowd);
    crate::support::wait_until("a place is free", || get(&address, "/v1/runs/b/events").status == 200);
}

#[test]
fn a_recording_that_broke_off_or_was_replaced_is_told_apart() {
    let sandbox = Sandbox::new();
    sandbox.write("runs/last.ndjson", started("old"));
    let (_server, address) = serve(&sandbox, &["--dir", "runs", "--stale", "0"]);
    let run = &get(&address, "/v1/runs").json()[0];
    assert_eq!((&run["status"], &run["incomplete"]), (&json!("errored"), &json!(true)));
    assert!(get(&address, "/runs/old").text().contains("broke off"));
    sandbox.write("runs/last.ndjson", started("new") + &finished("new", 2));
    let run = &get(&address, "/v1/runs").json()[0];
    assert_eq!((&run["runId"], &run["status"], &run["events"]), (&json!("new"), &json!("passed"), &json!(2)));
    for path in ["/", "/runs/new"] {
        let page = get(&address, path).text();
        assert!(page.contains("&#60;img") && !page.contains("<img"), "{page}");
    }
}

#[test]
fn the_server_checks_host_origin_and_token() {
    let transcript = transcript!();
    let sandbox = Sandbox::new();
    sandbox.squall(&["serve", "--listen", "192.0.2.1:7070"]).exits(2).record(&transcript);
    let (_open, address) = serve(&sandbox, &[]);
    for (host, status) in
        [("evil.example", 403), ("localhost.evil.example", 403), ("localhost:1", 200), ("[::1]", 200)]
    {
        assert_eq!(request(&address, "GET /", &format!("Host: {host}\r\n"), b"").status, status, "{host}");
    }
    assert_eq!(request(&address, "POST /v1/ingest", "Origin: http://evil.example\r\n", b"").status, 403);
    assert_eq!(request(&address, "DELETE /v1/runs", "", b"").status, 405);
    assert!(!get(&address, "/v1/runs").head.contains("access-control"));

    let sandbox = Sandbox::new().with_env("SQUALL_STREAM_TOKEN", "open");
    let (_shut, address) = serve(&sandbox, &["--cors-origin", "http://app.example"]);
    let status =
        |line, with: &str| request(&address, line, &format!("Authorization: {with}\r\n"), b"").status;
    for line in ["GET /", "GET /v1/runs", "GET /v1/info", "POST /v1/ingest"] {
        assert_eq!(
            [status(line, "Bearer ope"), status(line, "Bearer opeN"), status(line, "Bearer open")],
            [401, 401, 200]
        );
    }
    assert_eq!([status("GET /", "Basic Om9wZW4="), status("POST /v1/ingest", "Basic Om9wZW4=")], [200, 401]);
    let health = get(&address, "/v1/health");
    assert!(health.status == 200 && health.head.contains("access-control-allow-origin: http://app.example"));
}

#[test]
fn the_page_shows_the_journal_its_trends_and_what_is_in_place() {
    let sandbox = Sandbox::new();
    let upstream = Server::healthy();
    let victim = Victim::new();
    let (_server, address) = serve(&sandbox, &[]);
    sandbox.run(&brief(&upstream), &["--stream-file", "auto", "--run-id", "renamed"]).exits(0);
    sandbox.run(&brief(&upstream).replace("error_rate < 50%", "p50 < 1ms"), &[]).exits(3);
    let report = sandbox.report();
    let runs = get(&address, "/v1/runs").json();
    let verdicts: Vec<_> =
        runs.as_array().unwrap().iter().map(|run| run["verdict"].as_str().unwrap()).collect();
    assert_eq!(verdicts, ["violated", "held"], "a run that is both recorded and journalled is listed once");

    let id = report["runId"].as_str().unwrap();
    let points =
        get(&address, &format!("/v1/runs/{id}/events")).events().filter(|event| event["type"] == "point");
    assert_eq!(points.map(|event| event["data"].clone()).collect::<Value>(), report["timeseries"]);
    let page = get(&address, &format!("/runs/{id}")).text();
    assert!(page.contains("Violated") && page.contains("class=\"latency\""), "{page}");
    let p95 = crate::support::number(&report["phases"][1]["p95_ns"]) / 1e6;
    assert!(get(&address, "/scenario?name=test").text().contains(&format!("{p95:.2}ms")));

    let fault = sandbox.create(&["process", "pause", "--pid", &victim.pid, "--timeout", "1h"]);
    let page = wait_for_page(&address, "/", &fault);
    assert!(page.contains("ends in 59m") || page.contains("ends in 60m"), "{page}");
    sandbox.squall(&["destroy", &fault]).exits(0);
    wait_for_page(&address, "/", "No fault is in place");
}

#[test]
fn a_replay_keeps_its_pace_and_gets_through_a_poor_receiver() {
    let transcript = transcript!();
    let sandbox = Sandbox::new();
    let receiver = free_address();
    let replayer = free_address();
    sandbox.write("a.ndjson", started("a") + &line("a", 2, "point", json!({})) + &finished("a", 3));
    let _replay = start_server(
        &sandbox,
        &["stream", "replay", "a.ndjson", "--stream-pull", &replayer, "--speed", "0.0001"],
    );
    let begin = Instant::now();
    assert_eq!(get(&replayer, "/v1/runs/a/events?speed=4").events().count(), 3);
    assert!(begin.elapsed() >= Duration::from_millis(500), "two seconds at four times the pace");
    assert_eq!(kinds(get(&replayer, "/v1/runs/a/events?after=2").events()), ["run.finished"]);

    let url = format!("http://{receiver}/v1/ingest");
    let receive = ["stream", "receive", "--listen", &receiver, "--dir", "got", "--print"];
    let refusing = start_server(&sandbox, &[&receive[..], &["--fail-percent", "100"]].concat());
    let pushing = sandbox.start(&[
        "stream",
        "replay",
        "a.ndjson",
        "--stream-push",
        &url,
        "--speed",
        "0",
        "--run-id",
        "b",
    ]);
    assert_eq!(post(&receiver, "").status, 503);
    drop(refusing);
    let taking = start_server(&sandbox, &receive);
    pushing.finish().exits(0).record(&transcript);
    let renamed = sandbox.read("a.ndjson").replace(r#""runId":"a""#, r#""runId":"b""#);
    assert_eq!(sandbox.read("got/b.ndjson").replace(".0,", ","), renamed);
    let nowhere = format!("http://{receiver}/elsewhere");
    sandbox
        .squall(&["stream", "replay", "a.ndjson", "--stream-push", &nowhere, "--speed", "0"])
        .exits(1)
        .record(&transcript);
    crate::support::signal(taking.process.pid(), crate::support::Signal::TERM);
    assert_eq!(taking.finish().exits(0).stdout, sandbox.read("got/b.ndjson"));
    sandbox.write("no.ndjson", "{}");
    sandbox.squall(&["stream", "replay", "no.ndjson"]).exits(1).record(&transcript);
}
