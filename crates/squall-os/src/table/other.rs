//! The processes of macOS and Windows.

use std::ffi::OsString;
use std::io;

use sysinfo::{Pid, Process, ProcessRefreshKind, ProcessStatus, ProcessesToUpdate, System, UpdateKind};

use super::{Row, View};
use crate::error::ProcessError;
use crate::platform::group_and_session;

/// Start times are dates here, so they tell one boot from the next by themselves.
pub(crate) fn view() -> io::Result<View> {
    Ok(View { boot_id: std::env::consts::OS.to_owned(), pid_namespace: 0 })
}

fn look(at: ProcessesToUpdate, environment: UpdateKind) -> io::Result<System> {
    let mut system = System::new().map_err(|error| io::Error::other(error.to_string()))?;
    let wanted = ProcessRefreshKind::nothing().without_tasks().with_environ(environment);
    system.refresh_processes_specifics(at, true, wanted);
    Ok(system)
}

fn row(process: &Process) -> Row {
    let pid = process.pid().as_u32() as i32;
    let (group, session) = group_and_session(pid);
    Row {
        pid,
        parent: process.parent().map_or(0, |parent| parent.as_u32() as i32),
        group,
        session,
        start_time: process.start_time(),
        // On macOS, `Dead` only means a wait that cannot be interrupted.
        is_running: process.status() != ProcessStatus::Zombie,
        is_stopped: process.status() == ProcessStatus::Stop,
    }
}

pub(crate) fn row_of(pid: i32) -> io::Result<Option<Row>> {
    let Ok(pid) = u32::try_from(pid).map(Pid::from_u32) else { return Ok(None) };
    Ok(look(ProcessesToUpdate::Some(&[pid]), UpdateKind::Never)?.process(pid).map(row))
}

/// These systems do not show it.
pub(crate) fn is_exiting(_pid: i32) -> bool {
    false
}

/// Every process that is running.
pub(crate) fn all() -> io::Result<impl Iterator<Item = (Row, Environment)>> {
    let system = look(ProcessesToUpdate::All, UpdateKind::Always)?;
    // A listing that failed is empty, which must not pass for "they have all ended".
    system.process(Pid::from_u32(std::process::id())).ok_or(ProcessError::NoProcessList)?;
    let all = system.processes().values().map(|each| (row(each), Environment(each.environ().to_vec())));
    Ok(all.filter(|(row, _)| row.is_running).collect::<Vec<_>>().into_iter())
}

pub(crate) struct Environment(Vec<OsString>);

impl Environment {
    /// `wanted` is `NAME=VALUE`.
    pub(crate) fn has(&self, wanted: &str) -> bool {
        self.0.iter().any(|variable| variable == wanted)
    }
}
