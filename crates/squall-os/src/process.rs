//! One process, identified so that a reused PID or a reboot cannot be mistaken for it.

use std::io;
use std::sync::OnceLock;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::error::ProcessError;
use crate::platform::{Handle, Signal};
use crate::table::{self, PidScope, ProcessRow};

/// The identity of one process: its PID, its start time, and the boot and namespace in which they apply.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct ProcessId {
    pub pid: i32,
    /// When the process started: on Linux in clock ticks since boot, and elsewhere in seconds since 1970.
    pub start_time: u64,
    #[serde(flatten)]
    scope: PidScope,
}

fn our_scope() -> io::Result<&'static PidScope> {
    static OURS: OnceLock<PidScope> = OnceLock::new();
    match OURS.get() {
        Some(scope) => Ok(scope),
        None => table::scope().map(|scope| OURS.get_or_init(|| scope)),
    }
}

impl ProcessId {
    /// Identifies the process that has this PID now, or returns `None` if there is none.
    pub fn of(pid: i32) -> io::Result<Option<Self>> {
        table::row_of(pid)?.as_ref().map(Self::from_row).transpose()
    }

    pub fn own() -> io::Result<Self> {
        Self::of(std::process::id() as i32)?.ok_or(io::ErrorKind::NotFound.into())
    }

    pub(crate) fn from_row(row: &ProcessRow) -> io::Result<Self> {
        Ok(Self { pid: row.pid, start_time: row.start_time, scope: our_scope()?.clone() })
    }

    /// Whether the process was started since the last boot. It is an error to ask from another PID namespace.
    pub(crate) fn is_of_this_boot(&self) -> io::Result<bool> {
        let ours = our_scope()?;
        if self.scope.boot_id == ours.boot_id && self.scope.pid_namespace != ours.pid_namespace {
            return Err(ProcessError::OtherPidNamespace.into());
        }
        Ok(self.scope.boot_id == ours.boot_id)
    }

    /// The process's state, or `None` if it has exited or its PID now belongs to another.
    fn row(&self) -> io::Result<Option<ProcessRow>> {
        if !self.is_of_this_boot()? {
            return Ok(None);
        }
        Ok(table::row_of(self.pid)?.filter(|row| row.start_time == self.start_time && row.is_running))
    }

    pub fn is_alive(&self) -> io::Result<bool> {
        Ok(self.row()?.is_some())
    }

    /// Whether the process is known to have been killed or to have exited. It may still hold its files and locks.
    ///
    /// A killed process lasts until each of its threads is back from the kernel, which a busy disk can delay.
    pub fn is_doomed(&self) -> bool {
        self.is_of_this_boot().unwrap_or(false)
            && (table::is_exiting(self.pid) || self.is_alive().is_ok_and(|is_alive| !is_alive))
    }

    /// Blocks the thread for as long as the process is seen to live.
    pub fn wait_for_exit(&self) {
        let handle = Handle::open(self.pid);
        while self.is_alive().unwrap_or(false) {
            // Where an exit cannot be waited for, all that is left is to keep asking.
            let woke = handle.as_ref().is_some_and(Handle::wait);
            std::thread::sleep(Duration::from_millis(if woke { 1 } else { 25 }));
        }
    }

    pub fn is_stopped(&self) -> io::Result<bool> {
        Ok(self.row()?.is_some_and(|row| row.is_stopped))
    }

    /// Signals this very process, and says whether it was still there.
    pub fn signal(&self, signal: Signal) -> io::Result<bool> {
        match Handle::open(self.pid) {
            Some(handle) if self.is_alive()? => handle.signal(signal),
            _ => Ok(false),
        }
    }
}

/// The process that ran a command, and its ancestors. What the command leaves running must still spare them.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Callers(pub(crate) Vec<ProcessId>);

impl Callers {
    pub fn of_this_process() -> io::Result<Self> {
        let mut callers = Vec::new();
        let mut pid = std::process::id() as i32;
        while let Some(row) = table::row_of(pid)?
            // On Windows an exited parent's PID may come round again, as that of its own descendant.
            && callers.iter().all(|caller: &ProcessId| caller.pid != pid)
        {
            callers.push(ProcessId::from_row(&row)?);
            pid = row.parent;
        }
        Ok(Self(callers))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_reused_pid_or_an_earlier_boot_is_another_process() {
        let own = ProcessId::own().unwrap();
        assert!(own.is_alive().unwrap());
        let earlier = ProcessId { start_time: own.start_time - 1, ..own.clone() };
        let before_boot =
            ProcessId { scope: PidScope { boot_id: "other".into(), ..own.scope.clone() }, ..own };
        for other in [earlier, before_boot] {
            assert!(!other.is_alive().unwrap());
            assert!(!other.signal(Signal::CONT).unwrap());
        }
    }

    #[test]
    fn a_process_of_another_pid_namespace_cannot_be_judged() {
        let mut process = ProcessId::own().unwrap();
        process.scope.pid_namespace += 1;
        assert_eq!(process.is_alive().unwrap_err().downcast().ok(), Some(ProcessError::OtherPidNamespace));
    }
}
