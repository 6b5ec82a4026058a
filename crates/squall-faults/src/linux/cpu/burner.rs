//! Threads that each use a set share of a core, going by the CPU time that they really got.

use std::hint::black_box;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::thread;
use std::time::{Duration, Instant};

use rustix::thread::{CpuSet, sched_setaffinity};
use rustix::time::{ClockId, clock_gettime};
use squall_core::Error;

use crate::io_error::cannot;

/// The length of one cycle of a thread's work and rest.
const CYCLE: Duration = Duration::from_millis(20);
/// The most seconds of lost CPU time that a thread makes up. More would turn a stall into a long burst.
const LONGEST_CATCH_UP: f64 = 0.25;
/// The loop turns between two readings of the clock. They take tens of microseconds, so the readings cost little.
const SPINS: u32 = 20_000;

/// The share of a core for each thread, from 0 to 1. It may be changed at any time.
#[derive(Clone, Default)]
pub(crate) struct Duty(Arc<AtomicU64>);

impl Duty {
    pub(crate) fn set(&self, share: f64) {
        self.0.store(share.clamp(0.0, 1.0).to_bits(), Ordering::Relaxed);
    }

    fn get(&self) -> f64 {
        f64::from_bits(self.0.load(Ordering::Relaxed))
    }
}

/// Starts a thread that keeps to `cpus` and runs until the process ends.
pub(crate) fn start(duty: &Duty, cpus: &[usize]) -> Result<(), Error> {
    let mut set = CpuSet::new();
    cpus.iter().for_each(|cpu| set.set(*cpu));
    // A new thread inherits the set, so a failure is seen here and not over there.
    sched_setaffinity(None, &set).map_err(cannot("choose a thread's CPUs"))?;
    let duty = duty.clone();
    thread::Builder::new().spawn(move || burn(&duty)).map(drop).map_err(cannot("start a thread"))
}

fn burn(duty: &Duty) {
    let mut then = Instant::now();
    let mut used_then = cpu_seconds(ClockId::ThreadCPUTime);
    let mut owed = 0.0;
    loop {
        let now = Instant::now();
        let used = cpu_seconds(ClockId::ThreadCPUTime);
        let share = duty.get();
        owed += share * (now - then).as_secs_f64() - (used - used_then);
        owed = owed.clamp(-LONGEST_CATCH_UP, share * LONGEST_CATCH_UP);
        (then, used_then) = (now, used);
        if owed > 0.0 || share >= 1.0 {
            (0..SPINS).for_each(|turn| _ = black_box(turn));
        } else {
            thread::sleep(CYCLE.mul_f64(1.0 - share));
        }
    }
}

pub(crate) fn cpu_seconds(clock: ClockId) -> f64 {
    let time = clock_gettime(clock);
    time.tv_sec as f64 + time.tv_nsec as f64 / 1e9
}
