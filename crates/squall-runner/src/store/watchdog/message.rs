//! What a runner writes to its watchdog's stdin: one line of JSON for each message.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use squall_core::fault::{Holder, Injection, Undo};
use squall_journal::{Lease, RunKey};
use squall_os::ProcessId;

/// The one line that the watchdog writes to its stdout, unless it has an error to report.
pub(super) const READY: &str = "ready";

#[derive(Serialize, Deserialize)]
pub(in crate::store) enum Message {
    /// Names the run and the runner to watch. It is always the first message.
    Watch {
        run: RunKey,
        runner: ProcessId,
    },
    /// A heartbeat, which shows that the runner is not frozen.
    Beat,
    /// A new lease, sent before its change is made.
    Taken(Box<LeaseCopy>),
    /// The injection for the lease with this key has finished.
    Injected(i64),
    Closed(i64),
    /// No lease is open, and the run's end is in the journal.
    Dismissed,
}

#[derive(Serialize, Deserialize)]
pub(in crate::store) struct LeaseCopy {
    key: i64,
    holder: Holder,
    undo: Undo,
    deadline: Option<Timestamp>,
    is_injected: bool,
}

impl Message {
    pub(in crate::store) fn taken(lease: &Lease) -> Self {
        let Lease { key, holder, undo, deadline, injection, .. } = lease.clone();
        let is_injected = injection == Injection::Finished;
        Self::Taken(Box::new(LeaseCopy { key, holder, undo, deadline, is_injected }))
    }
}

impl From<LeaseCopy> for Lease {
    fn from(LeaseCopy { key, holder, undo, deadline, is_injected }: LeaseCopy) -> Self {
        let injection = if is_injected { Injection::Finished } else { Injection::BrokenOff };
        Self { key, holder, undo, deadline, injection, error: None }
    }
}
