//! The TCP rules of one proxy: an immutable list, replaced whole, which connections read without a lock.

use std::collections::VecDeque;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex, MutexGuard, OnceLock, PoisonError};
use std::time::Instant;

use arc_swap::ArcSwap;
use rand_chacha::ChaCha8Rng;
use rand_chacha::rand_core::{Rng, SeedableRng};
use tokio_util::sync::CancellationToken;

use super::{TcpAction, TcpRule, TcpStats};
use crate::RuleError;

/// Several minutes of a ramp. Bytes that have waited for longer follow the oldest.
const REMEMBERED_TUNINGS: usize = 4096;

#[derive(Debug, Default)]
pub(super) struct TcpRules(pub(super) ArcSwap<Snapshot>);

#[derive(Debug, Default)]
pub(super) struct Snapshot {
    pub(super) rules: Vec<Arc<LiveRule>>,
    /// Wakes connections that would otherwise sleep through the change.
    pub(super) replaced: CancellationToken,
}

impl TcpRules {
    pub(super) fn arm(self: &Arc<Self>, rule: TcpRule) -> Result<ArmedTcp, RuleError> {
        static NEXT_ID: AtomicU64 = AtomicU64::new(0);
        let rule = LiveRule::new(NEXT_ID.fetch_add(1, Ordering::Relaxed), rule)?;
        self.change(|rules| rules.push(rule.clone()));
        Ok(ArmedTcp { list: self.clone(), rule })
    }

    fn change(&self, edit: impl Fn(&mut Vec<Arc<LiveRule>>)) {
        let old = self.0.rcu(|old| {
            let mut rules = old.rules.clone();
            edit(&mut rules);
            Snapshot { rules, replaced: CancellationToken::new() }
        });
        old.replaced.cancel();
    }
}

#[derive(Debug)]
pub(super) struct LiveRule {
    /// Stays the same when the rule is updated.
    pub(super) id: u64,
    /// As it was armed. `tuning` has its `percent` and `action` by now.
    pub(super) rule: TcpRule,
    /// Since then it touches nothing new.
    pub(super) wound_down: OnceLock<Instant>,
    state: Mutex<State>,
}

/// The part of a rule that can change while it stands.
#[derive(Clone, Copy, Debug)]
pub(super) struct Tuning {
    pub(super) percent: f64,
    pub(super) action: TcpAction,
    pub(super) since: Instant,
}

#[derive(Debug)]
struct State {
    random: ChaCha8Rng,
    stats: TcpStats,
    tuning: Tuning,
    /// The oldest first.
    earlier: VecDeque<Tuning>,
}

impl Tuning {
    fn of(rule: TcpRule) -> Self {
        Self { percent: rule.percent, action: rule.action, since: Instant::now() }
    }
}

impl LiveRule {
    fn new(id: u64, rule: TcpRule) -> Result<Arc<Self>, RuleError> {
        let rule = rule.checked()?;
        let state = Mutex::new(State {
            random: ChaCha8Rng::seed_from_u64(rule.seed),
            stats: TcpStats::default(),
            tuning: Tuning::of(rule),
            earlier: VecDeque::new(),
        });
        Ok(Arc::new(Self { id, rule, wound_down: OnceLock::new(), state }))
    }

    /// Draws for one connection: its place in `0..1`, which `percent` must pass to choose it, and the
    /// seed for what is then done to it.
    pub(super) fn draw(&self) -> Option<(f64, u64)> {
        if self.wound_down.get().is_some() {
            return None;
        }
        let State { random, stats, .. } = &mut *self.lock();
        stats.seen += 1;
        Some((fraction(random.next_u64()), random.next_u64()))
    }

    pub(super) fn tuning(&self) -> Tuning {
        self.lock().tuning
    }

    /// The action that was in force at `moment`, or the oldest that is remembered.
    pub(super) fn action_at(&self, moment: Instant) -> TcpAction {
        let State { tuning, earlier, .. } = &*self.lock();
        let place = earlier.partition_point(|tuning| tuning.since <= moment).saturating_sub(1);
        earlier.get(place).filter(|_| moment < tuning.since).unwrap_or(tuning).action
    }

    pub(super) fn count(&self, add: impl FnOnce(&mut TcpStats)) {
        add(&mut self.lock().stats);
    }

    fn retune(&self, rule: TcpRule) {
        let State { tuning, earlier, .. } = &mut *self.lock();
        if earlier.len() == REMEMBERED_TUNINGS {
            earlier.pop_front();
        }
        earlier.push_back(std::mem::replace(tuning, Tuning::of(rule)));
    }

    fn lock(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

/// Uniform in `0..1`.
pub(super) fn fraction(bits: u64) -> f64 {
    (bits >> 11) as f64 / (1u64 << 53) as f64
}

/// A TCP rule in force. Dropping this disarms it. No method waits on a connection.
#[derive(Debug)]
#[must_use = "dropping this disarms the rule"]
pub struct ArmedTcp {
    list: Arc<TcpRules>,
    rule: Arc<LiveRule>,
}

impl ArmedTcp {
    /// Ends the rule, and lets what it holds go on at once. Calling it again does nothing.
    pub fn disarm(&self) {
        self.list.change(|rules| rules.retain(|rule| rule.id != self.rule.id));
    }

    /// Touches nothing new. What a delay holds serves its time, unless it is disarmed; any other rule is disarmed now.
    pub fn wind_down(&self) {
        match self.rule.rule.action {
            TcpAction::Delay { .. } | TcpAction::SlowClose { .. } => {
                _ = self.rule.wound_down.set(Instant::now())
            }
            _ => self.disarm(),
        }
    }

    /// Puts `rule` in this one's place, with no moment in between. Connections are drawn afresh and
    /// the stats start again, but the bytes that count toward a limit are remembered.
    pub fn update(&mut self, rule: TcpRule) -> Result<(), RuleError> {
        self.rule = LiveRule::new(self.rule.id, rule)?;
        self.list.change(|rules| {
            rules.iter_mut().filter(|old| old.id == self.rule.id).for_each(|old| *old = self.rule.clone());
        });
        Ok(())
    }

    /// Takes on the `percent` and `action` of `rule`, which is to be the same sort of action. Unlike
    /// [`Self::update`] it keeps the stats and each connection's draw, and bytes keep the delay that they met.
    pub fn retune(&self, rule: TcpRule) -> Result<(), RuleError> {
        self.rule.retune(rule.checked()?);
        self.list.change(|_| {});
        Ok(())
    }

    /// Still works after disarming, and after the proxy has gone.
    pub fn stats(&self) -> TcpStats {
        self.rule.lock().stats
    }
}

impl Drop for ArmedTcp {
    fn drop(&mut self) {
        self.disarm();
    }
}
