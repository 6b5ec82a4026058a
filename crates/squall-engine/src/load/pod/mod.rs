//! The built-in generator in a pod of its own: `runner` is the side of the run, and `generator` that of the pod.
//!
//! The pod reports every request, so the timeline counts and judges them as it does those of a local generator.

mod generator;
mod order;
mod runner;

use std::time::Duration;

use tokio::time::Instant;

pub use self::generator::serve_load;
pub(crate) use self::runner::InPod;

/// The clock of the generator, as the moment at which it read zero.
#[derive(Clone, Copy)]
struct Clock(Instant);

impl Clock {
    fn reading(self, moment: Instant) -> u64 {
        moment.saturating_duration_since(self.0).as_micros() as u64
    }

    fn now(self) -> u64 {
        self.reading(Instant::now())
    }

    fn moment(self, reading: u64) -> Instant {
        self.0.checked_add(Duration::from_micros(reading)).unwrap_or(self.0)
    }
}
