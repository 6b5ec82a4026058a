//! Decides when a quick trial has seen enough: each probe has had a few samples answered under the faults.

use std::time::Duration;

use squall_core::event::Sample;
use squall_core::outline::Outline;

/// How many samples of each probe a quick trial waits for.
const ROUNDS: usize = 2;
/// A sample that took this long has waited for a timeout, which another would only wait for again.
const LONG: Duration = Duration::from_millis(100);

pub(super) struct Rounds {
    /// How many more samples each probe needs.
    wanted: Vec<usize>,
    /// Only the samples that start from here on count. It is `None` until the faults have landed, if that is awaited.
    counts_from: Option<Duration>,
    /// The least time under the faults, which lets a load send each of its requests.
    least: Duration,
    pub(super) are_over: bool,
}

impl Rounds {
    pub(super) fn new(outline: &Outline, awaits_landing: bool) -> Self {
        Self {
            wanted: outline
                .probes
                .iter()
                .map(|probe| if probe.mode.repeats() { ROUNDS } else { 0 })
                .collect(),
            counts_from: (!awaits_landing).then_some(Duration::ZERO),
            least: outline.baseline,
            are_over: false,
        }
    }

    /// Notes that every fault has landed, and says whether that was awaited until now.
    pub(super) fn note_landing(&mut self, now: Duration) -> bool {
        let was_awaited = self.counts_from.is_none();
        self.counts_from.get_or_insert(now);
        was_awaited
    }

    /// Counts a sample of inject, and says whether its probe should take another at once.
    pub(super) fn count(&mut self, sample: &Sample) -> bool {
        let Some(from) = self.counts_from else { return false };
        let wanted = &mut self.wanted[sample.probe];
        if sample.started >= from {
            *wanted = if sample.latency >= LONG { 0 } else { wanted.saturating_sub(1) };
        }
        *wanted > 0
    }

    /// When inject may end, given when the faults came on. `None` while a sample or a landing is still awaited.
    pub(super) fn end(&self, on_since: Duration) -> Option<Duration> {
        let from =
            self.counts_from.filter(|_| !self.are_over && self.wanted.iter().all(|wanted| *wanted == 0))?;
        Some(from.max(on_since) + self.least)
    }
}
