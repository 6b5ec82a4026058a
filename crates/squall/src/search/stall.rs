//! Tells whether a trial says more about Squall's own stalls than about the system.

use std::time::Duration;

use squall_core::event::{Event, Sink, What};
use squall_core::result::{RunResult, Verdict};

const LONG: Duration = Duration::from_secs(1);

#[derive(Default)]
pub(super) struct LongestStall(Duration);

impl Sink for LongestStall {
    fn event(&mut self, event: &Event) {
        if let What::Stalled { since } = event.what {
            self.0 = self.0.max(event.at.saturating_sub(since));
        }
    }
}

impl LongestStall {
    /// Why `result` cannot count. A few samples that were held up are enough for a break, though not for a hold.
    pub(super) fn spoils(&self, result: &RunResult) -> Option<String> {
        let may_have_caused_it = self.0 >= LONG && result.verdict != Verdict::Held;
        result.stalled.clone().or_else(|| {
            may_have_caused_it.then(|| format!("Squall itself stood still for {:.1}s", self.0.as_secs_f64()))
        })
    }
}
