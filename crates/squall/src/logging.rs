//! Writes to stderr why Squall does things, if `SQUALL_LOG` asks for that.
//!
//! A thread does the writing, and lines are dropped if it falls behind, so a stalled stderr cannot hold up a rollback.

use std::io::{self, Write};
use std::sync::Arc;
use std::sync::mpsc::{SyncSender, sync_channel};
use std::time::Duration;

use tracing::level_filters::LevelFilter;
use tracing_subscriber::filter::{FilterExt, Targets};
use tracing_subscriber::prelude::*;

use crate::output;

const VARIABLE: &str = "SQUALL_LOG";
const BACKLOG: usize = 4096;
const FLUSH_LIMIT: Duration = Duration::from_secs(1);

enum Message {
    Line(Vec<u8>),
    /// Asks for an answer once every earlier line has been written.
    Flush(SyncSender<()>),
}

pub(crate) struct Log(SyncSender<Message>);

impl Log {
    /// Returns `None` if nothing is to be logged.
    pub(crate) fn start() -> Option<Arc<Self>> {
        let Some(wanted) = parse(&squall_os::os_variable(VARIABLE)?.to_string_lossy()) else {
            output::warning(&format!(
                "{VARIABLE} is ignored: write a level such as `debug`, or a list such as `squall_runner=debug`"
            ));
            return None;
        };
        // It has a descriptor of its own, so that a stuck write holds no lock that others need.
        let mut stderr = squall_os::duplicate(io::stderr()).ok()?;
        let (queue, messages) = sync_channel(BACKLOG);
        std::thread::spawn(move || {
            for message in messages {
                match message {
                    Message::Line(line) => _ = stderr.write_all(&line),
                    Message::Flush(done) => _ = done.send(()),
                }
            }
        });
        let log = Arc::new(Self(queue));
        // Libraries log URLs and headers, which may hold secrets, so only Squall's own crates are heard.
        let ours = Targets::new().with_target("squall", LevelFilter::TRACE);
        let lines = tracing_subscriber::fmt::layer().with_writer(log.clone());
        tracing_subscriber::registry().with(lines.with_filter(wanted.and(ours))).init();
        Some(log)
    }

    /// Waits a moment for the last lines to be written.
    pub(crate) fn finish(&self) {
        let (tell, done) = sync_channel(1);
        if self.0.try_send(Message::Flush(tell)).is_ok() {
            let _ = done.recv_timeout(FLUSH_LIMIT);
        }
    }
}

impl Write for &Log {
    fn write(&mut self, line: &[u8]) -> io::Result<usize> {
        let _ = self.0.try_send(Message::Line(line.to_vec()));
        Ok(line.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// A word that is neither a level nor one of Squall's crates is a mistake, which would otherwise log nothing.
fn parse(text: &str) -> Option<Targets> {
    let targets: Targets = text.replace(' ', "").replace('-', "_").parse().ok()?;
    targets.iter().all(|(target, _)| target.starts_with("squall")).then_some(targets)
}
