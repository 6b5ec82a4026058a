//! The limits that cgroups put on this process or on a container, in v1, v2 or a mix of the two.

mod cpu;
mod membership;
mod memory;
mod mounts;
mod pids;

use std::fs;
use std::path::{Component, Path, PathBuf};

use procfs::ProcessCGroup;
use procfs::process::Process;

use super::container::Container;

pub(crate) use cpu::{Quota, cpu_set};
pub(crate) use membership::{Members, is_frozen, join, join_first_process, thaw};
pub(crate) use memory::{Memory, OomCounter};
pub(crate) use mounts::mount_missing;
pub(crate) use pids::PidsLimit;

/// The container's cgroup in each hierarchy, or this process's if there is no container. Empty if they cannot be read.
fn groups_of(container: Option<&Container>) -> Vec<ProcessCGroup> {
    let process = container.map_or_else(Process::myself, |container| Process::new(container.init.pid));
    let groups = process.and_then(|process| process.cgroups()).map(|groups| groups.0);
    // Checked afterwards, so that the PID cannot have changed hands in between.
    groups.ok().filter(|_| container.and_then(Container::loss).is_none()).unwrap_or_default()
}

/// The folders of the container's cgroup, or else ours, and of each ancestor that can be seen.
///
/// Empty if the controller is not mounted here.
fn folder_ancestry(container: Option<&Container>, controller: &str) -> Vec<PathBuf> {
    let groups = groups_of(container);
    // A controller that v1 has is absent from v2.
    let v1 = groups.iter().find(|group| group.controllers.iter().any(|name| name == controller));
    v1.or_else(|| groups.iter().find(|group| group.hierarchy == 0)).map(folders_of).unwrap_or_default()
}

/// The folders of a cgroup and of its visible ancestors, with its own first.
fn folders_of(group: &ProcessCGroup) -> Vec<PathBuf> {
    let Ok(mounts) = Process::myself().and_then(|ourselves| ourselves.mountinfo()) else { return Vec::new() };
    let views =
        mounts.iter().filter(|mount| match group.controllers.first().filter(|_| group.hierarchy != 0) {
            Some(controller) if mount.fs_type == "cgroup" => match controller.strip_prefix("name=") {
                Some(name) => mount.super_options.get("name").and_then(Option::as_deref) == Some(name),
                None => mount.super_options.contains_key(controller),
            },
            Some(_) => false,
            None => mount.fs_type == "cgroup2",
        });
    // In a container, a mount's root is often the container's own cgroup.
    let ancestries = views.filter_map(|mount| {
        let below = Path::new(&group.pathname).strip_prefix(&mount.root).ok()?;
        let is_visible = !below.components().any(|part| part == Component::ParentDir);
        let folders: Vec<_> = below.ancestors().map(|part| mount.mount_point.join(part)).collect();
        (is_visible && folders.first()?.join("cgroup.procs").exists()).then_some(folders)
    });
    ancestries.max_by_key(Vec::len).unwrap_or_default()
}

/// The number in a file. `None` if the file cannot be read or holds `max` or `-1`, which mean no limit.
fn number_in(file: &Path) -> Option<u64> {
    fs::read_to_string(file).ok()?.trim().parse().ok()
}

/// A value from a file of `KEY VALUE` lines.
fn field_in(file: &Path, key: &str) -> Option<u64> {
    let text = fs::read_to_string(file).ok()?;
    text.lines().find_map(|line| line.strip_prefix(key)?.strip_prefix(' ')?.parse().ok())
}
