//! The waits that rules have drawn for one call.

use std::rc::Rc;
use std::sync::Arc;
use std::time::{Duration, Instant};

use crate::connection::FaultWatch;
use crate::rule::LiveRule;
use crate::timer;

/// One rule's wait. It counts only once it begins, since the caller may have left by then.
#[derive(Clone)]
pub(super) struct Delay {
    rule: Arc<LiveRule>,
    time: Duration,
    connection: Option<FaultWatch>,
}

impl Delay {
    /// A wait of `delay` and the share `spread` of `jitter`. One of no time, as at the foot of a ramp, proves nothing
    /// and is left out.
    pub(super) fn due(
        rule: &Arc<LiveRule>,
        delay: Duration,
        jitter: Duration,
        spread: f64,
        connection: Option<&FaultWatch>,
    ) -> Option<Self> {
        (delay + jitter > Duration::ZERO).then(|| {
            rule.record(|stats| stats.due += 1);
            Self { rule: rule.clone(), time: delay + jitter.mul_f64(spread), connection: connection.cloned() }
        })
    }

    /// Ends after its time, or when the rule is released. Dropping the future records a caller that
    /// gave up, and `asked` is when that caller's call came.
    pub(super) async fn wait(&self, asked: Instant) {
        if self.rule.released.is_cancelled() {
            return;
        }
        let began = self.rule.with_counters(|counters| counters.begin_wait());
        let mut wait = Wait { delay: self, asked, began, served: false };
        wait.served = self.sleep_from(began).await;
    }

    /// Gives `false` if the rule is released first.
    async fn sleep_from(&self, start: Instant) -> bool {
        self.rule.released.run_until_cancelled(timer::sleep_until(start + self.time)).await.is_some()
    }
}

/// A wait under way. Dropping it records the time, so no way out can skip that.
struct Wait<'delay> {
    delay: &'delay Delay,
    asked: Instant,
    began: Instant,
    served: bool,
}

impl Drop for Wait<'_> {
    fn drop(&mut self) {
        let Delay { rule, connection, .. } = self.delay;
        let has_given_up =
            !rule.released.is_cancelled() && !connection.as_ref().is_some_and(FaultWatch::was_cut);
        let gave_up_after = has_given_up.then(|| self.asked.elapsed());
        rule.with_counters(|counters| counters.end_wait(self.began, self.served, gave_up_after));
    }
}

/// The waits that are due before an answer, one after the other. There is at least one.
#[derive(Clone)]
pub(crate) struct Delays {
    each: Rc<[Delay]>,
    /// When the call came.
    asked: Instant,
}

impl Delays {
    pub(super) fn of(each: Vec<Delay>, asked: Instant) -> Option<Self> {
        (!each.is_empty()).then(|| Self { each: each.into(), asked })
    }

    /// Makes the caller wait, and records that. To be dropped if the caller leaves.
    pub(crate) async fn wait(&self) {
        for delay in self.each.iter() {
            delay.wait(self.asked).await;
        }
    }

    /// Waits as long for a later part of the answer, which came at `arrived`, and records nothing.
    pub(crate) async fn follow(self, mut arrived: Instant) {
        for delay in self.each.iter() {
            if delay.sleep_from(arrived).await {
                arrived += delay.time;
            }
        }
    }

    /// Returns once every rule has let go.
    pub(crate) async fn released(&self) {
        for delay in self.each.iter() {
            delay.rule.released.cancelled().await;
        }
    }

    pub(crate) fn are_released(&self) -> bool {
        self.each.iter().all(|delay| delay.rule.released.is_cancelled())
    }
}
