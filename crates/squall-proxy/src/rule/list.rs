//! The rules of one proxy: immutable lists, replaced whole, which traffic reads without a lock.

use std::mem::discriminant;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex, OnceLock, PoisonError, Weak};
use std::time::Duration;

use arc_swap::ArcSwap;
use tokio::sync::Notify;
use tokio::sync::futures::OwnedNotified;

use super::action::{Action, CallAction, ConnectionAction, RequestMatch, Rule};
use super::live::LiveRule;
use super::matcher::CallName;
use super::stats::RuleStats;
use crate::error::RuleError;
use crate::mirror::Mirrors;

/// A protocol's check that it can carry out a rule on calls.
pub(crate) type CallCheck = fn(&RequestMatch, &CallAction) -> Result<(), RuleError>;

/// One list for each layer, so that a rule on calls does not wake idle connections.
#[derive(Debug, Default)]
pub(crate) struct Rules {
    pub(crate) on_connections: Arc<RuleList>,
    pub(crate) on_calls: Arc<RuleList>,
    pub(crate) mirrors: OnceLock<Arc<Mirrors>>,
    /// With mirrors: the rules of both layers. One that has wound down leaves its list, but may still hold calls.
    mirrored: Mutex<Vec<Weak<LiveRule>>>,
}

impl Rules {
    /// The rules that have not been disarmed, for a proxy that has mirrors.
    pub(crate) fn armed(&self) -> Vec<Arc<LiveRule>> {
        let mut all = self.mirrored.lock().unwrap_or_else(PoisonError::into_inner);
        all.retain(|rule| rule.upgrade().is_some_and(|rule| !rule.released.is_cancelled()));
        all.iter().filter_map(Weak::upgrade).collect()
    }

    pub(crate) fn tell_mirrors(&self) {
        self.mirrors.get().map(|mirrors| mirrors.begin_round());
    }

    pub(crate) fn arm(&self, rule: Rule, check: CallCheck) -> Result<Armed, RuleError> {
        static NEXT_ID: AtomicU64 = AtomicU64::new(0);
        let (list, layer) = match rule.action {
            Action::Connection(..) => (self.on_connections.clone(), "connections"),
            Action::Call(..) => (self.on_calls.clone(), "calls"),
        };
        let percent = rule.percent;
        let rule = LiveRule::new(NEXT_ID.fetch_add(1, Ordering::Relaxed), checked(rule, check)?)?;
        list.change(|rules| rules.push(rule.clone()));
        tracing::debug!(rule = rule.id, percent, "armed a rule on {layer}");
        let mirrors = self.mirrors.get().cloned();
        if mirrors.is_some() {
            self.armed();
            self.mirrored.lock().unwrap_or_else(PoisonError::into_inner).push(Arc::downgrade(&rule));
        }
        Ok(Armed { list, rule, check, mirrors })
    }
}

fn checked(rule: Rule, check: CallCheck) -> Result<Rule, RuleError> {
    if let Action::Call(matcher, action) = &rule.action {
        check(matcher, action)?;
    }
    rule.checked()
}

/// The rules of one layer, in the order in which they were armed.
#[derive(Debug, Default)]
pub(crate) struct RuleList {
    rules: ArcSwap<Vec<Arc<LiveRule>>>,
    version: AtomicU64,
    changed: Arc<Notify>,
}

impl RuleList {
    pub(crate) fn is_empty(&self) -> bool {
        self.rules.load().is_empty()
    }

    pub(crate) fn load(&self) -> Arc<Vec<Arc<LiveRule>>> {
        self.rules.load_full()
    }

    /// A number that grows after each change of the list or of a rule's settings.
    pub(crate) fn version(&self) -> u64 {
        self.version.load(Ordering::SeqCst)
    }

    /// Completes at the first change after this call.
    pub(crate) fn next_change(&self) -> OwnedNotified {
        self.changed.clone().notified_owned()
    }

    fn change(&self, edit: impl Fn(&mut Vec<Arc<LiveRule>>)) {
        self.rules.rcu(|old| {
            let mut rules = Vec::clone(old);
            edit(&mut rules);
            rules
        });
        self.version.fetch_add(1, Ordering::SeqCst);
        self.changed.notify_waiters();
    }
}

/// A rule in force. Dropping this disarms it. No method waits on a connection.
#[derive(Debug)]
#[must_use = "dropping this disarms the rule"]
pub struct Armed {
    list: Arc<RuleList>,
    rule: Arc<LiveRule>,
    check: CallCheck,
    mirrors: Option<Arc<Mirrors>>,
}

impl Armed {
    pub(crate) fn live(&self) -> &LiveRule {
        &self.rule
    }

    /// The places in which the rule acts, unless it acts only here. They follow a change at [`Mirrors::catch_up`].
    pub fn mirrors(&self) -> Option<&Arc<Mirrors>> {
        self.mirrors.as_ref()
    }

    /// How many mirrors have had the rule.
    pub fn mirror_count(&self) -> usize {
        self.rule.with_mirrored(|all| all.stats.len())
    }

    /// Ends the rule, and lets the bytes and calls that it holds go on at once. Calling it again does nothing.
    pub fn disarm(&self) {
        self.rule.wind_down();
        self.remove();
        self.rule.released.cancel();
        self.mirrors.as_ref().map(|mirrors| mirrors.begin_round());
    }

    /// Stops the rule from touching anything new. Until it is disarmed, the calls that it has chosen get its
    /// full effect, and the bytes or closes that it delays serve their time. Other bytes go on at once.
    pub fn wind_down(&self) {
        use ConnectionAction::{Delay, SlowClose};
        self.rule.wind_down();
        if !matches!(self.rule.settings().action, Action::Connection(_, Delay { .. } | SlowClose { .. })) {
            self.remove();
        }
        tracing::debug!(rule = self.rule.id, stats = ?self.stats(), "wound a rule down");
    }

    /// Takes on the `percent` and the action of `rule`, which must be the same sort of action.
    ///
    /// The rule keeps its matcher, its counters and each connection's draw. A wait that has begun keeps
    /// its time, while a body or connection under way follows a new rate.
    pub fn retune(&self, rule: Rule) -> Result<(), RuleError> {
        self.rule.retune(self.check_successor(rule)?);
        self.list.change(|_| {});
        Ok(())
    }

    /// Puts `rule` in this one's place, with no moment in between. Connections are drawn afresh and
    /// the counters start again, but the bytes that count toward a limit are remembered.
    pub fn replace(&mut self, rule: Rule) -> Result<(), RuleError> {
        let new = LiveRule::new(self.rule.id, self.check_successor(rule)?)?;
        self.list.change(|rules| {
            rules.iter_mut().filter(|old| old.id == new.id).for_each(|old| *old = new.clone());
        });
        std::mem::replace(&mut self.rule, new).released.cancel();
        Ok(())
    }

    /// What the rule has done so far. This still works after disarming, and after the proxy has gone.
    pub fn stats(&self) -> RuleStats {
        self.rule.stats()
    }

    /// The first calls that the rule chose, each with its time since the rule was armed.
    pub fn chosen_calls(&self) -> Vec<(Duration, CallName)> {
        self.rule.chosen_calls()
    }

    fn check_successor(&self, rule: Rule) -> Result<Rule, RuleError> {
        if discriminant(&rule.action) != discriminant(&self.rule.settings().action) {
            return Err(RuleError::OtherLayer);
        }
        checked(rule, self.check)
    }

    fn remove(&self) {
        self.list.change(|rules| rules.retain(|rule| rule.id != self.rule.id));
    }
}

impl Drop for Armed {
    fn drop(&mut self) {
        self.disarm();
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;
    use crate::rule::Direction;

    fn arm(rules: &Rules, action: Action) -> Armed {
        rules.arm(Rule { percent: 100.0, seed: 0, action }, |_, _| Ok(())).unwrap()
    }

    #[test]
    fn only_a_delay_of_bytes_stays_listed_when_it_winds_down() {
        let rules = Rules::default();
        let slow = ConnectionAction::SlowClose { delay: Duration::from_secs(1) };
        let armed = [slow, ConnectionAction::Stall]
            .map(|action| arm(&rules, Action::Connection(Direction::Both, action)));
        armed.iter().for_each(Armed::wind_down);
        assert_eq!(
            rules.on_connections.load().iter().map(|rule| rule.id).collect::<Vec<_>>(),
            [armed[0].rule.id]
        );
        assert!(armed[0].rule.draw_for_connection().is_none());
        drop(armed);
        assert!(rules.on_connections.is_empty());
    }

    #[test]
    fn a_rule_stays_in_its_layer() {
        let rules = Rules::default();
        let armed = arm(&rules, Action::Call(RequestMatch::default(), CallAction::Reset));
        assert_eq!(rules.on_connections.version(), 0);
        let stall = Rule {
            percent: 100.0,
            seed: 0,
            action: Action::Connection(Direction::Both, ConnectionAction::Stall),
        };
        assert!(matches!(armed.retune(stall), Err(RuleError::OtherLayer)));
    }
}
