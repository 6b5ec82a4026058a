//! The daemon's log: JSON lines on stdout. A thread writes them, and lines are dropped if it falls behind.

use std::io::Write;
use std::time::Duration;

use jiff::Timestamp;
use prometheus_client::metrics::counter::Counter;
use serde_json::{Value, json};
use squall_runner::{Failure, Level, Notice, Result};
use tokio::sync::{mpsc, oneshot};

const BACKLOG: usize = 4096;
const FLUSH_LIMIT: Duration = Duration::from_secs(2);

enum Message {
    Line(String),
    Flush(oneshot::Sender<()>),
}

#[derive(Clone)]
pub(crate) struct Log {
    queue: mpsc::Sender<Message>,
    pub(crate) dropped: Counter,
}

impl Log {
    pub(crate) fn start() -> Result<Self> {
        // The log has its own descriptor, so that a stuck write holds no lock that others need.
        let stdout = squall_os::duplicate(std::io::stdout());
        let mut stdout = stdout.map_err(|error| Failure::io("write", "stdout".as_ref(), &error))?;
        let (queue, mut messages) = mpsc::channel(BACKLOG);
        let log = Self { queue, dropped: Counter::default() };
        let dropped = log.dropped.clone();
        std::thread::spawn(move || {
            while let Some(message) = messages.blocking_recv() {
                match message {
                    Message::Line(line) => _ = stdout.write_all(line.as_bytes()).map_err(|_| dropped.inc()),
                    Message::Flush(done) => _ = done.send(()),
                }
            }
        });
        Ok(log)
    }

    pub(crate) fn notice(&self, notice: &Notice<'_>) {
        let level = match notice.level() {
            Level::Info => "info",
            Level::Warning => "warning",
            Level::Error => "error",
        };
        self.write(level, "notice", json!({ "message": notice.to_string() }));
    }

    pub(crate) fn info(&self, event: &str, fields: Value) {
        self.write("info", event, fields);
    }

    pub(crate) fn warn(&self, event: &str, fields: Value) {
        self.write("warning", event, fields);
    }

    pub(crate) fn error(&self, event: &str, fields: Value) {
        self.write("error", event, fields);
    }

    fn write(&self, level: &str, event: &str, fields: Value) {
        let line = merged(json!({ "time": Timestamp::now(), "level": level, "event": event }), fields);
        if self.queue.try_send(Message::Line(format!("{line}\n"))).is_err() {
            self.dropped.inc();
        }
    }

    pub(crate) async fn flush(&self) {
        let (tell, done) = oneshot::channel();
        let flushed = async {
            let _ = self.queue.send(Message::Flush(tell)).await;
            done.await
        };
        let _ = tokio::time::timeout(FLUSH_LIMIT, flushed).await;
    }
}

/// Merges two JSON objects. The fields of the second win.
pub(crate) fn merged(mut first: Value, second: Value) -> Value {
    if let (Value::Object(first), Value::Object(second)) = (&mut first, second) {
        first.extend(second);
    }
    first
}
