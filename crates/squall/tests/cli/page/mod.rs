//! The server: its read API, ingest, guards, and the web page.

mod api;
mod browser;
mod charts;
mod history;
mod live;
mod nginx;
pub(crate) mod picture;
mod states;
mod watching;
mod whole_report;

use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpStream;
use std::time::Duration;

use serde_json::{Value, json};

use crate::support::{Finished, Sandbox, Server, Started, free_address, proxied, wait_until};

const HOSTILE: &str = "<img src=x onerror=document.title='taken'><script>1</script>";

struct Answer {
    status: u16,
    head: String,
    body: BufReader<TcpStream>,
}

/// Sends a request over HTTP/1.0, so that the answer's body ends with the connection.
fn request(address: &str, line: &str, headers: &str, body: &[u8]) -> Answer {
    let mut stream = TcpStream::connect(address).unwrap();
    stream.set_read_timeout(Some(Duration::from_secs(90))).unwrap();
    let host = if headers.contains("Host:") { String::new() } else { format!("Host: {address}\r\n") };
    let head = format!("{line} HTTP/1.0\r\n{host}{headers}Content-Length: {}\r\n\r\n", body.len());
    // A server may refuse a body before it has all of it.
    let _ = stream.write_all(&[head.as_bytes(), body].concat());
    let mut body = BufReader::new(stream);
    let mut head = String::new();
    while !head.ends_with("\r\n\r\n") {
        assert!(body.read_line(&mut head).unwrap() > 0, "no answer to {line}");
    }
    Answer { status: head[9..12].parse().unwrap(), head: head.to_lowercase(), body }
}

fn get(address: &str, path: &str) -> Answer {
    request(address, &format!("GET {path}"), "", b"")
}

fn post(address: &str, body: &str) -> Answer {
    request(address, "POST /v1/ingest", "", body.as_bytes())
}

impl Answer {
    fn text(mut self) -> String {
        let mut text = String::new();
        self.body.read_to_string(&mut text).unwrap();
        text
    }

    fn json(self) -> Value {
        serde_json::from_str(&self.text()).unwrap()
    }

    /// The envelopes of an SSE stream, as they come.
    fn events(self) -> impl Iterator<Item = Value> {
        assert_eq!(self.status, 200);
        self.body
            .lines()
            .filter_map(|line| Some(serde_json::from_str(line.unwrap().strip_prefix("data: ")?).unwrap()))
    }
}

fn start_server(sandbox: &Sandbox, args: &[&str]) -> Started {
    let mut server = sandbox.start(args);
    server.wait_for_notice("serving on");
    server
}

fn serve(sandbox: &Sandbox, flags: &[&str]) -> (Started, String) {
    let address = free_address();
    (start_server(sandbox, &[&["serve", "--listen", &address], flags].concat()), address)
}

fn line(run: &str, seq: u64, kind: &str, data: Value) -> String {
    let event = json!({
        "schema": "litmus-lite.io/stream/v1", "runId": run, "seq": seq, "ts": "2026-01-01T00:00:00Z",
        "offsetS": seq - 1, "labels": { "env": run }, "type": kind, "data": data,
    });
    format!("{event}\n")
}

fn started(run: &str) -> String {
    line(run, 1, "run.started", json!({ "name": HOSTILE, "faults": [], "hypotheses": [] }))
}

fn brief(server: &Server) -> String {
    proxied(&server.address, "http.latency", "delay: 20ms", "hypotheses: [error_rate < 50%]")
}

/// Makes a run, and makes it again if a stall of a busy machine left it inconclusive.
fn run_unstalled(sandbox: &Sandbox, yaml: &str, flags: &[&str]) -> Finished {
    let has_stalled =
        |run: &Finished| run.code == Some(4) && sandbox.report().to_string().contains("stood still");
    let mut attempts = std::iter::repeat_with(|| sandbox.run(yaml, flags)).take(3);
    attempts.find(|run| !has_stalled(run)).expect("the run stalled three times")
}

fn wait_for_page(address: &str, path: &str, text: &str) -> String {
    let mut page = String::new();
    wait_until(&format!("{path} shows {text}"), || {
        page = get(address, path).text();
        page.contains(text)
    });
    page
}
