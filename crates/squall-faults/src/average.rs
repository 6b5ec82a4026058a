//! The average over time of a value that changes in steps, such as what a ramp asks for.

use std::time::Instant;

pub(crate) struct Average {
    began: Instant,
    value: f64,
    since: Instant,
    /// The sum of the earlier values, each multiplied by the seconds that it lasted.
    sum: f64,
    ended: Option<Instant>,
}

impl Average {
    pub(crate) fn starting_at(value: f64) -> Self {
        let now = Instant::now();
        Self { began: now, value, since: now, sum: 0.0, ended: None }
    }

    pub(crate) fn set(&mut self, value: f64) {
        let now = Instant::now();
        self.sum += self.value * (now - self.since).as_secs_f64();
        (self.value, self.since) = (value, now);
    }

    /// Ends the period over which the average is taken.
    pub(crate) fn stop(&mut self) {
        self.ended = Some(Instant::now());
    }

    pub(crate) fn get(&self) -> f64 {
        let now = self.ended.unwrap_or_else(Instant::now);
        let seconds = (now - self.began).as_secs_f64();
        if seconds == 0.0 {
            return self.value;
        }
        (self.sum + self.value * (now - self.since).as_secs_f64()) / seconds
    }
}
