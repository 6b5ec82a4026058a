//! The tightest CPU quota over this process or a container, and how much of it has been used.

use std::fs;
use std::path::{Path, PathBuf};

use procfs::process::Process;

use super::{field_in, folder_ancestry, number_in};
use crate::linux::container::Container;

pub(crate) struct Quota {
    pub(crate) cores: f64,
    folder: PathBuf,
}

impl Quota {
    pub(crate) fn find(container: Option<&Container>) -> Option<Self> {
        // Of equal quotas the outermost counts, since more processes share it.
        let outermost_first = folder_ancestry(container, "cpu").into_iter().rev();
        let quotas = outermost_first.filter_map(|folder| Some(Self { cores: cores_of(&folder)?, folder }));
        quotas.min_by(|one, other| one.cores.total_cmp(&other.cores))
    }

    /// The CPU seconds used under the quota so far. Only the difference between two readings has a meaning.
    pub(crate) fn used(&self) -> f64 {
        let v2 = || field_in(&self.folder.join("cpu.stat"), "usage_usec").map(|micros| micros as f64 / 1e6);
        let v1 = || number_in(&self.folder.join("cpuacct.usage")).map(|nanos| nanos as f64 / 1e9);
        v2().or_else(v1)
            .unwrap_or_else(|| ticks_under(&self.folder) as f64 / procfs::ticks_per_second() as f64)
    }
}

/// The CPUs that the container may use, as in `0-3`. `None` if no cgroup says.
pub(crate) fn cpu_set(container: &Container) -> Option<String> {
    let folders = folder_ancestry(Some(container), "cpuset").into_iter();
    let mut files = folders
        .flat_map(|folder| ["cpuset.cpus.effective", "cpuset.effective_cpus"].map(|file| folder.join(file)));
    files.find_map(|file| Some(fs::read_to_string(file).ok()?.trim().to_owned()))
}

fn cores_of(folder: &Path) -> Option<f64> {
    let (quota, period): (u64, u64) = match fs::read_to_string(folder.join("cpu.max")) {
        Ok(both) => {
            let (quota, period) = both.trim().split_once(' ')?;
            (quota.parse().ok()?, period.parse().ok()?)
        }
        Err(_) => {
            (number_in(&folder.join("cpu.cfs_quota_us"))?, number_in(&folder.join("cpu.cfs_period_us"))?)
        }
    };
    (quota > 0 && period > 0).then(|| quota as f64 / period as f64)
}

/// Adds up the CPU ticks of a cgroup's processes, for a v1 `cpu` controller that is mounted without `cpuacct`.
fn ticks_under(folder: &Path) -> u64 {
    let pids = fs::read_to_string(folder.join("cgroup.procs")).unwrap_or_default();
    let stats = pids.lines().filter_map(|pid| Process::new(pid.parse().ok()?).ok()?.stat().ok());
    let own: u64 =
        stats.map(|stat| stat.utime + stat.stime + (stat.cutime + stat.cstime).unsigned_abs()).sum();
    let entries = fs::read_dir(folder).into_iter().flatten().flatten();
    let children = entries.filter(|entry| entry.file_type().is_ok_and(|kind| kind.is_dir()));
    own + children.map(|child| ticks_under(&child.path())).sum::<u64>()
}
