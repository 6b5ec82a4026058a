//! Who is in a container's cgroups, and how a worker gets in and out. No cgroup is made or changed.

use std::path::{Path, PathBuf};
use std::{fs, io};

use procfs::ProcessCGroup;
use procfs::process::Process;
use squall_core::{Error, failed};
use squall_os::{ProcessId, error_text};

use super::mounts::to_join;
use super::{field_in, folder_ancestry, folders_of, groups_of};
use crate::linux::container::Container;

fn unreadable(container: &Container) -> Error {
    container
        .loss()
        .map_or_else(|| failed!("cannot read the cgroups of {}", container.describe()), Error::failed)
}

/// Moves this process into the container's cgroup in every hierarchy.
pub(crate) fn join(container: &Container) -> Result<(), Error> {
    let theirs = to_join(container);
    let ours = groups_of(None);
    if theirs.is_empty() {
        return Err(unreadable(container));
    }
    let is_ours = |group: &ProcessCGroup| {
        ours.iter().any(|own| own.hierarchy == group.hierarchy && own.pathname == group.pathname)
    };
    for group in theirs.iter().filter(|group| !is_ours(group)) {
        let joined = match folders_of(group).first() {
            Some(folder) => admit(folder, std::process::id() as i32),
            None => Err(io::Error::other("it is not mounted here")),
        };
        joined.map_err(|error| {
            container.loss().map(Error::failed).unwrap_or_else(|| {
                failed!(
                    "cannot join the cgroup {} of {}: {}",
                    group.pathname,
                    container.describe(),
                    error_text(&error)
                )
                .with_help("run Squall as root, where the machine's /sys/fs/cgroup is writable")
            })
        })?;
    }
    Ok(())
}

/// Moves this process into the cgroups of PID 1, in every hierarchy that is mounted here.
pub(crate) fn join_first_process() -> io::Result<()> {
    let groups = Process::new(1).and_then(|first| first.cgroups()).map_err(io::Error::other)?;
    let mut folders = groups.0.iter().filter_map(|group| folders_of(group).into_iter().next());
    folders.try_for_each(|folder| admit(&folder, std::process::id() as i32))
}

fn admit(folder: &Path, pid: i32) -> io::Result<()> {
    fs::write(folder.join("cgroup.procs"), pid.to_string())
}

pub(crate) fn is_frozen(container: &Container) -> bool {
    let by_v1 = |folder: &PathBuf| {
        fs::read_to_string(folder.join("freezer.state")).is_ok_and(|state| state.trim() != "THAWED")
    };
    let by_v2 = |folder: &PathBuf| field_in(&folder.join("cgroup.events"), "frozen") == Some(1);
    let folders =
        groups_of(Some(container)).into_iter().filter_map(|group| folders_of(&group).into_iter().next());
    folders.into_iter().any(|folder| by_v1(&folder) || by_v2(&folder))
}

/// Moves a worker into Squall's own v1 freezer, since a process that v1 has frozen does not die even of SIGKILL.
pub(crate) fn thaw(worker: &ProcessId) -> io::Result<()> {
    match folder_ancestry(None, "freezer").first().filter(|folder| folder.join("tasks").exists()) {
        Some(ours) if worker.is_alive()? => admit(ours, worker.pid),
        _ => Ok(()),
    }
}

/// A container's processes. Its PID namespace cannot tell them, because it may be shared.
pub(crate) struct Members(Vec<(u32, PathBuf)>);

impl Members {
    pub(crate) fn of(container: &Container) -> Result<Self, Error> {
        // An init such as systemd moves itself into a cgroup below the container's.
        let top = |group: ProcessCGroup| {
            let own = Path::new(&group.pathname);
            let bears_id = |path: &&Path| container.is_named_by(path);
            (group.hierarchy, own.ancestors().filter(bears_id).last().unwrap_or(own).to_owned())
        };
        let tops: Vec<_> = groups_of(Some(container)).into_iter().map(top).collect();
        // The root cgroup holds the whole machine.
        let is_bounded = tops.iter().any(|(_, top)| top.file_name().is_some());
        is_bounded.then_some(Self(tops)).ok_or_else(|| unreadable(container))
    }

    pub(crate) fn include(&self, pid: i32) -> bool {
        let Ok(groups) = Process::new(pid).and_then(|process| process.cgroups()) else { return false };
        self.0.iter().all(|(hierarchy, top)| {
            groups
                .0
                .iter()
                .any(|group| group.hierarchy == *hierarchy && Path::new(&group.pathname).starts_with(top))
        })
    }
}
