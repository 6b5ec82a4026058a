//! How often a virtual user of a `vus` load sends a request when nothing holds it up.

use std::time::Duration;

/// The shortest pace. It replaces an interval of zero until a healthy request has been timed.
const QUICKEST: Duration = Duration::from_micros(100);

pub(super) struct UserPace {
    interval: Duration,
    /// The number of healthy baseline requests. `total` is the sum of their latencies.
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

    /// The time between two requests of one user: the interval, or the mean baseline latency if that is longer.
    pub(super) fn pace(&self) -> Duration {
        self.interval.max(self.total / self.requests.max(1)).max(QUICKEST)
    }
}
