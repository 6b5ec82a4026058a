//! One fault's life, on a task of its own so that a slow fault delays nothing else.
//!
//! However it ends, by an error, a cancellation or a panic, its leases are released.

use std::convert::Infallible;
use std::panic::AssertUnwindSafe;
use std::sync::Arc;
use std::time::Duration;

use futures_util::FutureExt;
use squall_core::Error;
use squall_core::fault::{
    Active, Context, Effect, Fault, Holder, Ledger, Leftover, Moment, Ramp, Recovery, Reversal,
};
use squall_core::policy::Grants;
use squall_core::scenario::ClusterView;
use tokio::sync::{Notify, mpsc, watch};
use tokio::time::{Instant, sleep, timeout};
use tokio_util::sync::CancellationToken;

use crate::plan::resolve;

const START_LIMIT: Duration = Duration::from_secs(600);
const STOP_LIMIT: Duration = Duration::from_secs(10);
const OBSERVE_EVERY: Duration = Duration::from_millis(100);

const MEASURE_EVERY: Duration = Duration::from_millis(500);

pub(super) struct Report {
    pub(super) fault: usize,
    pub(super) step: Step,
}

/// Every fault that is started reports `Undone` and then `Done`.
pub(super) enum Step {
    Acting,
    Underway {
        targets: Vec<String>,
    },
    InPlace {
        targets: Vec<String>,
    },
    CannotStart(Error),
    /// Its effect so far.
    Measured(Effect),
    Lost(String),
    Crashed,
    Undone {
        leftovers: Vec<Leftover>,
    },
    /// The run has only its target's recovery left to wait for.
    Awaited(String),
    Done {
        effect: Option<Effect>,
    },
}

pub(super) struct FaultTask {
    pub(super) index: usize,
    pub(super) fault: Arc<dyn Fault>,
    pub(super) cx: Context,
    pub(super) grants: Grants,
    pub(super) ledger: Arc<dyn Ledger>,
    pub(super) stop: CancellationToken,
    pub(super) release: CancellationToken,
    pub(super) moment: watch::Receiver<Moment>,
    /// Cancelled when the run will come to no verdict, and so waits for no recovery.
    pub(super) abandon: CancellationToken,
    pub(super) report: mpsc::Sender<Report>,
}

fn effect_of(active: &Option<Box<dyn Active>>) -> Option<Effect> {
    std::panic::catch_unwind(AssertUnwindSafe(|| active.as_ref().map(|active| active.effect())))
        .unwrap_or_default()
}

impl FaultTask {
    pub(super) fn spawn(self, reversal: Reversal) {
        // A fault in our own process is in place on return, so stacked faults keep the file's order.
        let mut life = Box::pin(self.live());
        if reversal != Reversal::InProcess
            || tokio::task::unconstrained(life.as_mut()).now_or_never().is_none()
        {
            tokio::spawn(life);
        }
    }

    async fn live(self) {
        let mut active = match AssertUnwindSafe(self.until_stopped()).catch_unwind().await {
            Ok(active) => active,
            Err(_) => {
                self.tell(Step::Crashed).await;
                None
            }
        };
        let leftovers = self.ledger.release(Holder::Fault(self.index)).await;
        // One that was cut short has not yet said what the undo does not take back.
        let effect = effect_of(&active).filter(|effect| !effect.lasting.is_empty());
        if let Some(effect) = effect {
            self.tell(Step::Measured(effect)).await;
        }
        self.tell(Step::Undone { leftovers }).await;
        if let Some(active) = &mut active {
            let recovery = AssertUnwindSafe(self.follow_recovery(active.as_mut())).catch_unwind();
            if let Some(Err(_)) = self.abandon.run_until_cancelled(recovery).await {
                self.tell(Step::Crashed).await;
            }
        }
        self.release.cancelled().await;
        let effect = effect_of(&active);
        drop(active);
        self.tell(Step::Done { effect }).await;
    }

    async fn until_stopped(&self) -> Option<Box<dyn Active>> {
        let too_slow = || Err(Error::failed("it was not in place within 10 minutes"));
        let mut active = None;
        let started = self.stop.run_until_cancelled(timeout(START_LIMIT, self.start(&mut active))).await;
        let ending = match (started.map(|started| started.unwrap_or_else(|_| too_slow())), &mut active) {
            (Some(Ok(())), Some(active)) => {
                self.stop.run_until_cancelled(self.until_lost(active.as_mut())).await.map(Step::Lost)
            }
            (Some(Err(error)), _) => Some(Step::CannotStart(error)),
            _ => None,
        };
        if let Some(step) = ending {
            self.tell(step).await;
            self.stop.cancelled().await;
        }
        // If it hangs here, its leases are released all the same.
        let _ = timeout(STOP_LIMIT, active.as_mut()?.stop()).await;
        active
    }

    /// Policy sees the very target that is then acted on. `active` is set as soon as there is an effect to tell of.
    async fn start(&self, active: &mut Option<Box<dyn Active>>) -> Result<(), Error> {
        let plan = resolve(self.fault.as_ref(), &self.cx.site).await?;
        self.grants.check(&plan.needs).map_err(Error::refused)?;
        if let Some(cluster) = self.cx.site.resources.get::<ClusterView>() {
            cluster.0.heed_halt(&[self.fault.declaration().needs, plan.needs].concat()).await?;
        }
        self.tell(Step::Acting).await;
        let active = active.insert(self.fault.inject(plan.target, &self.cx).await?);
        let underway = Notify::new();
        let signal = || underway.notify_one();
        let announce = async {
            underway.notified().await;
            self.tell(Step::Underway { targets: plan.targets.clone() }).await;
            std::future::pending::<Infallible>().await
        };
        tokio::select! {
            biased;
            never = announce => match never {},
            completed = active.complete(&signal) => completed?,
        }
        self.tell(Step::Measured(active.effect())).await;
        self.tell(Step::InPlace { targets: plan.targets }).await;
        Ok(())
    }

    async fn until_lost(&self, active: &mut dyn Active) -> String {
        let began = Instant::now();
        let mut ramp = self.cx.site.ramp.as_ref();
        let mut told = began;
        loop {
            sleep(if ramp.is_some() { Ramp::STEP } else { OBSERVE_EVERY }).await;
            if let Some(moving) = ramp {
                let value = moving.at(began.elapsed());
                if let Err(reason) = active.adjust(value).await {
                    return reason.to_string();
                }
                ramp = ramp.filter(|_| value != moving.to);
            }
            if let Some(reason) = active.observe().await {
                return reason;
            }
            if told.elapsed() >= MEASURE_EVERY {
                told = Instant::now();
                self.tell(Step::Measured(active.effect())).await;
            }
        }
    }

    async fn follow_recovery(&self, active: &mut dyn Active) {
        let mut has_told = false;
        loop {
            let moment = *self.moment.borrow();
            match active.follow_recovery(moment).await {
                Recovery::Over => return,
                Recovery::Waiting(reason) if moment == Moment::AfterPhases && !has_told => {
                    has_told = true;
                    self.tell(Step::Awaited(reason)).await;
                }
                Recovery::Waiting(_) | Recovery::Watching => {}
            }
            sleep(OBSERVE_EVERY).await;
        }
    }

    async fn tell(&self, step: Step) {
        // The timeline outlives every fault.
        let _ = self.report.send(Report { fault: self.index, step }).await;
    }
}
