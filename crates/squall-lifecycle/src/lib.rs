//! The steps of one fault: plan, policy, start, watch, stop, undo and recovery.
//!
//! The engine runs them for a fault on this machine, and the agent for one that it was sent. However a fault ends,
//! whether by an error, a cancellation or a panic, its leases are released.
//!
//! This crate is internal to the `squall` binary and offers no stable Rust API.

mod query;
#[cfg(test)]
mod tests;

use std::convert::Infallible;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::time::Duration;

use futures_util::FutureExt;
use squall_core::fault::{
    Active, Context, Effect, Fault, Holder, Ledger, Leftover, Moment, Plan, Ramp, Recovery, Site,
};
use squall_core::policy::Need;
use squall_core::units::Quantity;
use squall_core::{Error, failed};
use tokio::sync::{Notify, watch};
use tokio::time::{Instant, sleep, timeout};
use tokio_util::sync::CancellationToken;
use tracing::debug;

use self::query::Listener;
pub use self::query::{Queries, Query};

const PLAN_LIMIT: Duration = Duration::from_secs(30);
const START_LIMIT: Duration = Duration::from_secs(600);
/// How often a fault is observed and its ramp is moved.
const TICK: Duration = Ramp::STEP;
/// How long a query may hold up a fault's watch. Whoever asks gives up sooner, and so never takes a late answer for new.
const REFRESH_LIMIT: Duration = Duration::from_secs(3);
const MEASURE_EVERY: Duration = Duration::from_millis(500);

/// What has happened to a fault. Every fault that is run reports `Undone`, and after its recovery `Done`.
#[derive(Debug)]
pub enum Step {
    /// Policy has allowed the fault, which is about to change something.
    Acting,
    /// A gradual fault has made its first change, and is not yet in place.
    Underway {
        targets: Vec<String>,
    },
    InPlace {
        targets: Vec<String>,
    },
    CannotStart(Error),
    /// The fault's effect so far.
    Measured(Effect),
    /// The step before this one was the measurement that the query asked for.
    Answered(Query),
    /// The fault has noticed that its target or its worker is gone, and its effect allows for that.
    Lost(String),
    /// The fault could not move to the next value of its ramp.
    CannotRamp(Error),
    /// The fault's own code has panicked.
    Crashed,
    /// The fault's leases are released, except for the leftovers.
    Undone {
        leftovers: Vec<Leftover>,
    },
    /// The run has only the recovery of this fault's target left to wait for.
    Awaited(String),
    Done {
        effect: Option<Effect>,
    },
}

/// Whoever runs a fault: it applies policy, sets the pace of the ramp, and is told of each step.
pub trait Supervisor: Sync {
    /// Decides whether the fault may act. `needs` are those of the very target that is then acted on.
    fn admit(&self, needs: &[Need]) -> impl Future<Output = Result<(), Error>> + Send;

    /// The value that the fault's main parameter should have once the fault has been in place for `elapsed`.
    fn ramp_value(&self, elapsed: Duration) -> Option<Quantity>;

    /// Where requests for a new measurement come from, if anybody makes them.
    fn queries(&self) -> Option<&Queries> {
        None
    }

    /// Gets the fault's last measurement, if it has acted, before an undo that may take long.
    fn before_undo(&self, _effect: Option<Effect>) {}

    fn report(&self, step: Step) -> impl Future<Output = ()> + Send;
}

/// Finds a fault's target within a time limit, and changes nothing.
pub async fn resolve(fault: &dyn Fault, site: &Site) -> Result<Plan, Error> {
    let too_slow = |_| failed!("its target could not be found within {}s", PLAN_LIMIT.as_secs());
    timeout(PLAN_LIMIT, fault.resolve(site)).await.map_err(too_slow)?
}

/// One fault, with all that it takes to run it.
pub struct Lifecycle<'a, S> {
    pub supervisor: &'a S,
    pub fault: &'a dyn Fault,
    pub cx: &'a Context,
    /// The ledger in which `cx.leases` takes leases for `holder`.
    pub ledger: &'a dyn Ledger,
    pub holder: Holder,
    /// Ends the fault. A fault that is lost or cannot start waits for it too, so the supervisor orders the undos.
    pub stop: &'a CancellationToken,
    /// How long the fault's last measurement may delay its undo.
    pub stop_limit: Duration,
}

/// A fault whose leases have been released. Dropping it lets go of what the fault holds in this process.
pub struct UndoneFault(Option<Box<dyn Active>>);

impl<S: Supervisor> Lifecycle<'_, S> {
    /// Starts the fault, keeps it until `stop` is cancelled, and undoes it.
    pub async fn run(&self) -> UndoneFault {
        let undone = match AssertUnwindSafe(self.until_stopped()).catch_unwind().await {
            Ok(active) => UndoneFault(active),
            Err(_) => {
                self.supervisor.report(Step::Crashed).await;
                UndoneFault(None)
            }
        };
        self.supervisor.before_undo(undone.effect());
        let leftovers = self.ledger.release(self.holder).await;
        // A fault that was cut short has not yet said what the undo does not take back.
        if let Some(effect) = undone.effect().filter(|effect| !effect.lasting.is_empty()) {
            self.supervisor.report(Step::Measured(effect)).await;
        }
        self.supervisor.report(Step::Undone { leftovers }).await;
        undone
    }

    async fn until_stopped(&self) -> Option<Box<dyn Active>> {
        let mut active = None;
        let life = async {
            let step = match timeout(START_LIMIT, self.start(&mut active)).await {
                Ok(Ok(active)) => self.until_lost(active).await,
                Ok(Err(error)) => Step::CannotStart(error),
                Err(_) => Step::CannotStart(failed!("it was not in place within 10 minutes")),
            };
            debug!(holder = ?self.holder, "the fault did not last until it was told to stop");
            step
        };
        if let Some(step) = self.stop.run_until_cancelled(life).await {
            self.supervisor.report(step).await;
            self.stop.cancelled().await;
        }
        if timeout(self.stop_limit, active.as_mut()?.stop()).await.is_err() {
            debug!(holder = ?self.holder, "the fault did not stop in time, and is undone all the same");
        }
        active
    }

    /// Fills `slot` as soon as there is an effect to report, which may be before the start fails or is cancelled.
    async fn start<'s>(&self, slot: &'s mut Option<Box<dyn Active>>) -> Result<&'s mut dyn Active, Error> {
        let Plan { target, targets, needs, .. } = resolve(self.fault, &self.cx.site).await?;
        self.supervisor.admit(&needs).await?;
        self.supervisor.report(Step::Acting).await;
        let active = slot.insert(self.fault.inject(target, self.cx).await?);
        let underway = Notify::new();
        let signal = || underway.notify_one();
        let announce = async {
            underway.notified().await;
            self.supervisor.report(Step::Underway { targets: targets.clone() }).await;
            std::future::pending::<Infallible>().await
        };
        tokio::select! {
            biased;
            never = announce => match never {},
            completed = active.complete(&signal) => completed?,
        }
        self.supervisor.report(Step::Measured(active.effect())).await;
        self.supervisor.report(Step::InPlace { targets }).await;
        Ok(active.as_mut())
    }

    async fn until_lost(&self, active: &mut dyn Active) -> Step {
        let began = Instant::now();
        let mut last_measured = began;
        let mut value = None;
        let mut queries = Listener::to(self.supervisor.queries());
        loop {
            let query = timeout(TICK, queries.next()).await.ok();
            let wanted = self.supervisor.ramp_value(began.elapsed());
            if let Some(wanted) = wanted.filter(|_| wanted != value) {
                value = Some(wanted);
                if let Err(error) = active.adjust(wanted).await {
                    return Step::CannotRamp(error);
                }
            }
            if query.is_some() && timeout(REFRESH_LIMIT, active.refresh()).await.is_err() {
                debug!(holder = ?self.holder, "the fault's latest figures did not come in time");
            }
            if let Some(reason) = active.observe().await {
                // This is the last measurement until the fault ends, and it allows for the loss.
                self.supervisor.report(Step::Measured(active.effect())).await;
                return Step::Lost(reason);
            }
            // A search's trial may be waiting to hear that the fault has landed.
            if query.is_some() || last_measured.elapsed() >= MEASURE_EVERY || began.elapsed() < MEASURE_EVERY
            {
                last_measured = Instant::now();
                self.supervisor.report(Step::Measured(active.effect())).await;
            }
            if let Some(query) = query {
                self.supervisor.report(Step::Answered(query)).await;
            }
        }
    }
}

impl UndoneFault {
    /// The fault's effect. `None` if the fault never acted, or if it panics.
    pub fn effect(&self) -> Option<Effect> {
        catch_unwind(AssertUnwindSafe(|| self.0.as_ref().map(|active| active.effect()))).unwrap_or_default()
    }

    /// Lets the fault watch its target until that has recovered or its time is up. `moment` follows the run.
    pub async fn follow_recovery(&mut self, supervisor: &impl Supervisor, moment: &watch::Receiver<Moment>) {
        let Some(active) = &mut self.0 else { return };
        let follow = async {
            let mut has_reported = false;
            loop {
                let moment = *moment.borrow();
                match active.follow_recovery(moment).await {
                    Recovery::Over => return,
                    Recovery::Waiting(reason) if moment == Moment::AfterPhases && !has_reported => {
                        has_reported = true;
                        supervisor.report(Step::Awaited(reason)).await;
                    }
                    Recovery::Waiting(_) | Recovery::Watching => {}
                }
                sleep(TICK).await;
            }
        };
        if AssertUnwindSafe(follow).catch_unwind().await.is_err() {
            supervisor.report(Step::Crashed).await;
        }
    }

    /// Lets go of the fault, and reports its final effect.
    pub async fn finish(self, supervisor: &impl Supervisor) {
        let effect = self.effect();
        drop(self);
        supervisor.report(Step::Done { effect }).await;
    }
}
