//! The TCP rules of one proxy: an immutable list, replaced whole, which connections read without a lock.

use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex, MutexGuard, OnceLock, PoisonError};
use std::time::Instant;

use arc_swap::ArcSwap;
use rand_chacha::ChaCha8Rng;
use rand_chacha::rand_core::{Rng, SeedableRng};
use tokio_util::sync::CancellationToken;

use super::{TcpAction, TcpRule, TcpStats};
use crate::RuleError;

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
    pub(super) rule: TcpRule,
    /// Since then it touches nothing new.
    pub(super) wound_down: OnceLock<Instant>,
    state: Mutex<(ChaCha8Rng, TcpStats)>,
}

impl LiveRule {
    fn new(id: u64, rule: TcpRule) -> Result<Arc<Self>, RuleError> {
        let state = Mutex::new((ChaCha8Rng::seed_from_u64(rule.seed), TcpStats::default()));
        Ok(Arc::new(Self { id, rule: rule.checked()?, wound_down: OnceLock::new(), state }))
    }

    /// Decides on one connection. If it is drawn, gives the seed for what is done to it.
    pub(super) fn draw(&self) -> Option<u64> {
        if self.wound_down.get().is_some() {
            return None;
        }
        let (random, stats) = &mut *self.lock();
        let (chance, seed) = (fraction(random.next_u64()), random.next_u64());
        let is_drawn = chance < self.rule.percent / 100.0;
        stats.seen += 1;
        stats.drawn += u64::from(is_drawn);
        is_drawn.then_some(seed)
    }

    pub(super) fn count(&self, add: impl FnOnce(&mut TcpStats)) {
        add(&mut self.lock().1);
    }

    fn lock(&self) -> MutexGuard<'_, (ChaCha8Rng, TcpStats)> {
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

    /// Still works after disarming, and after the proxy has gone.
    pub fn stats(&self) -> TcpStats {
        self.rule.lock().1
    }
}

impl Drop for ArmedTcp {
    fn drop(&mut self) {
        self.disarm();
    }
}
