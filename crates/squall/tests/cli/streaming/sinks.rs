//! Sinks that are slow, dead or choosy.

use std::io::{Read, Write};
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::{Duration, Instant};

use rustix::fs::{CWD, FileType, Mode, OFlags, fcntl_setfl, mknodat};
use serde_json::{Value, json};
use squall_stream::envelope::{Envelope, MAX_BYTES};
use squall_stream::{Destination, PushSink, StreamSink};

use super::{TO_FILE, brief, data_of, parse, slowed};
use crate::support::{BINARY, Owned, Reply, Sandbox, Server, Victim, free_address, number, wait_until};

const PATIENCE: Duration = Duration::from_secs(60);

fn url(server: &Server) -> String {
    format!("http://{}/v1/ingest", server.address)
}

fn event(seq: u64, kind: &str, data: Value) -> Envelope {
    let line = json!({
        "schema": squall_compat::stream::SCHEMA, "runId": "r", "seq": seq, "ts": "2026-01-01T00:00:00Z",
        "type": kind, "data": data,
    });
    Envelope::parse(line.to_string().as_bytes()).unwrap()
}

#[test]
fn a_push_is_retried_until_it_is_taken() {
    let sandbox = Sandbox::new().with_env("SQUALL_STREAM_TOKEN", "hush");
    let server = Server::healthy();
    let tries = AtomicUsize::new(0);
    let sink = Server::new(move |_| match tries.fetch_add(1, Ordering::SeqCst) {
        0 => Reply::Status(503, String::new()),
        1 => Reply::Hangup,
        _ => Reply::ok(),
    });
    let run = sandbox.run(
        &slowed(&server, ""),
        &[&TO_FILE[..], &["--stream-samples", "--stream-push", &url(&sink)]].concat(),
    );
    run.exits(0).never_says("stream:").never_says("hush");
    let requests = sink.requests();
    assert!(requests[0].body == requests[1].body && requests[1].body == requests[2].body);
    assert_eq!(
        requests[2..].iter().map(|each| each.body.as_str()).collect::<String>(),
        sandbox.read("run.ndjson")
    );
    for request in &requests {
        let events = parse(&request.body);
        for header in [
            "authorization: bearer hush".to_owned(),
            "content-type: application/x-ndjson".to_owned(),
            format!("x-litmus-lite-run-id: {}", events[0]["runId"].as_str().unwrap()),
            format!("x-litmus-lite-seq-from: {}", events[0]["seq"]),
            format!("x-litmus-lite-seq-to: {}", events.last().unwrap()["seq"]),
        ] {
            assert!(request.head.contains(&format!("{header}\r\n")), "{header} is not in {}", request.head);
        }
    }
    let host = sink.address.split(':').next().unwrap();
    assert_eq!(sandbox.json("home/audit.log")["stream"], format!("file,push:{host}"));
}

#[test]
fn sinks_that_refuse_only_warn() {
    let server = Server::healthy();
    let elsewhere = Server::healthy();
    let to = url(&elsewhere);
    let moved = Server::new(move |_| Reply::Redirect(to.clone()));
    let locked = Server::new(|_| Reply::Status(401, String::new()));
    let sandbox =
        Sandbox::new().with_env("SQUALL_STREAM_PUSH", &format!("{},{}?k=hush", url(&moved), url(&locked)));
    let run = sandbox.run(&brief(&server), &["--stream-file", "test.chaos.yaml/run.ndjson"]).exits(0);
    run.says("it answered 302")
        .says("it answered 401")
        .says("did not reach test.chaos.yaml/run")
        .never_says("hush");
    assert!(elsewhere.requests().is_empty());
    let sent: Vec<_> = locked.requests().iter().flat_map(|each| parse(&each.body)).collect();
    assert_eq!(data_of(&sent, "run.started").len(), 1, "a refused batch was sent again");
}

#[test]
fn with_every_outlet_stuck_the_verdict_stands_and_rollback_is_on_time() {
    let sandbox = Sandbox::new();
    let server = Server::healthy();
    let victim = Victim::new();
    let sink = Server::new(|_| Reply::Silence);
    mknodat(CWD, sandbox.path("unread"), FileType::Fifo, Mode::RWXU, 0).unwrap();
    let (mut reader, mut writer) = std::io::pipe().unwrap();
    fcntl_setfl(&writer, OFlags::NONBLOCK).unwrap();
    while writer.write(b"\n").is_ok() {}
    fcntl_setfl(&writer, OFlags::empty()).unwrap();

    sandbox.write("test.chaos.yaml", victim.pause_scenario(&server, "1s"));
    let mut command = sandbox.command(BINARY);
    command.args(["run", "test.chaos.yaml", "--allow-pid", &victim.pid, "--stream-samples"]);
    command.args(["--stream-file", "unread", "--stream-push", &url(&sink)]);
    let mut run = Owned::spawn(command.stdout(writer.try_clone().unwrap()).stderr(writer));
    drop(command);
    wait_until("the victim is stopped", || victim.is_stopped());
    wait_until("the victim runs again", || !victim.is_stopped());
    wait_until("the report is written", || sandbox.has("report.json"));
    let report = sandbox.report();
    let has_exited = run.has_exited();
    let lasted = number(&report["faultLog"][0]["endS"]) - number(&report["faultLog"][0]["startS"]);
    // One attempt to push takes 10s.
    assert!(report["verdict"] == "held" && lasted < 5.0, "{report}");
    assert!(!has_exited && !sink.requests().is_empty(), "nothing was stuck");

    let said = std::thread::spawn(move || {
        let mut said = String::new();
        reader.read_to_string(&mut said).map(|_| said).unwrap()
    });
    assert_eq!(run.wait().code(), Some(0));
    let said = said.join().unwrap();
    assert!(said.contains("did not reach unread: nobody reads it"), "{}", said.trim());
    assert!(said.contains(&format!("did not reach {}", sink.address)), "{}", said.trim());
}

#[tokio::test]
async fn a_sender_that_waits_for_room_loses_nothing_and_batches_keep_their_limits() {
    let sink = Server::healthy();
    let push = PushSink::new(Destination::new(&url(&sink), None, false).unwrap());
    for seq in 1..=10_500 {
        assert!(push.wait_for_room(PATIENCE).await);
        push.offer(&event(
            seq,
            "probe.sample",
            json!({ "error": "x".repeat(if seq <= 3 { 3 << 20 } else { 0 }) }),
        ));
    }
    assert_eq!(push.finish(PATIENCE).await, Vec::<String>::new());
    let requests = sink.requests();
    assert!(requests.iter().all(|each| each.body.len() <= MAX_BYTES && each.body.lines().count() <= 100));
    assert_eq!(requests.iter().map(|each| each.body.lines().count()).sum::<usize>(), 10_500);
}

#[tokio::test]
async fn a_push_waits_as_long_as_it_is_asked_to() {
    let listener = tokio::net::TcpListener::bind(free_address()).await.unwrap();
    let push = PushSink::new(
        Destination::new(&format!("http://{}/", listener.local_addr().unwrap()), None, false).unwrap(),
    );
    push.offer(&event(1, "warning", json!({})));
    let next = || async { tokio::time::timeout(PATIENCE, listener.accept()).await.unwrap().unwrap().0 };
    let mut first = next().await;
    first.readable().await.unwrap();
    let asked = Instant::now();
    let answer = b"HTTP/1.1 429 X\r\nRetry-After: 2\r\nConnection: close\r\nContent-Length: 0\r\n\r\n";
    tokio::io::AsyncWriteExt::write_all(&mut first, answer).await.unwrap();
    next().await;
    assert!(asked.elapsed() >= Duration::from_secs(2));
}

#[test]
fn doctor_tries_a_destination_or_an_address() {
    let sandbox = Sandbox::new();
    let sink = Server::healthy();
    let locked = Server::new(|_| Reply::Status(401, String::new()));
    let doctor = |place: &str| sandbox.squall(&["doctor", "--stream", place]);
    doctor(&url(&sink)).exits(0).says("takes pushes");
    assert!(sink.requests()[0].head.contains("x-litmus-lite-doctor: 1"));
    doctor(&url(&locked)).exits(1).says("it answered 401");
    doctor(&free_address()).exits(0).says("is free");
    doctor(&sink.address).exits(1).says("cannot listen");
}
