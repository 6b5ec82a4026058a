//! How much CPU there is to be had, and how much of it everyone together is using.

use std::time::Instant;

use rustix::thread::{CpuSet, sched_getaffinity};
use rustix::time::ClockId;
use squall_core::words::{count, number};
use squall_core::{Error, failed};

use super::burner::cpu_seconds;
use crate::io_error::cannot;
use crate::linux::cgroup::{Quota, cpu_set};
use crate::linux::container::Container;
use crate::params::cpu_list::CpuList;

pub(crate) struct Capacity {
    pub(crate) cpus: CpuList,
    /// The cgroup's quota, if it allows less than the CPUs could give.
    quota: Option<Quota>,
}

/// Running totals, in seconds.
#[derive(Clone, Copy)]
pub(crate) struct Sample {
    pub(crate) at: Instant,
    own: f64,
    idle: f64,
    under_quota: Option<f64>,
}

/// Average use between two samples, in cores.
pub(crate) struct Usage {
    pub(crate) seconds: f64,
    pub(crate) own: f64,
    /// The use by everyone who shares the capacity, including this process.
    pub(crate) total: f64,
    /// The used share of the CPUs or of the quota, whichever is fuller.
    pub(crate) fullness: f64,
}

impl Capacity {
    pub(crate) fn find(container: Option<&Container>, chosen: Option<&CpuList>) -> Result<Self, Error> {
        let theirs = container.and_then(cpu_set).and_then(|cpus| cpus.parse().ok());
        let allowed = theirs.map_or_else(allowed_cpus, Ok)?;
        let cpus = chosen.unwrap_or(&allowed).clone();
        if let Some(cpu) = cpus.numbers().iter().find(|cpu| !allowed.numbers().contains(cpu)) {
            return Err(failed!("CPU {cpu} cannot be used here; choose `cpus` from {allowed}"));
        }
        let quota = Quota::find(container).filter(|quota| quota.cores < cpus.numbers().len() as f64);
        Ok(Self { cpus, quota })
    }

    pub(crate) fn cores(&self) -> f64 {
        self.quota.as_ref().map_or(self.cpus.numbers().len() as f64, |quota| quota.cores)
    }

    /// The capacity's name in messages, such as `4 CPUs (0-3)`.
    pub(crate) fn name(&self) -> String {
        match &self.quota {
            Some(quota) => format!("a quota of {}", cores(quota.cores)),
            None => format!("{} ({})", count(self.cpus.numbers().len() as u64, "CPU"), self.cpus),
        }
    }

    pub(crate) fn sample(&self) -> Result<Sample, Error> {
        let stat = std::fs::read_to_string("/proc/stat").map_err(cannot("read /proc/stat"))?;
        // Idle time is exact on a tickless kernel, whereas busy time is only sampled.
        let idle_ticks = stat.lines().filter_map(|line| {
            let (cpu, times) = line.strip_prefix("cpu")?.split_once(' ')?;
            self.cpus.numbers().binary_search(&cpu.parse().ok()?).ok()?;
            let idle_and_waiting = times.split_whitespace().skip(3).take(2);
            Some(idle_and_waiting.filter_map(|ticks| ticks.parse::<u64>().ok()).sum::<u64>())
        });
        Ok(Sample {
            at: Instant::now(),
            own: cpu_seconds(ClockId::ProcessCPUTime),
            idle: idle_ticks.sum::<u64>() as f64 / procfs::ticks_per_second() as f64,
            under_quota: self.quota.as_ref().map(Quota::used),
        })
    }

    pub(crate) fn usage(&self, from: &Sample, to: &Sample) -> Usage {
        let seconds = (to.at - from.at).as_secs_f64().max(f64::EPSILON);
        let cpus = self.cpus.numbers().len() as f64;
        let busy = (cpus - (to.idle - from.idle) / seconds).max(0.0);
        let under_quota =
            to.under_quota.zip(from.under_quota).map(|(to, from)| (to - from).max(0.0) / seconds);
        let total = under_quota.unwrap_or(busy);
        let fullness = (busy / cpus).max(total / self.cores());
        Usage { seconds, own: (to.own - from.own) / seconds, total, fullness }
    }
}

/// A number of cores in words, such as `1 core` or `0.5 cores`.
pub(crate) fn cores(amount: f64) -> String {
    let amount = number(amount);
    format!("{amount} {}", if amount == "1" { "core" } else { "cores" })
}

/// The CPUs that this thread may run on, which reflect its cgroup's CPU set.
fn allowed_cpus() -> Result<CpuList, Error> {
    let set = sched_getaffinity(None).map_err(cannot("tell which CPUs may be used"))?;
    Ok(CpuList((0..CpuSet::MAX_CPU).filter(|cpu| set.is_set(*cpu)).collect()))
}
