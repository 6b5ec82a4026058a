//! Watches the cluster from a fault's start: whether its changes stand, and whether its workloads recover.

use std::time::Duration;

use async_trait::async_trait;
use k8s_openapi::api::core::v1::ObjectReference;
use squall_core::Error;
use squall_core::fault::{Active, Effect, Moment, Recovery};
use squall_core::units::format_duration;
use tokio::time::{Instant, sleep, timeout};

use super::health::{STEADY_FOR, WorkloadHealth};
use crate::cluster::{ApiError, Cluster, POLL_INTERVAL};
use crate::events;
use crate::mark::{ChangeState, MarkedChange};
use crate::pod::PodSummary;

/// The pause after a poll is this many times as long as the poll took, so that long lists are read less often.
const PAUSE_FACTOR: u32 = 3;
/// The limit on the last poll before an undo, which waits for it.
const LAST_POLL_LIMIT: Duration = Duration::from_secs(2);
/// How long after its grace period a pod may still be listed as running, although it has been killed.
const KILL_LAG: Duration = Duration::from_secs(5);
/// How long after a fault began its pods must have stopped. This is just within the time that a fault has to start.
const SHUTDOWN_LIMIT: Duration = Duration::from_secs(585);

pub(super) struct Monitor {
    cluster: Cluster,
    effect: Effect,
    acted: Instant,
    next_poll: Instant,
    workloads: Vec<WorkloadHealth>,
    ready_limit: Duration,
    /// Since when the workloads have had the chance to recover, and have not.
    short_since: Option<Instant>,
    /// The result of the last poll after the fault's end, and how far the run had got then.
    recovery: Option<(Moment, Recovery)>,
    mode: RecoveryMode,
    /// The objects that get an Event when the fault ends. A marked change writes its own.
    touched: Vec<ObjectReference>,
    changes: Vec<MarkedChange>,
    loss: Option<String>,
    /// The pods that were removed, and that may still be shutting down.
    leaving: Vec<PodSummary>,
}

/// How the workloads are expected to recover.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum RecoveryMode {
    /// The workloads' controllers begin to replace pods at once.
    Immediate,
    /// The workloads replace their own pods, which count as touched.
    Rollout,
    /// The workloads are meant to be short of pods until the undo.
    AfterUndo,
}

impl Monitor {
    pub(super) fn new(cluster: Cluster, effect: Effect, acted: Instant) -> Self {
        Self {
            cluster,
            effect,
            acted,
            next_poll: acted,
            workloads: Vec::new(),
            ready_limit: Duration::ZERO,
            short_since: None,
            recovery: None,
            mode: RecoveryMode::Immediate,
            touched: Vec::new(),
            changes: Vec::new(),
            loss: None,
            leaving: Vec::new(),
        }
    }

    /// Gives these workloads `ready_limit` to recover, from the end of the run's faults.
    pub(super) fn awaiting(
        self,
        workloads: Vec<WorkloadHealth>,
        mode: RecoveryMode,
        ready_limit: Duration,
    ) -> Self {
        Self { workloads, mode, ready_limit, ..self }
    }

    pub(super) fn touching(self, touched: Vec<ObjectReference>) -> Self {
        Self { touched, ..self }
    }

    /// Records the pods that the fault acted on, and awaits only the workloads that own one of them.
    pub(super) fn record_targets(&mut self, pods: &[&PodSummary], effect: Effect) {
        self.workloads.retain(|health| pods.iter().any(|pod| health.owns(pod)));
        self.touched = pods.iter().map(|pod| pod.reference()).collect();
        self.effect = effect;
    }

    /// Makes the fault count as in place only once these pods have stopped.
    pub(super) fn await_end_of(&mut self, pods: &[&PodSummary]) {
        self.leaving = pods.iter().copied().cloned().collect();
    }

    /// Whether the cluster shows one of those pods still running.
    pub(super) async fn has_lingering_pod(&self) -> bool {
        let look = async {
            for pod in &self.leaving {
                if matches!(pod.grace_if_shutting_down(&self.cluster).await, Ok(Some(_))) {
                    return true;
                }
            }
            false
        };
        timeout(LAST_POLL_LIMIT, look).await.unwrap_or(false)
    }

    /// Records an act on `pods`, from which the time to recover counts anew. `workloads` were read just before it.
    pub(super) fn record_more_targets(
        &mut self,
        pods: &[&PodSummary],
        workloads: Vec<WorkloadHealth>,
        acted: Instant,
    ) {
        for latest in workloads.into_iter().filter(|health| pods.iter().any(|pod| health.owns(pod))) {
            match self.workloads.iter_mut().find(|known| known.is_of_the_same_workload(&latest)) {
                Some(known) => known.strike_again(&latest),
                None => self.workloads.push(latest),
            }
        }
        self.touched.extend(pods.iter().map(|pod| pod.reference()));
        self.acted = acted;
        self.effect.ready_after = None;
    }

    /// Replaces what the fault is said to have done, and keeps what has been seen of its workloads.
    pub(super) fn restate(&mut self, effect: Effect) {
        self.effect = Effect { ready_after: self.effect.ready_after, ..effect };
    }

    /// Makes the fault count as lost if one of these changes is reverted.
    pub(super) fn holding(self, changes: Vec<MarkedChange>) -> Self {
        Self { changes, ..self }
    }

    async fn first_reversion(&self) -> Result<Option<String>, Error> {
        for change in &self.changes {
            if let ChangeState::Reverted(reason) = change.state(&self.cluster).await? {
                return Ok(Some(reason));
            }
        }
        Ok(None)
    }

    async fn shortfalls(&mut self) -> Result<Option<String>, ApiError> {
        let mut found = Vec::new();
        for health in &mut self.workloads {
            found.extend(health.shortfall(&self.cluster).await?);
        }
        if self.mode == RecoveryMode::Rollout {
            self.effect.touched = Some(self.workloads.iter().map(|health| health.replaced as u64).sum());
        }
        if self.mode != RecoveryMode::AfterUndo {
            let ready_after = self.effect.ready_after.unwrap_or_else(|| self.acted.elapsed());
            self.effect.ready_after = found.is_empty().then_some(ready_after);
        }
        Ok((!found.is_empty()).then(|| found.join(", and ")))
    }

    fn awaits_readiness(&self) -> bool {
        self.mode != RecoveryMode::AfterUndo
            && !self.workloads.is_empty()
            && self.effect.ready_after.is_none()
    }

    fn pause_after(&mut self, began: Instant) {
        self.next_poll = Instant::now() + POLL_INTERVAL.max(began.elapsed() * PAUSE_FACTOR);
    }

    async fn poll_recovery(&mut self, moment: Moment) -> Recovery {
        let began = Instant::now();
        let seen = self.shortfalls().await.transpose();
        self.pause_after(began);
        let Some(seen) = seen else {
            self.short_since = None;
            return if moment == Moment::AfterPhases { Recovery::Over } else { Recovery::Watching };
        };
        // A pod that was Ready in time is given the time to show that it stays so.
        let grace =
            if self.workloads.iter().all(|health| health.is_settling) { STEADY_FOR } else { Duration::ZERO };
        let has_time = moment == Moment::AmongFaults
            || began.duration_since(*self.short_since.get_or_insert(began))
                < self.ready_limit.saturating_add(grace);
        let limit = format_duration(self.ready_limit);
        match seen {
            Ok(shortfall) if has_time => {
                return Recovery::Waiting(format!("{shortfall} (`readyTimeout` is {limit})"));
            }
            Err(error) if has_time => return Recovery::Waiting(error.to_string()),
            Ok(shortfall) => {
                self.effect.unrecovered =
                    Some(format!("{shortfall} at the end of its `readyTimeout` of {limit}"));
            }
            Err(error) => {
                // `allowNoEffect` must not turn this into a pass.
                self.effect.blocked = true;
                self.loss = Some(format!("nothing showed whether its pods came back ({error})"));
            }
        }
        Recovery::Over
    }
}

#[async_trait]
impl Active for Monitor {
    /// A pod that is shutting down may go on serving its open connections, so its callers have yet to miss it.
    async fn complete(&mut self, underway: &(dyn Fn() + Sync)) -> Result<(), Error> {
        let began = Instant::now();
        while let Some(pod) = self.leaving.last() {
            let grace = pod.grace_if_shutting_down(&self.cluster).await;
            if grace.is_ok_and(|grace| {
                grace.is_none_or(|grace| began.elapsed() >= grace.saturating_add(KILL_LAG))
            }) {
                self.leaving.pop();
            } else if self.acted.elapsed() >= SHUTDOWN_LIMIT {
                (self.effect.landed, self.effect.blocked) = (false, true);
                self.effect.detail +=
                    &format!("; not all had stopped after {}", format_duration(SHUTDOWN_LIMIT));
                break;
            } else {
                underway();
                self.observe().await;
                sleep(POLL_INTERVAL).await;
            }
        }
        Ok(())
    }

    /// A busy API server does not lose the fault, as long as it answers at the end.
    async fn observe(&mut self) -> Option<String> {
        let began = Instant::now();
        if began < self.next_poll {
            return None;
        }
        if self.awaits_readiness() {
            let _ = self.shortfalls().await;
        }
        self.loss = self.first_reversion().await.unwrap_or_default();
        self.pause_after(began);
        self.loss.clone()
    }

    async fn stop(&mut self) {
        if self.loss.is_none() {
            // This reason stays if the poll fails, or is cut short.
            self.loss = Some("the cluster no longer answered".to_owned());
            if let Ok(reason) = self.first_reversion().await {
                self.loss = reason;
            }
        }
        if self.awaits_readiness() {
            let _ = timeout(LAST_POLL_LIMIT, self.shortfalls()).await;
        }
        events::ended(&self.cluster, &self.touched, "ended its fault").await;
    }

    async fn follow_recovery(&mut self, moment: Moment) -> Recovery {
        match self.recovery.clone().filter(|(then, _)| *then == moment) {
            _ if self.workloads.is_empty() => Recovery::Over,
            Some((_, Recovery::Watching)) => Recovery::Watching,
            Some((_, waiting)) if Instant::now() < self.next_poll => waiting,
            _ => {
                let recovery = self.poll_recovery(moment).await;
                self.recovery = Some((moment, recovery.clone()));
                recovery
            }
        }
    }

    fn effect(&self) -> Effect {
        let readiness = match (&self.effect.unrecovered, self.effect.ready_after) {
            (Some(_), _) => "; not Ready again".to_owned(),
            (None, Some(time)) => format!("; Ready again after {}", format_duration(time)),
            (None, None) if self.awaits_readiness() => "; not yet Ready again".to_owned(),
            (None, None) => String::new(),
        };
        let detail = format!("{}{readiness}", self.effect.detail);
        Effect { detail, ..self.effect.clone() }.unless_lost(self.loss.as_deref())
    }
}
