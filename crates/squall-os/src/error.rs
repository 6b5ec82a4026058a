//! The failures that this crate finds itself, as opposed to those that the kernel reports.

use std::io;

/// Why a process cannot be started, found or ended. It travels inside an [`io::Error`], whose `downcast` gives it back.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum ProcessError {
    #[error("commands need `sh` on PATH, which comes with Git for Windows")]
    NoShell,
    #[error("it was recorded in another PID namespace, and cannot be reached from this one")]
    OtherPidNamespace,
    #[error("/proc belongs to another PID namespace")]
    ForeignProcfs,
    #[error("the processes cannot be listed")]
    NoProcessList,
    #[error("a process is still there 5s after SIGKILL")]
    SurvivedKill,
}

impl From<ProcessError> for io::Error {
    fn from(error: ProcessError) -> Self {
        Self::other(error)
    }
}
