//! Processes as a container sees them.

use procfs::process::Process;
use squall_core::Error;
use squall_os::ProcessInfo;

use crate::linux::cgroup::Members;
use crate::linux::container::Container;

/// Keeps only the container's processes, each with the PID that it has in the container.
pub(crate) fn only(container: &Container, all: Vec<ProcessInfo>) -> Result<Vec<ProcessInfo>, Error> {
    let depth = pids_of(container.init.pid).map_or(0, |pids| pids.len().saturating_sub(1));
    let members = Members::of(container)?;
    let as_seen =
        |process: ProcessInfo| Some(ProcessInfo { pid: *pids_of(process.id.pid)?.get(depth)?, ..process });
    Ok(all.into_iter().filter(|process| members.include(process.id.pid)).filter_map(as_seen).collect())
}

/// A process's PID in each PID namespace that it is in, starting with Squall's.
fn pids_of(pid: i32) -> Option<Vec<i32>> {
    Process::new(pid).ok()?.status().ok()?.nspid
}
