//! The undo of every worker's fault: kill it, see it gone, and remove the file that it named.

use std::io;
use std::time::Duration;

use async_trait::async_trait;
use procfs::process::Process;
use serde::{Deserialize, Serialize};
use squall_core::Error;
use squall_core::fault::{Injection, UndoAction};
use squall_os::{ProcessId, Signal, wait_until};

use super::children;
use crate::io_error::cannot;
use crate::linux::cgroup;
use crate::linux::disk::marked::MarkedFile;

/// How long a killed worker may take to exit, since freeing much memory or disk takes the kernel a while.
const EXIT_WAIT: Duration = Duration::from_secs(20);
const THAW_AFTER: Duration = Duration::from_millis(250);
const REAP_WAIT: Duration = Duration::from_secs(1);

#[derive(Serialize, Deserialize)]
pub(crate) struct EndWorker {
    pub(super) worker: ProcessId,
    pub(super) file: Option<MarkedFile>,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub(super) has_children: bool,
}

#[async_trait]
impl UndoAction for EndWorker {
    const NAME: &'static str = "worker.end/1";

    async fn carry_out(&self, _: Injection) -> Result<(), Error> {
        let ended = self.end().await.map_err(cannot(format!("end worker {}", self.worker.pid)));
        let Some(file) = self.file.clone() else { return ended };
        let failed = cannot(format!("remove {}", file.path.display()));
        let removed = tokio::task::spawn_blocking(move || file.remove()).await;
        ended.and(removed.unwrap_or_else(|error| Err(error.into())).map_err(failed))
    }
}

impl EndWorker {
    async fn end(&self) -> io::Result<()> {
        let ended_children = if self.has_children { self.end_children().await } else { Ok(()) };
        self.worker.signal(Signal::KILL)?;
        let is_gone = || self.worker.is_alive().map(|alive| !alive);
        if !wait_until(THAW_AFTER, is_gone).await? {
            // Its container may be paused. If this fails, so does the wait.
            let _ = cgroup::thaw(&self.worker);
        }
        if !wait_until(EXIT_WAIT, is_gone).await? {
            return Err(io::Error::other(format!(
                "it is still there {}s after SIGKILL",
                EXIT_WAIT.as_secs()
            )));
        }
        // Were we to exit before our own task had reaped it, it would be left to an init that may not.
        wait_until(REAP_WAIT, || Ok(!self.is_our_child())).await.and(ended_children)
    }

    /// Ends the worker's children while it is still there to reap them, and stops it so that it starts no more.
    async fn end_children(&self) -> io::Result<()> {
        if !self.worker.signal(Signal::STOP)? {
            return Ok(());
        }
        let are_gone = || {
            // A paused container would keep them from dying. If this fails, so does the wait.
            let _ = cgroup::thaw(&self.worker);
            let starts_no_more = self.worker.is_stopped()? || !self.worker.is_alive()?;
            let children = children::of(&self.worker)?;
            for child in &children {
                child.signal(Signal::KILL)?;
                let _ = cgroup::thaw(child);
            }
            Ok::<_, io::Error>(children.is_empty() && starts_no_more)
        };
        if wait_until(EXIT_WAIT, are_gone).await? || children::of(&self.worker)?.is_empty() {
            return Ok(());
        }
        Err(io::Error::other(format!("its processes are still there {}s after SIGKILL", EXIT_WAIT.as_secs())))
    }

    fn is_our_child(&self) -> bool {
        let stat = Process::new(self.worker.pid).and_then(|process| process.stat());
        stat.is_ok_and(|stat| {
            stat.starttime == self.worker.start_time && stat.ppid as u32 == std::process::id()
        })
    }
}
