//! The limits on the number of processes. The kernel counts each thread as one.

use procfs::process::{LimitValue, Process, all_processes};
use procfs::sys::kernel::{pid_max, threads_max};
use procfs::{Current, LoadAverage};
use squall_core::{Error, failed};

use super::cgroup::PidsLimit;
use super::container::Container;
use crate::params::amount::Level;

pub(crate) struct ProcessLimit {
    /// How many more processes the limit allows.
    pub(crate) room: u64,
    /// The limit in words, such as `the cgroup's limit of 100`.
    pub(crate) name: String,
}

impl ProcessLimit {
    /// The limit that has the least room, among those of the container's cgroup or ours and of its ancestors.
    pub(crate) fn of_cgroup(container: Option<&Container>) -> Option<Self> {
        let level =
            PidsLimit::over(container).filter_map(|limit| limit.level()).min_by_key(|level| level.free())?;
        Some(Self { room: level.free(), name: format!("the cgroup's limit of {}", level.total) })
    }

    /// The room that a user has under an `RLIMIT_NPROC` of `most`. The kernel does not hold root to that limit.
    pub(crate) fn of_user(uid: u32, most: u64) -> Option<Self> {
        if uid == 0 {
            return None;
        }
        let statuses = all_processes().ok()?.filter_map(|process| process.ok()?.status().ok());
        let used = statuses.filter(|status| status.ruid == uid).map(|status| status.threads).sum();
        Some(Self { room: Level { used, total: most }.free(), name: format!("the user's limit of {most}") })
    }
}

/// The `RLIMIT_NPROC` of the container's first process, or else ours. `None` if there is no such limit.
pub(crate) fn per_user(container: Option<&Container>) -> Option<u64> {
    let process = container.map_or_else(Process::myself, |container| Process::new(container.init.pid));
    soft_limit_of(&process.ok()?)
}

/// The process's `RLIMIT_NPROC`. `None` if there is no such limit.
pub(super) fn soft_limit_of(process: &Process) -> Option<u64> {
    match process.limits().ok()?.max_processes.soft_limit {
        LimitValue::Value(most) => Some(most),
        LimitValue::Unlimited => None,
    }
}

/// How many more processes the whole machine can hold.
pub(crate) fn room_on_machine() -> Result<u64, Error> {
    let unreadable = |error| failed!("cannot read the machine's limits on processes: {error}");
    let total =
        u64::from(pid_max().map_err(unreadable)?.unsigned_abs().min(threads_max().map_err(unreadable)?));
    Ok(Level { used: LoadAverage::current().map_err(unreadable)?.max.into(), total }.free())
}
