//! Follows a worker from its parent: keeps its latest report, reaps it, and tells how it ended.

use std::fmt;
use std::os::unix::process::ExitStatusExt;
use std::time::Instant;

use serde::de::DeserializeOwned;
use squall_os::{describe_exit, error_text};
use tokio::io::{AsyncBufReadExt, AsyncReadExt, BufReader};
use tokio::process::{Child, ChildStdout};
use tokio::sync::watch::{Receiver, Sender, channel};

use super::{LONGEST_LINE, Report};
use crate::linux::cgroup::OomCounter;

pub(super) struct Seen<R> {
    pub(super) reading: Option<(R, Instant)>,
    pub(super) in_place: bool,
    /// Set once the worker has been reaped.
    pub(super) end: Option<End>,
}

pub(super) enum End {
    /// With the worker's own error.
    Failed(String),
    OutOfMemory,
    /// Such as `was killed by signal 9`.
    Died(String),
}

impl fmt::Display for End {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Failed(error) => write!(f, "its worker failed: {error}"),
            Self::OutOfMemory => f.write_str("its worker was killed by the kernel's OOM killer"),
            Self::Died(how) => write!(f, "its worker {how}"),
        }
    }
}

/// The worker is killed when the receiver is dropped.
pub(super) fn follow<R: DeserializeOwned + Send + Sync + 'static>(
    mut child: Child,
    counter: OomCounter,
) -> Receiver<Seen<R>> {
    let (seen, receiver) = channel(Seen { reading: None, in_place: false, end: None });
    let mut oom_kills = counter.read();
    tokio::spawn(async move {
        let failure = tokio::select! {
            failure = listen(child.stdout.take(), &seen, &mut oom_kills) => failure,
            () = seen.closed() => Some("it is no longer wanted".to_owned()),
        };
        if failure.is_some() {
            // It may well have exited by itself.
            let _ = child.start_kill();
        }
        let was_oom = |before| counter.read().is_some_and(|now| now > before);
        let end = match (child.wait().await, failure) {
            (_, Some(error)) => End::Failed(error),
            (Ok(status), _) if status.signal() == Some(libc::SIGKILL) && oom_kills.is_some_and(was_oom) => {
                End::OutOfMemory
            }
            (Ok(status), _) => End::Died(describe_exit(status)),
            (Err(error), _) => End::Died(format!("is gone: {}", error_text(&error))),
        };
        seen.send_modify(|seen| seen.end = Some(end));
    });
    receiver
}

/// Reads reports until the pipe closes, or one of them is a failure.
async fn listen<R: DeserializeOwned>(
    stdout: Option<ChildStdout>,
    seen: &Sender<Seen<R>>,
    latest_oom_kills: &mut Option<u64>,
) -> Option<String> {
    let mut stdout = BufReader::new(stdout?);
    let mut line = Vec::new();
    loop {
        line.clear();
        let length = (&mut stdout).take(LONGEST_LINE).read_until(b'\n', &mut line).await.ok()?;
        if !line.ends_with(b"\n") && (length as u64) < LONGEST_LINE {
            return None;
        }
        match serde_json::from_slice(&line) {
            Ok(Report::Reading { reading, in_place, oom_kills }) => {
                *latest_oom_kills = oom_kills;
                seen.send_modify(|seen| {
                    seen.reading = Some((reading, Instant::now()));
                    seen.in_place |= in_place;
                });
            }
            Ok(Report::Failed(error)) => return Some(error),
            Err(error) => return Some(format!("its report cannot be read: {error}")),
        }
    }
}
