//! The processes of macOS and Windows.

use std::ffi::OsString;
use std::io;

use sysinfo::{Pid, Process, ProcessRefreshKind, ProcessStatus, ProcessesToUpdate, System, UpdateKind};

use super::{PidScope, ProcessRow};
use crate::error::ProcessError;

/// A constant scope. Start times are dates on these systems, so they tell one boot from the next by themselves.
pub(crate) fn scope() -> io::Result<PidScope> {
    Ok(PidScope { boot_id: std::env::consts::OS.to_owned(), pid_namespace: 0 })
}

fn snapshot(at: ProcessesToUpdate, environment: UpdateKind) -> io::Result<System> {
    let mut system = System::new().map_err(|error| io::Error::other(error.to_string()))?;
    let wanted = ProcessRefreshKind::nothing().without_tasks().with_environ(environment);
    system.refresh_processes_specifics(at, true, wanted);
    Ok(system)
}

/// The process group and the session of a process, or zero for one that cannot be told.
#[cfg(unix)]
fn group_and_session(pid: i32) -> (i32, i32) {
    use rustix::process::{Pid, getpgid, getsid};
    let ask = |call: fn(Option<Pid>) -> rustix::io::Result<Pid>| {
        Some(call(Some(Pid::from_raw(pid.max(0))?)).ok()?.as_raw_pid())
    };
    (ask(getpgid).unwrap_or(0), ask(getsid).unwrap_or(0))
}

/// Windows has neither process groups nor sessions, so each process counts as the leader of a group.
#[cfg(windows)]
fn group_and_session(pid: i32) -> (i32, i32) {
    (pid, 0)
}

fn row(process: &Process) -> ProcessRow {
    let pid = process.pid().as_u32() as i32;
    let (group, session) = group_and_session(pid);
    ProcessRow {
        pid,
        parent: process.parent().map_or(0, |parent| parent.as_u32() as i32),
        group,
        session,
        start_time: process.start_time(),
        // On macOS, `Dead` only means a wait that cannot be interrupted.
        is_running: process.status() != ProcessStatus::Zombie,
        is_stopped: process.status() == ProcessStatus::Stop,
        cpu: std::time::Duration::from_millis(process.accumulated_cpu_time()),
    }
}

pub(crate) fn row_of(pid: i32) -> io::Result<Option<ProcessRow>> {
    let Ok(pid) = u32::try_from(pid).map(Pid::from_u32) else { return Ok(None) };
    Ok(snapshot(ProcessesToUpdate::Some(&[pid]), UpdateKind::Never)?.process(pid).map(row))
}

/// Always false, because these systems do not show that a process is exiting.
pub(crate) fn is_exiting(_pid: i32) -> bool {
    false
}

/// Every process that is running.
pub(crate) fn all() -> io::Result<impl Iterator<Item = (ProcessRow, Environment)>> {
    let system = snapshot(ProcessesToUpdate::All, UpdateKind::Always)?;
    // A listing that failed is empty, which must not pass for "they have all ended".
    system.process(Pid::from_u32(std::process::id())).ok_or(ProcessError::NoProcessList)?;
    let all = system.processes().values().map(|each| (row(each), Environment(each.environ().to_vec())));
    Ok(all.filter(|(row, _)| row.is_running).collect::<Vec<_>>().into_iter())
}

pub(crate) struct Environment(Vec<OsString>);

impl Environment {
    /// Whether the environment holds `wanted`, which is `NAME=VALUE`.
    pub(crate) fn has(&self, wanted: &str) -> bool {
        self.0.iter().any(|variable| variable == wanted)
    }
}
