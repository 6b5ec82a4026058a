//! The limits that this process's cgroups put on it, in v1, v2 or a mix of the two. It only reads.

mod cpu;
mod memory;

use std::fs;
use std::path::{Path, PathBuf};

pub(crate) use cpu::Quota;
pub(crate) use memory::{Memory, OomCounter};
use procfs::process::Process;

/// The folders of our cgroup and of each ancestor that can be seen, ours first.
///
/// Empty if the controller is not mounted here.
fn lineage(controller: &str) -> Vec<PathBuf> {
    let find = || {
        let ourselves = Process::myself().ok()?;
        let (groups, mounts) = (ourselves.cgroups().ok()?.0, ourselves.mountinfo().ok()?);
        // A controller that v1 has is absent from v2.
        let v1 = groups.iter().find(|group| group.controllers.iter().any(|name| name == controller));
        let group = v1.or_else(|| groups.iter().find(|group| group.hierarchy == 0))?;
        let views = mounts.iter().filter(|mount| match v1 {
            Some(_) => mount.fs_type == "cgroup" && mount.super_options.contains_key(controller),
            None => mount.fs_type == "cgroup2",
        });
        // In a container, a mount's root is often the container's own cgroup.
        let lineages = views.filter_map(|mount| {
            let below = Path::new(&group.pathname).strip_prefix(&mount.root).ok()?;
            let folders: Vec<_> = below.ancestors().map(|part| mount.mount_point.join(part)).collect();
            folders.first()?.join("cgroup.procs").exists().then_some(folders)
        });
        lineages.max_by_key(Vec::len)
    };
    find().unwrap_or_default()
}

/// `None` also for `max` and `-1`, which mean no limit.
fn number_in(file: &Path) -> Option<u64> {
    fs::read_to_string(file).ok()?.trim().parse().ok()
}

/// A value from a file of `KEY VALUE` lines.
fn field_in(file: &Path, key: &str) -> Option<u64> {
    let text = fs::read_to_string(file).ok()?;
    text.lines().find_map(|line| line.strip_prefix(key)?.strip_prefix(' ')?.parse().ok())
}
