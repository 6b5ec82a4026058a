//! A drain while it removes pods. That may take minutes, in which the run is already being judged and may end.

use std::time::Duration;

use async_trait::async_trait;
use squall_core::Error;
use squall_core::fault::{Active, Effect, Moment, Recovery};
use tokio::time::Instant;

use super::aftermath::Aftermath;
use super::floor::Floor;
use super::removal::Removal;

/// After this it gives up the pods that remain, since the engine allows a fault ten minutes to start.
const DRAIN_LIMIT: Duration = Duration::from_secs(570);

pub(super) struct Draining {
    /// `None` once `aftermath` knows what became of the pods.
    pub(super) removal: Option<Removal>,
    /// How many of the pods are removed in each turn.
    pub(super) turns: Vec<usize>,
    /// What must be met between turns.
    pub(super) floor: Option<Floor>,
    pub(super) patience: Duration,
    pub(super) aftermath: Aftermath,
}

impl Draining {
    /// After a turn that goes wrong, the remaining pods are blocked.
    async fn empty(&mut self, underway: &(dyn Fn() + Sync)) {
        let deadline = Instant::now() + DRAIN_LIMIT;
        let mut done = 0;
        let Some(removal) = &mut self.removal else { return };
        for pods in &self.turns {
            if let Some(floor) = self.floor.as_ref().filter(|_| done > 0) {
                if !removal.has_cleared(0..done) {
                    return removal.give_up(done, "an earlier node kept some of its pods");
                }
                let limit = self.patience.min(deadline.saturating_duration_since(Instant::now()));
                if let Err(why) = floor.wait(&removal.cluster, limit).await {
                    return removal.give_up(done, &why);
                }
            }
            removal.persist(done..done + pods, self.patience, deadline, underway).await;
            done += pods;
        }
    }

    fn conclude(&mut self) -> Result<(), Error> {
        self.removal.take().map_or(Ok(()), |removal| removal.conclude(&mut self.aftermath))
    }
}

#[async_trait]
impl Active for Draining {
    /// Time in which a budget holds back every pod is no time under the fault.
    async fn complete(&mut self, underway: &(dyn Fn() + Sync)) -> Result<(), Error> {
        self.empty(underway).await;
        self.conclude()
    }

    async fn observe(&mut self) -> Option<String> {
        self.aftermath.observe().await
    }

    async fn stop(&mut self) {
        // If the drain was cut short, its effect says that it has not landed, which is all that an error would add.
        let _ = self.conclude();
        self.aftermath.stop().await;
    }

    async fn follow_recovery(&mut self, moment: Moment) -> Recovery {
        self.aftermath.follow_recovery(moment).await
    }

    fn effect(&self) -> Effect {
        self.aftermath.effect()
    }
}
