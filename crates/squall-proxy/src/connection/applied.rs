//! The rules that apply to one connection, kept in step with the proxy's list.

use std::cell::Cell;
use std::net::SocketAddr;
use std::pin::Pin;
use std::rc::Rc;
use std::sync::Arc;
use std::task::Context;
use std::time::{Duration, Instant};

use tokio::sync::futures::OwnedNotified;

use crate::rule::{Action, ConnectionAction, Direction, LiveRule, RuleList, Settings, fraction};

/// One rule as it applies to one connection. It acts for as long as its `percent` is above `rank`.
pub(super) struct AppliedRule {
    pub(super) live: Arc<LiveRule>,
    pub(super) direction: Direction,
    rank: f64,
    seed: u64,
    /// The rule's action at the last refresh, and the moment since which it has been in force.
    action: Cell<(ConnectionAction, Instant)>,
    was_chosen: Cell<bool>,
    touched: Cell<bool>,
    /// The connection was open when the rule was armed.
    pub(super) was_open: bool,
}

fn action_of(settings: &Settings) -> Option<(Direction, ConnectionAction)> {
    match settings.action {
        Action::Connection(direction, action) => Some((direction, action)),
        Action::Call(..) => None,
    }
}

impl AppliedRule {
    fn draw(live: &Arc<LiveRule>, was_open: bool) -> Option<Rc<Self>> {
        let draw = live.draw_for_connection()?;
        let (direction, action) = action_of(&draw.settings)?;
        Some(Rc::new(Self {
            live: live.clone(),
            direction,
            rank: draw.rank,
            seed: draw.seed,
            action: Cell::new((action, draw.settings.since)),
            was_chosen: Cell::new(draw.settings.chooses(draw.rank)),
            touched: Cell::new(false),
            was_open,
        }))
    }

    /// Catches up with the rule's settings, and says whether they choose this connection.
    fn refresh(&self) -> bool {
        let settings = self.live.settings();
        let Some((_, action)) = action_of(&settings) else { return false };
        self.action.set((action, settings.since));
        let is_chosen = settings.chooses(self.rank);
        if is_chosen && !self.was_chosen.replace(true) {
            self.live.record(|stats| stats.drawn += 1);
        }
        is_chosen
    }

    pub(super) fn action(&self) -> ConnectionAction {
        self.action.get().0
    }

    pub(super) fn action_at(&self, moment: Instant) -> ConnectionAction {
        let (action, since) = self.action.get();
        if moment >= since {
            return action;
        }
        action_of(&self.live.settings_at(moment)).map_or(action, |(_, earlier)| earlier)
    }

    pub(super) fn touch(&self) {
        if !self.touched.replace(true) {
            self.live.record(|stats| stats.touched += 1);
        }
    }

    pub(super) fn record(&self, bytes: usize, time: Duration) {
        self.live.record(|stats| {
            stats.acts += 1;
            stats.bytes += bytes as u64;
            stats.time = stats.time.saturating_add(time);
        });
    }

    /// A number in `0..1` that is the same whenever `number` is, so that no draw has to be stored (SplitMix64).
    pub(super) fn random(&self, number: u64) -> f64 {
        let mut mixed = self.seed.wrapping_add(number.wrapping_mul(0x9e37_79b9_7f4a_7c15));
        mixed = (mixed ^ (mixed >> 30)).wrapping_mul(0xbf58_476d_1ce4_e5b9);
        mixed = (mixed ^ (mixed >> 27)).wrapping_mul(0x94d0_49bb_1331_11eb);
        fraction(mixed ^ (mixed >> 31))
    }
}

pub(super) struct AppliedRules {
    list: Arc<RuleList>,
    version: u64,
    opened: Instant,
    /// A future that is polled once for each version of the list. Its only job is to wake this task.
    wake_on_change: Option<Pin<Box<OwnedNotified>>>,
    /// Every listed rule that has drawn for this connection.
    met: Vec<Rc<AppliedRule>>,
    /// The rules in `met` that choose this connection.
    pub(super) chosen: Vec<Rc<AppliedRule>>,
}

impl AppliedRules {
    /// Draws for a new connection. Gives `None` if a rule refuses it.
    pub(super) fn admit(list: &Arc<RuleList>, was_screened: bool, opened: Instant) -> Option<Self> {
        let applies = |live: &&Arc<LiveRule>| match live.settings().action {
            Action::Connection(_, ConnectionAction::Refuse) => !was_screened,
            Action::Connection(_, ConnectionAction::IgnoreAttempt) => false,
            Action::Connection(_, ConnectionAction::Drop) => opened < live.armed_at,
            _ => true,
        };
        let draw = |live: &Arc<LiveRule>| AppliedRule::draw(live, opened < live.armed_at);
        let met: Vec<_> = list.load().iter().filter(applies).filter_map(draw).collect();
        if let Some(rule) =
            met.iter().find(|rule| rule.action() == ConnectionAction::Refuse && rule.refresh())
        {
            rule.touch();
            return None;
        }
        Some(Self { list: list.clone(), version: 0, opened, wake_on_change: None, met, chosen: Vec::new() })
    }

    /// The address that a rule gives a new connection in place of its destination.
    pub(super) fn redirect(&self) -> Option<SocketAddr> {
        self.met.iter().rev().filter(|rule| !rule.was_open).find_map(|rule| {
            let ConnectionAction::Failover { to } = rule.action() else { return None };
            rule.touch();
            rule.record(0, Duration::ZERO);
            Some(to)
        })
    }

    /// Whether `chosen` is up to date, which it is not before the first [`Self::refresh`].
    pub(super) fn are_current(&self) -> bool {
        self.wake_on_change.is_some() && self.list.version() == self.version
    }

    /// Catches up with the list, and says whether `chosen` may have changed. The next change wakes the task.
    pub(super) fn refresh(&mut self, cx: &mut Context<'_>) -> bool {
        if self.are_current() {
            return false;
        }
        loop {
            let mut next_change = Box::pin(self.list.next_change());
            self.version = self.list.version();
            if next_change.as_mut().poll(cx).is_pending() {
                self.met = self.list.load().iter().filter_map(|live| self.apply(live)).collect();
                self.chosen = self.met.iter().filter(|rule| rule.refresh()).cloned().collect();
                self.wake_on_change = Some(next_change);
                return true;
            }
        }
    }

    /// Applies a listed rule to the open connection, and draws for it only the first time.
    fn apply(&self, live: &Arc<LiveRule>) -> Option<Rc<AppliedRule>> {
        let met = self.met.iter().find(|rule| Arc::ptr_eq(&rule.live, live)).cloned();
        match action_of(&live.settings())?.1 {
            action if action.acts_on_attempts() => None,
            ConnectionAction::Drop if self.opened >= live.armed_at => None,
            _ => met.or_else(|| AppliedRule::draw(live, true)),
        }
    }
}
