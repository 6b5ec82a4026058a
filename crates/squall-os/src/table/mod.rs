//! The machine's processes, as its kernel lists them.

#[cfg(not(target_os = "linux"))]
mod other;
#[cfg(target_os = "linux")]
pub(crate) mod proc;

#[cfg(not(target_os = "linux"))]
pub(crate) use other::{Environment, all, is_exiting, row_of, scope};
#[cfg(target_os = "linux")]
pub(crate) use proc::{Environment, all, is_exiting, row_of, scope};
use serde::{Deserialize, Serialize};

/// What the kernel's table says of one process.
pub(crate) struct ProcessRow {
    pub(crate) pid: i32,
    pub(crate) parent: i32,
    #[cfg_attr(windows, expect(dead_code, reason = "a job stands in for it"))]
    pub(crate) group: i32,
    pub(crate) session: i32,
    pub(crate) start_time: u64,
    pub(crate) is_running: bool,
    pub(crate) is_stopped: bool,
    /// The CPU time that it has used.
    pub(crate) cpu: std::time::Duration,
}

/// The boot and the PID namespace in which a PID has its meaning.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct PidScope {
    pub(crate) boot_id: String,
    pub(crate) pid_namespace: u64,
}
