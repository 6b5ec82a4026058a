//! Which rules hold one connection, kept in step with the proxy's list.

use std::cell::Cell;
use std::pin::Pin;
use std::rc::Rc;
use std::sync::Arc;
use std::task::Context;
use std::time::{Duration, Instant};

use tokio_util::sync::WaitForCancellationFutureOwned;

use super::list::{LiveRule, Snapshot, Tuning, fraction};
use super::{TcpAction, TcpRules};

/// One rule's hold on one connection, which counts while the rule's `percent` is above `place`.
pub(super) struct Grip {
    pub(super) live: Arc<LiveRule>,
    place: f64,
    seed: u64,
    tuning: Cell<Tuning>,
    was_chosen: Cell<bool>,
    touched: Cell<bool>,
}

impl Grip {
    fn draw(live: &Arc<LiveRule>) -> Option<Rc<Self>> {
        let (place, seed) = live.draw()?;
        let tuning = Cell::new(live.tuning());
        let was_chosen = Cell::new(false);
        let touched = Cell::new(false);
        Some(Rc::new(Self { live: live.clone(), place, seed, tuning, was_chosen, touched }))
    }

    /// Catches up with the rule, and says whether it chooses this connection.
    fn holds(&self) -> bool {
        self.tuning.set(self.live.tuning());
        let is_chosen = self.place < self.tuning.get().percent / 100.0;
        if is_chosen && !self.was_chosen.replace(true) {
            self.live.count(|stats| stats.drawn += 1);
        }
        is_chosen
    }

    pub(super) fn action(&self) -> TcpAction {
        self.tuning.get().action
    }

    pub(super) fn action_at(&self, moment: Instant) -> TcpAction {
        if moment >= self.tuning.get().since { self.action() } else { self.live.action_at(moment) }
    }

    pub(super) fn touch(&self) {
        if !self.touched.replace(true) {
            self.live.count(|stats| stats.touched += 1);
        }
    }

    pub(super) fn record(&self, bytes: usize, time: Duration) {
        self.live.count(|stats| {
            stats.acts += 1;
            stats.bytes += bytes as u64;
            stats.time = stats.time.saturating_add(time);
        });
    }

    /// Uniform in `0..1`, and the same whenever `number` is, so that no draw has to be stored (SplitMix64).
    pub(super) fn random(&self, number: u64) -> f64 {
        let mut mixed = self.seed.wrapping_add(number.wrapping_mul(0x9e37_79b9_7f4a_7c15));
        mixed = (mixed ^ (mixed >> 30)).wrapping_mul(0xbf58_476d_1ce4_e5b9);
        mixed = (mixed ^ (mixed >> 27)).wrapping_mul(0x94d0_49bb_1331_11eb);
        fraction(mixed ^ (mixed >> 31))
    }
}

pub(super) struct Grips<'proxy> {
    list: &'proxy TcpRules,
    snapshot: Arc<Snapshot>,
    /// Polled once for each snapshot: its only job is to wake this task.
    wake_on_change: Option<Pin<Box<WaitForCancellationFutureOwned>>>,
    /// One for each rule that has drawn for this connection.
    met: Vec<Rc<Grip>>,
    /// Those of `met` that chose it.
    pub(super) held: Vec<Rc<Grip>>,
}

impl<'proxy> Grips<'proxy> {
    pub(super) fn new(list: &'proxy TcpRules) -> Self {
        let snapshot = list.0.load_full();
        let met: Vec<_> = snapshot.rules.iter().filter_map(Grip::draw).collect();
        Self { list, snapshot, wake_on_change: None, held: holding(&met), met }
    }

    /// False until the first [`Self::refresh`], since nothing has been told of `held` before it.
    pub(super) fn are_current(&self) -> bool {
        self.wake_on_change.is_some() && Arc::ptr_eq(&self.list.0.load(), &self.snapshot)
    }

    /// Catches up with the list, and says whether `held` may have changed. The first call says so too.
    pub(super) fn refresh(&mut self, cx: &mut Context<'_>) -> bool {
        if self.are_current() {
            return false;
        }
        loop {
            let latest = self.list.0.load_full();
            let mut replaced = Box::pin(latest.replaced.clone().cancelled_owned());
            if replaced.as_mut().poll(cx).is_pending() {
                self.met = latest.rules.iter().filter_map(|live| self.grip_of(live)).collect();
                self.held = holding(&self.met);
                (self.snapshot, self.wake_on_change) = (latest, Some(replaced));
                return true;
            }
        }
    }

    fn grip_of(&self, live: &Arc<LiveRule>) -> Option<Rc<Grip>> {
        if live.rule.action == TcpAction::Refuse {
            None
        } else if self.snapshot.rules.iter().any(|known| Arc::ptr_eq(known, live)) {
            self.met.iter().find(|grip| Arc::ptr_eq(&grip.live, live)).cloned()
        } else {
            Grip::draw(live)
        }
    }
}

fn holding(met: &[Rc<Grip>]) -> Vec<Rc<Grip>> {
    met.iter().filter(|grip| grip.holds()).cloned().collect()
}
