//! Follows a worker from its parent: keeps its latest report, reaps it, and tells how it ended.

use std::fmt;
use std::os::unix::process::ExitStatusExt;
use std::time::Instant;

use serde::de::DeserializeOwned;
use squall_core::{Error, failed};
use squall_os::json_lines::{self, ReceiveError};
use squall_os::{describe_exit, error_text};

use tokio::process::{Child, ChildStdout};
use tokio::sync::watch::{Receiver, Sender, channel};

use super::{LONGEST_LINE, Report};
use crate::linux::cgroup::OomCounter;

pub(super) struct WorkerState<R> {
    pub(super) reading: Option<(R, Instant)>,
    pub(super) in_place: bool,
    /// How the worker ended. It is set once the worker has been reaped.
    pub(super) end: Option<WorkerExit>,
}

pub(super) enum WorkerExit {
    /// The worker reported this error.
    Failed(Error),
    OutOfMemory,
    /// The worker exited in this way, such as `was killed by signal 9`.
    Died(String),
}

impl fmt::Display for WorkerExit {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Failed(error) => write!(f, "its worker failed: {error}"),
            Self::OutOfMemory => f.write_str("its worker was killed by the kernel's OOM killer"),
            Self::Died(how) => write!(f, "its worker {how}"),
        }
    }
}

/// Follows a worker's reports in a task. The worker is killed when the receiver is dropped.
pub(super) fn follow<R: DeserializeOwned + Send + Sync + 'static>(
    mut child: Child,
    counter: OomCounter,
) -> Receiver<WorkerState<R>> {
    let (state, receiver) = channel(WorkerState { reading: None, in_place: false, end: None });
    let mut oom_kills = counter.read();
    tokio::spawn(async move {
        let failure = tokio::select! {
            failure = listen(child.stdout.take(), &state, &mut oom_kills) => failure,
            () = state.closed() => Some(failed!("it is no longer wanted")),
        };
        if failure.is_some() {
            // It may well have exited by itself.
            let _ = child.start_kill();
        }
        let was_oom = |before| counter.read().is_some_and(|now| now > before);
        let end = match (child.wait().await, failure) {
            (_, Some(error)) => WorkerExit::Failed(error),
            (Ok(status), _) if status.signal() == Some(libc::SIGKILL) && oom_kills.is_some_and(was_oom) => {
                WorkerExit::OutOfMemory
            }
            (Ok(status), _) => WorkerExit::Died(describe_exit(status)),
            (Err(error), _) => WorkerExit::Died(format!("is gone: {}", error_text(&error))),
        };
        state.send_modify(|state| state.end = Some(end));
    });
    receiver
}

/// Reads reports until the pipe closes, or one of them is a failure.
async fn listen<R: DeserializeOwned>(
    stdout: Option<ChildStdout>,
    state: &Sender<WorkerState<R>>,
    latest_oom_kills: &mut Option<u64>,
) -> Option<Error> {
    let mut reports = json_lines::Reader::new(stdout?, LONGEST_LINE);
    loop {
        match reports.receive().await {
            Ok(Report::Reading { reading, in_place, oom_kills }) => {
                *latest_oom_kills = oom_kills;
                state.send_modify(|state| {
                    state.reading = Some((reading, Instant::now()));
                    state.in_place |= in_place;
                });
            }
            Ok(Report::Failed(error, cause)) => return Some(Error { cause, ..error }),
            Err(ReceiveError::Closed | ReceiveError::Io(_)) => return None,
            Err(error) => return Some(failed!("its report cannot be read: {error}")),
        }
    }
}
