//! Removes pods, and tells what became of each.

use std::ops::Range;
use std::time::Duration;

use futures_util::{StreamExt, stream};
use k8s_openapi::api::policy::v1::Eviction;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::{DeleteOptions, ObjectMeta, Preconditions};
use schemars::JsonSchema;
use serde::Deserialize;
use squall_core::fault::Effect;
use squall_core::words::{count, printable, quote};
use squall_core::{Error, failed};
use tokio::time::{Instant, sleep};

use super::AT_ONCE;
use super::monitor::Monitor;
use crate::cluster::{ApiError, Cluster, POLL_INTERVAL};
use crate::events;
use crate::names::{listed, named};
use crate::pod::PodSummary;

/// How often an eviction that a disruption budget holds back is tried again.
const RETRY_EVERY: Duration = Duration::from_secs(1);
/// How often a removed pod is read until it is seen to go. The API server marks it before answering, so once is usual.
const CHECKS: usize = 25;

#[derive(Clone, Copy, Default, PartialEq, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub(super) enum Strategy {
    #[default]
    Evict,
    Delete,
    ForceDelete,
}

/// How far the removal of one pod has got.
enum RemovalState {
    Removed,
    AlreadyGone,
    /// The request was sent, and the fault ended before its answer came.
    Requested,
    /// The pod is still there for this reason, such as a disruption budget, and may be tried again.
    Blocked(String),
}

/// What is lost for good when these pods are removed, as sentences.
pub(super) fn losses<'a>(pods: impl IntoIterator<Item = &'a PodSummary>) -> Vec<String> {
    let mut losses = Vec::new();
    for pod in pods {
        let name = format!("pod {} in {}", named(&pod.name), quote(&pod.namespace));
        losses.extend(
            pod.owner.is_none().then(|| format!("{name} has no controller, so nothing creates it again")),
        );
        let volumes = listed(pod.empty_dirs.iter().map(String::as_str));
        losses.extend(
            (!volumes.is_empty()).then(|| format!("{name} loses the data in its emptyDir {volumes}")),
        );
    }
    losses
}

impl Strategy {
    pub(super) fn verb(self) -> &'static str {
        match self {
            Self::Evict => "evict",
            Self::Delete => "delete",
            Self::ForceDelete => "force-delete",
        }
    }

    /// The verb and the resource of the permission that this strategy takes.
    pub(super) fn permission(self) -> (&'static str, &'static str) {
        if self == Self::Evict { ("create", "pods/eviction") } else { ("delete", "pods") }
    }

    /// Removes one pod. It keeps `state` true at every step, since a run may end at any of them.
    async fn remove_one(
        self,
        cluster: &Cluster,
        pod: &PodSummary,
        grace: Option<Duration>,
        state: &mut Result<RemovalState, Error>,
        accepted: &(dyn Fn() + Sync),
    ) -> Result<RemovalState, Error> {
        // The API server also accepts the removal of a pod that is terminating.
        if pod.fetch_if_live(cluster).await?.is_none() {
            return Ok(RemovalState::AlreadyGone);
        }
        *state = Ok(RemovalState::Requested);
        let grace = if self == Self::ForceDelete { Some(Duration::ZERO) } else { grace };
        let options = DeleteOptions {
            api_version: Some("v1".to_owned()),
            kind: Some("DeleteOptions".to_owned()),
            preconditions: Some(Preconditions { uid: Some(pod.uid.clone()), resource_version: None }),
            grace_period_seconds: grace.map(|grace| grace.as_secs_f64().ceil() as i64),
            ..DeleteOptions::default()
        };
        let answer = if self == Self::Evict {
            let metadata = ObjectMeta {
                name: Some(pod.name.clone()),
                namespace: Some(pod.namespace.clone()),
                ..ObjectMeta::default()
            };
            cluster
                .post(
                    &format!("{}/eviction", pod.path()),
                    &Eviction { metadata, delete_options: Some(options) },
                )
                .await
        } else {
            cluster.delete(&pod.path(), Some(&options)).await
        };
        match answer {
            Ok(_) => {
                *state = Ok(RemovalState::Removed);
                accepted();
                events::started(cluster, &[pod.reference()], &format!("removed this pod ({})", self.verb()))
                    .await
            }
            Err(error @ ApiError { status: Some(429), retry_after: None, .. }) if self == Self::Evict => {
                return Ok(RemovalState::Blocked(error.to_string()));
            }
            Err(ApiError { status: Some(404 | 409), .. }) if pod.fetch_if_live(cluster).await?.is_none() => {
                return Ok(RemovalState::AlreadyGone);
            }
            Err(error) => return Err(error.into()),
        }
        for _ in 0..CHECKS {
            if pod.fetch_if_live(cluster).await?.is_none() {
                return Ok(RemovalState::Removed);
            }
            sleep(POLL_INTERVAL).await;
        }
        Err(failed!("the cluster accepted the request, but the pod stays"))
    }
}

/// What a removal came to.
pub(super) struct Outcome<'a> {
    /// The pods that were removed, or that may have been.
    pub(super) struck: Vec<&'a PodSummary>,
    pub(super) effect: Effect,
    pub(super) failure: Option<Error>,
}

/// The removal of some pods, each with its state so far. Methods choose pods by their indices.
pub(super) struct Removal {
    pub(super) cluster: Cluster,
    strategy: Strategy,
    /// The grace period to give in place of each pod's own.
    grace: Option<Duration>,
    states: Vec<(PodSummary, Result<RemovalState, Error>)>,
}

impl Removal {
    pub(super) fn new(cluster: Cluster, strategy: Strategy, pods: Vec<PodSummary>) -> Self {
        let untried = |pod| (pod, Ok(RemovalState::Blocked("the fault ended first".to_owned())));
        Self { cluster, strategy, grace: None, states: pods.into_iter().map(untried).collect() }
    }

    pub(super) fn with_grace(self, grace: Option<Duration>) -> Self {
        Self { grace, ..self }
    }

    /// Tries every pod that is still there once, whatever becomes of the others. Calls `accepted` for each that goes.
    pub(super) async fn remove(&mut self, pods: Range<usize>, accepted: &(dyn Fn() + Sync)) {
        let cluster = &self.cluster;
        let (strategy, grace) = (self.strategy, self.grace);
        let waiting =
            self.states[pods].iter_mut().filter(|(_, state)| matches!(state, Ok(RemovalState::Blocked(_))));
        let removals: Vec<_> = waiting
            .map(|(pod, state)| async move {
                *state = strategy.remove_one(cluster, pod, grace, state, accepted).await
            })
            .collect();
        stream::iter(removals).buffer_unordered(AT_ONCE).count().await;
    }

    /// Tries the pods until none is blocked, none has gone for `ready_timeout`, or it is `deadline`.
    pub(super) async fn remove_with_retries(
        &mut self,
        pods: Range<usize>,
        ready_timeout: Duration,
        deadline: Instant,
        accepted: &(dyn Fn() + Sync),
    ) {
        let mut progress = Instant::now();
        let mut fewest = usize::MAX;
        loop {
            self.remove(pods.clone(), accepted).await;
            let blocked = self.states[pods.clone()]
                .iter()
                .filter(|(_, state)| matches!(state, Ok(RemovalState::Blocked(_))))
                .count();
            if blocked < fewest {
                progress = Instant::now();
                fewest = blocked;
            }
            if blocked == 0 || progress.elapsed() >= ready_timeout || Instant::now() >= deadline {
                return;
            }
            sleep(RETRY_EVERY.min(ready_timeout)).await;
        }
    }

    /// Counts the pods from `first` on as blocked, without trying them.
    pub(super) fn give_up(&mut self, first: usize, why: &str) {
        self.states[first..]
            .iter_mut()
            .for_each(|(_, state)| *state = Ok(RemovalState::Blocked(why.to_owned())));
    }

    pub(super) fn has_cleared(&self, pods: Range<usize>) -> bool {
        self.states[pods]
            .iter()
            .all(|(_, state)| matches!(state, Ok(RemovalState::Removed | RemovalState::AlreadyGone)))
    }

    /// Tells `monitor` what was done.
    pub(super) fn conclude(&self, monitor: &mut Monitor) -> Result<(), Error> {
        let Outcome { struck, effect, failure } = self.outcome();
        monitor.record_targets(&struck, effect);
        monitor.await_end_of(&struck);
        failure.map_or(Ok(()), Err)
    }

    /// What has been done so far. It has landed if some pods were removed and none was blocked.
    pub(super) fn outcome(&self) -> Outcome<'_> {
        let verb = self.strategy.verb();
        let all = self.states.len();
        let mut removed = Vec::new();
        let mut gone = Vec::new();
        let mut blocked = Vec::new();
        let mut failed = Vec::new();
        let mut asked = Vec::new();
        for (pod, state) in &self.states {
            match state {
                Ok(RemovalState::Removed) => removed.push(pod),
                Ok(RemovalState::Requested) => asked.push(pod),
                Ok(RemovalState::AlreadyGone) => gone.push(pod.name.as_str()),
                Ok(RemovalState::Blocked(why)) => blocked.push((pod.name.as_str(), why)),
                Err(why) => failed.push((pod.name.as_str(), why)),
            }
        }
        let mut detail =
            format!("the cluster showed {} of {} removed", removed.len(), count(all as u64, "pod"));
        if !removed.is_empty() {
            detail += &format!(" ({verb}: {})", listed(removed.iter().map(|pod| pod.name.as_str())));
        }
        if !gone.is_empty() {
            detail += &format!("; {} had already gone", listed(gone));
        }
        if let Some((_, why)) = blocked.first() {
            detail +=
                &format!("; blocked for {} ({})", listed(blocked.iter().map(|pod| pod.0)), printable(why));
        }
        if !asked.is_empty() {
            detail +=
                &format!("; no answer had come for {}", listed(asked.iter().map(|pod| pod.name.as_str())));
        }
        let mut lasting = losses(removed.iter().copied());
        lasting.extend(losses(asked.iter().copied()).iter().map(|loss| format!("if it was removed, {loss}")));
        let failure = failed.first().map(|(_, why)| {
            let names = listed(failed.iter().map(|pod| pod.0));
            let done = [std::slice::from_ref(&detail), &lasting].concat().join("; ");
            Error { help: why.help.clone(), ..failed!("cannot {verb} {names}: {}; {done}", why.message) }
        });
        let landed = !removed.is_empty() && blocked.is_empty() && asked.is_empty() && failure.is_none();
        let effect = Effect {
            touched: Some(removed.len() as u64),
            blocked: !blocked.is_empty(),
            lasting,
            ..Effect::measured(landed, all as f64, removed.len() as f64, "pods", detail)
        };
        Outcome { struck: [removed, asked].concat(), effect, failure }
    }
}
