//! The memory that this process or a container draws on: that of its tightest cgroup, or else the machine's.

use std::path::{Path, PathBuf};

use procfs::{Current, Meminfo};
use squall_core::units::Size;
use squall_core::{Error, failed};

use super::{field_in, folder_ancestry, number_in};
use crate::linux::container::Container;
use crate::params::amount::Level;

/// From this percentage on, memory counts as exhausted.
const FULL: f64 = 95.0;

pub(crate) struct Memory {
    total: u64,
    cgroup: Option<PathBuf>,
}

impl Memory {
    pub(crate) fn find(container: Option<&Container>) -> Result<Self, Error> {
        let machine = Self { total: machine()?.total, cgroup: None };
        // Of equal limits the outermost counts, since more processes share it.
        let outermost_first = folder_ancestry(container, "memory").into_iter().rev();
        let limits = outermost_first
            .filter_map(|folder| Some(Self { total: limit_of(&folder)?, cgroup: Some(folder) }));
        Ok(limits.fold(machine, |tightest, next| if next.total < tightest.total { next } else { tightest }))
    }

    /// The memory's name in messages, such as `the cgroup's 512MB`.
    pub(crate) fn name(&self) -> String {
        format!("the {}'s {}", if self.cgroup.is_some() { "cgroup" } else { "machine" }, Size(self.total))
    }

    /// The memory in use, without the page cache, which the kernel gives up on demand.
    pub(crate) fn level(&self) -> Result<Level, Error> {
        let Some(folder) = &self.cgroup else { return machine() };
        let charged = |file: &str, cache: [&str; 2]| {
            let all = number_in(&folder.join(file))?;
            let cache = cache.iter().filter_map(|key| field_in(&folder.join("memory.stat"), key)).sum();
            Some(all.saturating_sub(cache))
        };
        let used = charged("memory.current", ["active_file", "inactive_file"])
            .or_else(|| charged("memory.usage_in_bytes", ["total_active_file", "total_inactive_file"]));
        let used = used.ok_or_else(|| unreadable(folder))?;
        Ok(Level { used, total: self.total })
    }

    /// The memory in use, including the page cache.
    pub(crate) fn level_with_cache(&self) -> Result<Level, Error> {
        let Some(folder) = &self.cgroup else {
            let info = meminfo()?;
            return Ok(Level { used: info.mem_total.saturating_sub(info.mem_free), total: info.mem_total });
        };
        let used =
            ["memory.current", "memory.usage_in_bytes"].iter().find_map(|file| number_in(&folder.join(file)));
        Ok(Level { used: used.ok_or_else(|| unreadable(folder))?, total: self.total })
    }

    /// The bytes that can still be taken before memory counts as exhausted.
    pub(crate) fn room(level: Level) -> u64 {
        level.below(FULL)
    }
}

fn unreadable(folder: &Path) -> Error {
    failed!("cannot read the memory use of {}", folder.display())
}

fn meminfo() -> Result<Meminfo, Error> {
    Meminfo::current().map_err(|error| failed!("cannot read /proc/meminfo: {error}"))
}

fn machine() -> Result<Level, Error> {
    let info = meminfo()?;
    let available = info.mem_available.unwrap_or(info.mem_free);
    Ok(Level { used: info.mem_total.saturating_sub(available), total: info.mem_total })
}

fn limit_of(folder: &Path) -> Option<u64> {
    let own =
        ["memory.max", "memory.high", "memory.limit_in_bytes"].map(|file| number_in(&folder.join(file)));
    // v1 also tells of ancestors that are out of sight.
    let inherited = field_in(&folder.join("memory.stat"), "hierarchical_memory_limit");
    own.into_iter().chain([inherited]).flatten().min()
}

/// Counts OOM kills in the container's cgroup or ours, or on the machine if the cgroup keeps no count.
pub(crate) struct OomCounter(PathBuf);

impl OomCounter {
    pub(crate) fn find(container: Option<&Container>) -> Self {
        let folders = folder_ancestry(container, "memory").into_iter();
        let files =
            folders.flat_map(|folder| ["memory.events", "memory.oom_control"].map(|file| folder.join(file)));
        files
            .map(Self)
            .find(|counter| counter.read().is_some())
            .unwrap_or_else(|| Self("/proc/vmstat".into()))
    }

    pub(crate) fn read(&self) -> Option<u64> {
        field_in(&self.0, "oom_kill")
    }
}
