//! Follows k6's JSON output through a named pipe, so that none of it piles up.
//!
//! Each request is a run of lines: its duration, then its other timings, then whether it failed.

use std::ffi::OsString;
use std::io;
use std::path::Path;
use std::time::Duration;

use jiff::Timestamp;
use serde::Deserialize;
use squall_core::secrets::Redactor;
use squall_core::words::{count, printable};
use squall_core::{Error, failed};
use squall_os::{FifoGuard, PipeReader};
use tokio::io::{AsyncBufReadExt, AsyncReadExt, BufReader};
use tokio::time::{Instant, sleep};

use crate::load::{Entry, Feed, Finished};

pub(super) const THRESHOLDS_CROSSED: i32 = 99;
pub(super) const INTERRUPTED: i32 = 105;

const DURATION: &str = "http_req_duration";
/// k6's metric for the wait for a connection, which `http_req_duration` leaves out.
const BLOCKED: &str = "http_req_blocked";
const FAILED: &str = "http_req_failed";
/// k6's error codes for a request timeout and a connection timeout.
const TIMEOUT_CODES: [&str; 2] = ["1050", "1211"];
const LONGEST_LINE: u64 = 1 << 20;
const LONGEST_REASON: usize = 120;
const LONGEST_MILLISECONDS: f64 = 1e9;
/// How long the pipe is read after k6 has ended. A process that k6 left behind could hold it open for ever.
const DRAIN_LIMIT: Duration = Duration::from_secs(5);

/// The arguments for k6. The empty `--address` turns off its API, whose fixed port would clash between two runs.
pub(super) fn flags(fifo: &Path) -> Vec<OsString> {
    let mut out = OsString::from("json=");
    out.push(fifo);
    let fixed = ["run", "--no-usage-report", "--address=", "--quiet", "--no-color", "--out"];
    fixed.into_iter().map(OsString::from).chain([out]).collect()
}

pub(super) struct Stream {
    reader: PipeReader,
    guard: FifoGuard,
}

impl Stream {
    pub(super) fn open(fifo: &Path) -> io::Result<Self> {
        squall_os::make_fifo(fifo).map(|(reader, guard)| Self { reader, guard })
    }

    /// Reports requests until the future `life` completes, and then those that are still in the pipe.
    pub(super) async fn follow<T>(
        self,
        life: impl Future<Output = T>,
        started: Instant,
        feed: &Feed,
        redactor: &Redactor,
    ) -> (T, Result<(), Error>) {
        let requests = Requests { started, redactor, open: None };
        let mut life = std::pin::pin!(life);
        let mut reading = std::pin::pin!(read(self.reader, requests, feed));
        let ending = tokio::select! {
            ending = &mut life => ending,
            told = &mut reading => return (life.await, told),
        };
        drop(self.guard);
        let told = tokio::select! {
            told = reading => told,
            () = feed.abandon.cancelled() => Ok(()),
            () = sleep(DRAIN_LIMIT) => Err(Error::failed("exited, but its JSON output did not end")),
        };
        (ending, told)
    }
}

async fn read(reader: PipeReader, mut requests: Requests<'_>, feed: &Feed) -> Result<(), Error> {
    let mut reader = BufReader::with_capacity(64 << 10, reader);
    let mut line = Vec::new();
    let mut unreadable = 0;
    while let Ok(1..) = (&mut reader).take(LONGEST_LINE).read_until(b'\n', &mut line).await {
        match requests.take(&String::from_utf8_lossy(&line)) {
            Ok(Some(request)) => feed.report(Entry::Request(request)).await,
            Ok(None) => {}
            Err(Unreadable) => unreadable += 1,
        }
        line.clear();
    }
    if let Some(request) = requests.close(None) {
        feed.report(Entry::Request(request)).await;
    }
    match unreadable {
        0 => Ok(()),
        lines => Err(failed!("wrote {} that cannot be read as its JSON output", count(lines, "line"))),
    }
}

#[derive(Deserialize)]
struct Line {
    metric: String,
    data: Point,
}

#[derive(Deserialize)]
struct Point {
    /// When the request ended.
    time: Timestamp,
    value: f64,
    tags: Option<Tags>,
}

#[derive(Default, Deserialize)]
struct Tags {
    status: Option<String>,
    error: Option<String>,
    error_code: Option<String>,
}

struct Unreadable;

struct Requests<'a> {
    started: Instant,
    redactor: &'a Redactor,
    /// The request whose lines are being read, with its milliseconds so far.
    open: Option<Point>,
}

impl Requests<'_> {
    /// Gives the request that this line completes, if any.
    fn take(&mut self, line: &str) -> Result<Option<Finished>, Unreadable> {
        let line = line.trim();
        let is_object = line.starts_with('{') && line.ends_with('}');
        if !is_object && !line.is_empty() {
            return Err(Unreadable);
        }
        // Most lines are of other metrics, and not worth parsing.
        if ![DURATION, BLOCKED, FAILED].iter().any(|name| line.contains(name)) || !line.contains("\"Point\"")
        {
            return Ok(None);
        }
        let Line { metric, data } = serde_json::from_str(line).map_err(|_| Unreadable)?;
        match metric.as_str() {
            DURATION | BLOCKED if data.value > LONGEST_MILLISECONDS => Err(Unreadable),
            DURATION => {
                // A script can turn `http_req_failed` off.
                let previous = self.close(None);
                self.open = Some(data);
                Ok(previous)
            }
            BLOCKED => {
                self.open.iter_mut().for_each(|open| open.value += data.value);
                Ok(None)
            }
            FAILED => Ok(self.close(Some(data.value != 0.0))),
            _ => Ok(None),
        }
    }

    fn close(&mut self, has_failed: Option<bool>) -> Option<Finished> {
        let Point { time, value, tags } = self.open.take()?;
        let Tags { status, error, error_code } = tags.unwrap_or_default();
        let latency = Duration::try_from_secs_f64(value / 1e3).unwrap_or_default();
        let age = Duration::try_from(Timestamp::now().duration_since(time)).unwrap_or_default();
        let has_failed = has_failed.unwrap_or(error.is_some() || error_code.is_some());
        let failure = has_failed.then(|| {
            let reason = error.or(status.map(|status| format!("status {status}")));
            let reason = self.redactor.redact(reason.as_deref().unwrap_or("k6 counted it as failed"));
            printable(&reason).chars().take(LONGEST_REASON).collect::<String>().into()
        });
        Some(Finished {
            due: Instant::now().checked_sub(age + latency).unwrap_or(self.started).max(self.started),
            latency,
            failure,
            timed_out: has_failed && error_code.is_some_and(|code| TIMEOUT_CODES.contains(&code.as_str())),
            status: None,
            is_late: false,
        })
    }
}
