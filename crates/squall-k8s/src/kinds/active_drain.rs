//! A drain while it removes pods. That may take minutes, in which the run is already being judged and may end.

use std::time::Duration;

use async_trait::async_trait;
use squall_core::Error;
use squall_core::fault::{Active, Effect, Moment, Recovery};
use tokio::time::Instant;

use super::min_ready::MinReady;
use super::monitor::Monitor;
use super::removal::Removal;

/// How long a drain may take before it gives up the remaining pods. A fault has ten minutes to start.
const DRAIN_LIMIT: Duration = Duration::from_secs(570);

pub(super) struct ActiveDrain {
    /// The pods to remove. It is `None` once `monitor` has been told what became of them.
    pub(super) removal: Option<Removal>,
    /// How many of the pods are removed in each batch.
    pub(super) batches: Vec<usize>,
    /// The Ready pods that there must be between batches.
    pub(super) min_ready: Option<MinReady>,
    pub(super) ready_timeout: Duration,
    pub(super) monitor: Monitor,
}

impl ActiveDrain {
    /// Removes the pods. After a batch that goes wrong, the remaining pods count as blocked.
    async fn remove_all(&mut self, underway: &(dyn Fn() + Sync)) {
        let deadline = Instant::now() + DRAIN_LIMIT;
        let mut done = 0;
        let Some(removal) = &mut self.removal else { return };
        for pods in &self.batches {
            if let Some(min_ready) = self.min_ready.as_ref().filter(|_| done > 0) {
                if !removal.has_cleared(0..done) {
                    return removal.give_up(done, "an earlier node kept some of its pods");
                }
                let limit = self.ready_timeout.min(deadline.saturating_duration_since(Instant::now()));
                if let Err(why) = min_ready.wait(&removal.cluster, limit).await {
                    return removal.give_up(done, &why.message);
                }
            }
            removal.remove_with_retries(done..done + pods, self.ready_timeout, deadline, underway).await;
            done += pods;
        }
    }

    fn conclude(&mut self) -> Result<(), Error> {
        self.removal.take().map_or(Ok(()), |removal| removal.conclude(&mut self.monitor))
    }
}

#[async_trait]
impl Active for ActiveDrain {
    /// Time in which a budget holds back every pod is no time under the fault.
    async fn complete(&mut self, underway: &(dyn Fn() + Sync)) -> Result<(), Error> {
        self.remove_all(underway).await;
        self.conclude()?;
        self.monitor.complete(underway).await
    }

    async fn observe(&mut self) -> Option<String> {
        self.monitor.observe().await
    }

    async fn stop(&mut self) {
        // If the drain was cut short, its effect says that it has not landed, which is all that an error would add.
        let _ = self.conclude();
        self.monitor.stop().await;
    }

    async fn follow_recovery(&mut self, moment: Moment) -> Recovery {
        self.monitor.follow_recovery(moment).await
    }

    fn effect(&self) -> Effect {
        self.monitor.effect()
    }
}
