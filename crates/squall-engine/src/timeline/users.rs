//! How often a user of a `vus` load sends a request when nothing holds it up.

use std::time::Duration;

/// Stands in for an interval of zero until a healthy request has been timed.
const QUICKEST: Duration = Duration::from_micros(100);

pub(super) struct UserPace {
    interval: Duration,
    /// The healthy requests of the baseline, and the time that they took together.
    requests: u32,
    total: Duration,
}

impl UserPace {
    pub(super) fn new(interval: Duration) -> Self {
        Self { interval, requests: 0, total: Duration::ZERO }
    }

    pub(super) fn note_baseline(&mut self, latency: Duration) {
        if let Some(requests) = self.requests.checked_add(1) {
            self.requests = requests;
            self.total += latency;
        }
    }

    /// The user's interval, unless even a healthy service takes longer than that to answer.
    pub(super) fn pace(&self) -> Duration {
        self.interval.max(self.total / self.requests.max(1)).max(QUICKEST)
    }
}
