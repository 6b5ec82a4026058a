//! A change that a rule will make to the response to a call that it chose.

use std::sync::Arc;
use std::time::Instant;

use crate::rule::{Action, CallAction, CallName, LiveRule, RuleStats};
use crate::timer;

pub(crate) struct PendingChange {
    pub(crate) action: CallAction,
    /// Random bits from the rule's random stream.
    pub(crate) seed: u64,
    rule: Arc<LiveRule>,
    has_touched: bool,
    is_counted: bool,
}

impl PendingChange {
    pub(super) fn new(rule: Arc<LiveRule>, action: CallAction, seed: u64) -> Self {
        Self { action, seed, rule, has_touched: false, is_counted: true }
    }

    /// Leaves the change out of the rule's counters, because its client may have left. The change is still made.
    pub(crate) fn stop_counting(&mut self) {
        self.is_counted = false;
    }

    /// The rule's current action, which differs from `action` if the rule has been retuned.
    pub(crate) fn latest_action(&self) -> CallAction {
        match &self.rule.settings().action {
            Action::Call(_, action) => action.clone(),
            Action::Connection(..) => self.action.clone(),
        }
    }

    pub(crate) fn note_call(&self, name: CallName) {
        self.rule.note_call(|| name);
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
    pub(crate) fn record_change(&mut self, entry: impl FnOnce(&mut RuleStats)) {
        let is_first = !std::mem::replace(&mut self.has_touched, true);
        self.count(|stats| {
            stats.touched += u64::from(is_first);
            entry(stats);
        });
    }
}
