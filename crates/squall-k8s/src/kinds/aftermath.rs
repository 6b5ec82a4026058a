//! Watches the cluster from a fault's start: whether its changes stand, and whether what it struck is whole again.

use std::time::Duration;

use async_trait::async_trait;
use squall_core::Error;
use squall_core::fault::{Active, Effect, Moment, Recovery};
use squall_core::units::format_duration;
use tokio::time::{Instant, timeout};

use super::LOOK_EVERY;
use super::group::{Group, STEADY_FOR};
use crate::cluster::{ApiError, Cluster};
use crate::events::{self, Touched};
use crate::mark::Marked;
use crate::pods::Pod;

/// After a look, wait this many times as long as it took, so that long lists are read less often.
const REST: u32 = 3;
/// For the last look before an undo, which is waiting.
const LAST_LOOK: Duration = Duration::from_secs(2);

pub(super) struct Aftermath {
    cluster: Cluster,
    effect: Effect,
    acted: Instant,
    next_look: Instant,
    groups: Vec<Group>,
    ready_limit: Duration,
    /// Since when the groups have had the chance to recover, and have not.
    short_since: Option<Instant>,
    /// What the last look after the fault's end came to, and how far the run had got then.
    recovery: Option<(Moment, Recovery)>,
    course: Course,
    /// What gets an Event when the fault ends. A marked change writes its own.
    touched: Vec<Touched>,
    changes: Vec<Marked>,
    loss: Option<String>,
}

/// How the groups are expected to come back.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Course {
    /// Their controllers begin at once.
    ByThemselves,
    /// They replace their own pods, which count as touched.
    Rollout,
    /// They are meant to be short until the undo.
    AfterTheUndo,
}

impl Aftermath {
    pub(super) fn new(cluster: Cluster, effect: Effect, acted: Instant) -> Self {
        let (groups, ready_limit, short_since, recovery, touched, changes, loss) = Default::default();
        let next_look = acted;
        let course = Course::ByThemselves;
        Self {
            cluster,
            effect,
            acted,
            next_look,
            groups,
            ready_limit,
            short_since,
            recovery,
            course,
            touched,
            changes,
            loss,
        }
    }

    /// These have `ready_limit`, from the end of the run's faults, to be whole again.
    pub(super) fn awaiting(self, groups: Vec<Group>, course: Course, ready_limit: Duration) -> Self {
        Self { groups, course, ready_limit, ..self }
    }

    pub(super) fn touching(self, touched: Vec<Touched>) -> Self {
        Self { touched, ..self }
    }

    /// Awaits only the groups that own one of these pods.
    pub(super) fn has_struck(&mut self, pods: &[&Pod], effect: Effect) {
        self.groups.retain(|group| pods.iter().any(|pod| group.owns(pod)));
        (self.touched, self.effect) = (pods.iter().map(|pod| pod.touched()).collect(), effect);
    }

    /// The fault is lost if one of these stops standing.
    pub(super) fn holding(self, changes: Vec<Marked>) -> Self {
        Self { changes, ..self }
    }

    async fn first_lapse(&self) -> Result<Option<String>, Error> {
        for change in &self.changes {
            if let Err(lapse) = change.look(&self.cluster).await? {
                return Ok(Some(lapse));
            }
        }
        Ok(None)
    }

    async fn shortfalls(&mut self) -> Result<Option<String>, ApiError> {
        let mut found = Vec::new();
        for group in &mut self.groups {
            found.extend(group.shortfall(&self.cluster).await?);
        }
        if self.course == Course::Rollout {
            self.effect.touched = Some(self.groups.iter().map(|group| group.replaced as u64).sum());
        }
        if self.course != Course::AfterTheUndo {
            let ready_after = self.effect.ready_after.unwrap_or_else(|| self.acted.elapsed());
            self.effect.ready_after = found.is_empty().then_some(ready_after);
        }
        Ok((!found.is_empty()).then(|| found.join(", and ")))
    }

    fn awaits_readiness(&self) -> bool {
        self.course != Course::AfterTheUndo && !self.groups.is_empty() && self.effect.ready_after.is_none()
    }

    fn rest_after(&mut self, began: Instant) {
        self.next_look = Instant::now() + LOOK_EVERY.max(began.elapsed() * REST);
    }

    async fn look_for_recovery(&mut self, moment: Moment) -> Recovery {
        let began = Instant::now();
        let seen = self.shortfalls().await.transpose();
        self.rest_after(began);
        let Some(seen) = seen else {
            self.short_since = None;
            return if moment == Moment::AfterPhases { Recovery::Over } else { Recovery::Watching };
        };
        // A pod that was Ready in time is given the time to show that it stays so.
        let grace =
            if self.groups.iter().all(|group| group.is_settling) { STEADY_FOR } else { Duration::ZERO };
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
impl Active for Aftermath {
    /// A busy API server is no lapse, as long as it answers at the end.
    async fn observe(&mut self) -> Option<String> {
        let began = Instant::now();
        if began < self.next_look {
            return None;
        }
        if self.awaits_readiness() {
            let _ = self.shortfalls().await;
        }
        self.loss = self.first_lapse().await.unwrap_or_default();
        self.rest_after(began);
        self.loss.clone()
    }

    async fn stop(&mut self) {
        if self.loss.is_none() {
            // It stands if this look fails, or is cut short.
            self.loss = Some("the cluster no longer answered".to_owned());
            if let Ok(lapse) = self.first_lapse().await {
                self.loss = lapse;
            }
        }
        if self.awaits_readiness() {
            let _ = timeout(LAST_LOOK, self.shortfalls()).await;
        }
        events::ended(&self.cluster, &self.touched, "ended its fault").await;
    }

    async fn follow_recovery(&mut self, moment: Moment) -> Recovery {
        match self.recovery.clone().filter(|(then, _)| *then == moment) {
            _ if self.groups.is_empty() => Recovery::Over,
            Some((_, Recovery::Watching)) => Recovery::Watching,
            Some((_, waiting)) if Instant::now() < self.next_look => waiting,
            _ => {
                let recovery = self.look_for_recovery(moment).await;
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
