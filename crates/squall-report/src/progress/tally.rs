//! Running counts of samples, the load's requests among them, which one thread writes and another reads without a lock.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use squall_core::event::Sample;
use squall_core::load::Bucket;
use squall_core::outline::Phase;
use squall_core::words::count;

/// The recent latency is a moving mean in which each new sample weighs one part in this many.
const SMOOTHING: u64 = 5;

#[derive(Default)]
pub(super) struct Tally {
    samples: [AtomicU64; Phase::ALL.len()],
    failed: [AtomicU64; Phase::ALL.len()],
    recent_nanos: AtomicU64,
}

pub(super) struct Counts {
    samples: [u64; Phase::ALL.len()],
    failed: [u64; Phase::ALL.len()],
    pub(super) recent_latency: Option<Duration>,
}

impl Tally {
    pub(super) fn add(&self, sample: &Sample) {
        let Some(phase) = sample.phase else { return };
        self.samples[phase as usize].fetch_add(1, Relaxed);
        self.failed[phase as usize].fetch_add(u64::from(!sample.ok()), Relaxed);
        let latest = u64::try_from(sample.latency.as_nanos()).unwrap_or(u64::MAX);
        let recent = match self.recent_nanos.load(Relaxed) {
            0 => latest,
            mean => mean - mean / SMOOTHING + latest / SMOOTHING,
        };
        self.recent_nanos.store(recent, Relaxed);
    }

    pub(super) fn add_load(&self, bucket: &Bucket) {
        let Some(phase) = bucket.phase else { return };
        self.samples[phase as usize].fetch_add(bucket.demand.sent.requests, Relaxed);
        self.failed[phase as usize].fetch_add(bucket.demand.sent.failed, Relaxed);
    }

    pub(super) fn reset(&self) {
        for counter in self.samples.iter().chain(&self.failed).chain([&self.recent_nanos]) {
            counter.store(0, Relaxed);
        }
    }

    pub(super) fn counts(&self) -> Counts {
        let recent = self.recent_nanos.load(Relaxed);
        Counts {
            failed: self.failed.each_ref().map(|counter| counter.load(Relaxed)),
            samples: self.samples.each_ref().map(|counter| counter.load(Relaxed)),
            recent_latency: (recent > 0).then(|| Duration::from_nanos(recent)),
        }
    }
}

impl Counts {
    /// The counts of one phase in words, such as `40 samples, 2 failed`.
    pub(super) fn describe(&self, phase: Phase) -> String {
        format!("{}, {} failed", count(self.samples[phase as usize], "sample"), self.failed[phase as usize])
    }
}
