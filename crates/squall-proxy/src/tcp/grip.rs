//! Which rules hold one connection, kept in step with the proxy's list.

use std::cell::Cell;
use std::pin::Pin;
use std::rc::Rc;
use std::sync::Arc;
use std::task::Context;
use std::time::Duration;

use tokio_util::sync::WaitForCancellationFutureOwned;

use super::list::{LiveRule, Snapshot, fraction};
use super::{TcpAction, TcpRules};

/// One rule's hold on one connection.
pub(super) struct Grip {
    pub(super) live: Arc<LiveRule>,
    seed: u64,
    touched: Cell<bool>,
}

impl Grip {
    fn draw(live: &Arc<LiveRule>) -> Option<Rc<Self>> {
        Some(Rc::new(Self { seed: live.draw()?, live: live.clone(), touched: Cell::new(false) }))
    }

    pub(super) fn action(&self) -> TcpAction {
        self.live.rule.action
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
    pub(super) held: Vec<Rc<Grip>>,
}

impl<'proxy> Grips<'proxy> {
    pub(super) fn new(list: &'proxy TcpRules) -> Self {
        let snapshot = list.0.load_full();
        let held = snapshot.rules.iter().filter_map(Grip::draw).collect();
        Self { list, snapshot, wake_on_change: None, held }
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
                self.held = latest.rules.iter().filter_map(|live| self.grip_of(live)).collect();
                (self.snapshot, self.wake_on_change) = (latest, Some(replaced));
                return true;
            }
        }
    }

    fn grip_of(&self, live: &Arc<LiveRule>) -> Option<Rc<Grip>> {
        if self.snapshot.rules.iter().any(|known| Arc::ptr_eq(known, live)) {
            self.held.iter().find(|grip| Arc::ptr_eq(&grip.live, live)).cloned()
        } else if live.rule.action == TcpAction::Refuse {
            None
        } else {
            Grip::draw(live)
        }
    }
}
