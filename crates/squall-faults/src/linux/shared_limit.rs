//! Finds the limits on processes that a hog shares with somebody else. Reaching any other limit harms nobody but Squall.

use procfs::process::Process;
use serde::{Deserialize, Serialize};
use squall_core::Error;
use squall_core::words::quote;
use squall_os::{Callers, ProcessInfo, list_processes};

use super::cgroup::{Members, PidsLimit};
use super::container::Container;
use super::process_limit::{ProcessLimit, soft_limit_of};
use crate::io_error::cannot;

#[derive(Serialize, Deserialize)]
pub(crate) struct SharedLimit {
    limit: Limit,
    /// Somebody who is bound by it, in words.
    pub(crate) neighbour: String,
}

#[derive(Serialize, Deserialize)]
enum Limit {
    Cgroup(PidsLimit),
    /// `most` is the neighbour's own `RLIMIT_NPROC`, which need not be the hog's.
    User {
        uid: u32,
        most: u64,
    },
}

impl SharedLimit {
    /// The shared limits of a hog that runs as `uid`, in the container or else beside Squall.
    pub(crate) fn find(
        container: Option<&Container>,
        uid: u32,
        callers: &Callers,
    ) -> Result<Vec<Self>, Error> {
        let members = container.map(Members::of).transpose()?;
        let mut others = list_processes(callers).map_err(cannot("list the processes"))?;
        others.retain(|process| match container.zip(members.as_ref()) {
            // In a pod, the container's first process is our PID 1.
            Some((container, members)) => {
                process.id.pid == container.init.pid
                    || (process.spared.is_none() && members.include(process.id.pid))
            }
            None => process.spared.is_none() && !belongs_to_login(process) && !is_bystander(process),
        });
        let shared = |limit, process: &ProcessInfo| Self { limit, neighbour: quote(&process.name) };
        let of_cgroups = PidsLimit::over(container).filter_map(|limit| {
            let inside = limit.processes();
            let process = others.iter().find(|process| inside.contains(&process.id.pid))?;
            Some(shared(Limit::Cgroup(limit), process))
        });
        let of_user = others.iter().filter_map(|other| {
            let process = Process::new(other.id.pid).ok()?;
            // The kernel does not hold root to this limit.
            process.status().ok().filter(|status| status.ruid == uid && uid != 0)?;
            Some((soft_limit_of(&process)?, other))
        });
        let of_user = of_user
            .min_by_key(|(most, _)| *most)
            .map(|(most, process)| shared(Limit::User { uid, most }, process));
        Ok(of_cgroups.chain(of_user).collect())
    }

    /// Whether the neighbour is now unable to start a process.
    pub(crate) fn is_reached(&self) -> bool {
        match &self.limit {
            Limit::Cgroup(limit) => limit.level().is_some_and(|level| level.free() == 0),
            Limit::User { uid, most } => {
                ProcessLimit::of_user(*uid, *most).is_some_and(|limit| limit.room == 0)
            }
        }
    }
}

/// Whether systemd runs the process for any login, such as the one through which Squall came: the user's own systemd, and
/// the session's bus and the like. The user's services are in other slices.
fn belongs_to_login(process: &ProcessInfo) -> bool {
    let groups = Process::new(process.id.pid).and_then(|process| process.cgroups());
    groups.into_iter().flat_map(|groups| groups.0).any(|group| {
        let mut below_manager =
            group.pathname.split('/').skip_while(|name| !name.starts_with("user@")).skip(1);
        matches!(below_manager.next(), Some("init.scope" | "session.slice"))
    })
}

/// Whether the process is in Squall's own pipeline, or is someone's shell or the like, and not a service that Squall started.
fn is_bystander(process: &ProcessInfo) -> bool {
    let stat_of = |pid| Process::new(pid).and_then(|process| process.stat()).ok();
    let (pid, own) = (process.id.pid, std::process::id() as i32);
    // In a script, a server in the background has the same process group, but does not read from a pipe.
    let reads_a_pipe = std::fs::read_link(format!("/proc/{pid}/fd/0"))
        .is_ok_and(|file| file.to_string_lossy().starts_with("pipe:"));
    let is_in_pipeline =
        reads_a_pipe && stat_of(pid).zip(stat_of(own)).is_some_and(|(its, ours)| its.pgrp == ours.pgrp);
    let groups =
        Process::new(pid).and_then(|process| process.cgroups()).into_iter().flat_map(|groups| groups.0);
    let is_in_session = groups.into_iter().any(|group| {
        group.pathname.split('/').any(|name| name.starts_with("session-") && name.ends_with(".scope"))
    });
    let is_ours =
        || std::iter::successors(Some(pid), |pid| Some(stat_of(*pid)?.ppid)).any(|ancestor| ancestor == own);
    is_in_pipeline || (is_in_session && !is_ours())
}
