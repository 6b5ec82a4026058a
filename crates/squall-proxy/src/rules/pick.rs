//! A rule's claim on the response to a request that it chose.

use std::sync::Arc;
use std::time::Instant;

use bytes::Bytes;

use super::RuleStats;
use super::live::LiveRule;
use crate::timer;

/// What happens to the response.
#[derive(Clone, Debug)]
pub(crate) enum Change {
    Lose,
    Replace(Bytes),
    Truncate(u64),
    /// The share of bytes, from 0 to 1.
    Corrupt(f64),
    /// Bytes a second.
    Pace(u64),
}

pub(crate) struct Pick {
    pub(crate) change: Change,
    /// From the rule's random stream.
    pub(crate) seed: u64,
    rule: Arc<LiveRule>,
    has_touched: bool,
    is_counted: bool,
}

impl Pick {
    pub(super) fn new(rule: Arc<LiveRule>, change: Change, seed: u64) -> Self {
        Self { change, seed, rule, has_touched: false, is_counted: true }
    }

    /// For a client that may have left. The change is still made, but it proves nothing.
    pub(crate) fn stop_counting(&mut self) {
        self.is_counted = false;
    }

    /// The rule's change by now, since it may have been retuned.
    pub(crate) fn latest_change(&self) -> Option<Change> {
        self.rule.change()
    }

    pub(crate) fn is_released(&self) -> bool {
        self.rule.released.is_cancelled()
    }

    /// Gives `false` if the rule is released first.
    pub(crate) fn sleep_until(&self, deadline: Instant) -> impl Future<Output = bool> + use<> {
        let released = self.rule.released.clone();
        async move { released.run_until_cancelled(timer::sleep_until(deadline)).await.is_some() }
    }

    /// Records something that left the response as it was.
    pub(crate) fn count(&self, entry: impl FnOnce(&mut RuleStats)) {
        if self.is_counted {
            self.rule.record(entry);
        }
    }

    /// Records a change. The first makes the response count as touched.
    pub(crate) fn book(&mut self, entry: impl FnOnce(&mut RuleStats)) {
        let is_first = !std::mem::replace(&mut self.has_touched, true);
        self.count(|stats| {
            stats.touched += u64::from(is_first);
            entry(stats);
        });
    }
}
