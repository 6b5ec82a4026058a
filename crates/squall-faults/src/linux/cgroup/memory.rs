//! The memory that this process or a container draws on: that of its tightest cgroup, or else the machine's.

use std::path::{Path, PathBuf};

use procfs::{Current, Meminfo};
use squall_core::units::Size;

use super::{field_in, lineage, number_in};
use crate::linux::amount::Level;
use crate::linux::container::Container;

/// From this percentage on, memory counts as exhausted.
const FULL: f64 = 95.0;

pub(crate) struct Memory {
    total: u64,
    cgroup: Option<PathBuf>,
}

impl Memory {
    pub(crate) fn find(container: Option<&Container>) -> Result<Self, String> {
        let machine = Self { total: machine()?.total, cgroup: None };
        // Of equal limits the outermost counts, since more processes share it.
        let outermost_first = lineage(container, "memory").into_iter().rev();
        let limits = outermost_first
            .filter_map(|folder| Some(Self { total: limit_of(&folder)?, cgroup: Some(folder) }));
        Ok(limits.fold(machine, |tightest, next| if next.total < tightest.total { next } else { tightest }))
    }

    /// Such as `the cgroup's 512MB`.
    pub(crate) fn name(&self) -> String {
        format!("the {}'s {}", if self.cgroup.is_some() { "cgroup" } else { "machine" }, Size(self.total))
    }

    /// Leaves out the page cache, which the kernel gives up on demand.
    pub(crate) fn level(&self) -> Result<Level, String> {
        let Some(folder) = &self.cgroup else { return machine() };
        let charged = |file: &str, cache: [&str; 2]| {
            let all = number_in(&folder.join(file))?;
            let cache = cache.iter().filter_map(|key| field_in(&folder.join("memory.stat"), key)).sum();
            Some(all.saturating_sub(cache))
        };
        let used = charged("memory.current", ["active_file", "inactive_file"])
            .or_else(|| charged("memory.usage_in_bytes", ["total_active_file", "total_inactive_file"]));
        let used = used.ok_or_else(|| format!("cannot read the memory use of {}", folder.display()))?;
        Ok(Level { used, total: self.total })
    }

    /// What can still be taken before it counts as exhausted.
    pub(crate) fn room(level: Level) -> u64 {
        level.below(FULL)
    }
}

fn machine() -> Result<Level, String> {
    let info = Meminfo::current().map_err(|error| format!("cannot read /proc/meminfo: {error}"))?;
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
        let folders = lineage(container, "memory").into_iter();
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
