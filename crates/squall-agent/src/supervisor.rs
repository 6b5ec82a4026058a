//! Supervises one fault inside an agent: it follows the runner's control lines, and decides when the fault ends.

use std::convert::Infallible;
use std::future::pending;
use std::sync::OnceLock;
use std::time::Duration;

use squall_core::fault::{Effect, PeerAddresses, Ramp};
use squall_core::policy::Need;
use squall_core::units::Quantity;
use squall_core::{Error, failed};
use squall_lifecycle::{Queries, Step, Supervisor};
use tokio::io::AsyncRead;
use tokio::sync::Notify;
use tokio::sync::watch::{Receiver, Sender};
use tokio::time::sleep;
use tokio_util::sync::CancellationToken;

use crate::ledger::FileLedger;
use crate::protocol::{Control, ExitReason, Inbox, Request, Status};

/// Why the agent ends its fault.
enum StopCause {
    Requested,
    /// The fault has noticed this loss itself, so its effect allows for it.
    Lost(String),
    /// A reason that the fault knows nothing of, so the agent must say that it has not landed.
    Interrupted(String),
    Failed(Error),
}

pub(crate) struct AgentSupervisor<'a> {
    request: &'a Request,
    status: &'a Sender<Status>,
    control: Sender<Control>,
    in_place: Notify,
    queries: Queries,
    /// The first cause, after which `stop` is cancelled.
    cause: OnceLock<StopCause>,
    pub(crate) stop: CancellationToken,
}

impl<'a> AgentSupervisor<'a> {
    pub(crate) fn new(request: &'a Request, status: &'a Sender<Status>) -> Self {
        Self {
            request,
            status,
            control: Sender::default(),
            in_place: Notify::new(),
            queries: Queries::default(),
            cause: OnceLock::new(),
            stop: CancellationToken::new(),
        }
    }

    /// The runner's latest line.
    pub(crate) fn control(&self) -> Receiver<Control> {
        self.control.subscribe()
    }

    fn stop_for(&self, cause: StopCause) {
        self.cause.get_or_init(|| cause);
        self.stop.cancel();
    }

    /// Stops the fault when the runner asks or falls silent, when another process ends it, or after `term`.
    pub(crate) async fn watch(
        &self,
        mut inbox: Inbox<impl AsyncRead + Unpin>,
        ledger: &FileLedger,
        peers: &PeerAddresses,
        term: Option<Duration>,
    ) -> Infallible {
        let follow_runner = async {
            loop {
                match inbox.receive().await {
                    Ok(Control { stop: true, .. }) => return StopCause::Requested,
                    Ok(mut control) => {
                        control.peers.take().into_iter().for_each(|addresses| peers.set(addresses));
                        self.control.send_replace(control);
                    }
                    Err(error) => return StopCause::Interrupted(error.message),
                }
            }
        };
        let ended_from_outside = async {
            while !ledger.is_ended() {
                sleep(Ramp::STEP).await;
            }
        };
        let deadline = async {
            self.in_place.notified().await;
            match term {
                Some(term) => sleep(term).await,
                None => pending().await,
            }
        };
        self.stop_for(tokio::select! {
            cause = follow_runner => cause,
            never = self.answer_queries() => match never {},
            () = ended_from_outside => StopCause::Interrupted("it was undone from outside".to_owned()),
            () = deadline => StopCause::Interrupted("the agent's own deadline passed".to_owned()),
        });
        pending().await
    }

    async fn answer_queries(&self) -> Infallible {
        let mut control = self.control();
        let mut answered = None;
        while let Ok(query) = control.wait_for(|line| line.query > answered).await.map(|line| line.query) {
            self.queries.ask().await;
            answered = query;
            self.status.send_modify(|status| status.answered = answered);
        }
        pending().await
    }

    /// Records the final effect of a fault that has been undone, and says why it ended.
    pub(crate) fn conclude(self, effect: Option<Effect>) -> ExitReason {
        let (effect, reason) = match self.cause.into_inner().unwrap_or(StopCause::Requested) {
            StopCause::Requested => (effect, ExitReason::Stopped),
            StopCause::Lost(why) => (effect, ExitReason::Lost(why)),
            StopCause::Interrupted(why) => {
                (effect.map(|effect| effect.unless_lost(Some(&why))), ExitReason::Interrupted(why))
            }
            StopCause::Failed(error) => return error.into(),
        };
        self.status.send_modify(|status| status.effect = effect);
        reason
    }
}

impl Supervisor for AgentSupervisor<'_> {
    /// The runner has checked the grant for a pod as a whole, which covers the pod's containers.
    async fn admit(&self, needs: &[Need]) -> Result<(), Error> {
        let is_covered = |need: &Need| matches!(need, Need::Container(_)) && self.request.container.is_some();
        self.request.grants.check(needs.iter().filter(|need| !is_covered(need))).map_err(Error::refused)
    }

    /// The runner moves the ramp, so that all targets are at the same value.
    fn ramp_value(&self, _: Duration) -> Option<Quantity> {
        self.control.borrow().value
    }

    fn queries(&self) -> Option<&Queries> {
        Some(&self.queries)
    }

    fn before_undo(&self, effect: Option<Effect>) {
        if matches!(self.cause.get(), Some(StopCause::Requested)) {
            self.status.send_modify(|status| (status.effect, status.has_lasted) = (effect, true));
        }
    }

    async fn report(&self, step: Step) {
        match step {
            Step::Measured(effect) if !self.stop.is_cancelled() => {
                self.status.send_modify(|status| status.effect = Some(effect));
            }
            Step::Undone { leftovers } => {
                self.status
                    .send_modify(|status| status.is_undone = status.has_lasted && leftovers.is_empty());
            }
            Step::InPlace { .. } => self.in_place.notify_one(),
            Step::Lost(why) => self.stop_for(StopCause::Lost(why)),
            Step::CannotRamp(error) => self.stop_for(StopCause::Interrupted(error.to_string())),
            Step::CannotStart(error) => self.stop_for(StopCause::Failed(error)),
            Step::Crashed => self.stop_for(StopCause::Failed(failed!("it crashed"))),
            _ => {}
        }
    }
}
