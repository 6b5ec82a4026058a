//! Removes pods, and tells what became of each.

use std::time::Duration;

use futures_util::{StreamExt, stream};
use http::Method;
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::json;
use squall_core::fault::{Effect, FaultError};
use squall_core::words::{count, printable, quote};
use tokio::time::{Instant, sleep};

use super::aftermath::{Aftermath, Course};
use super::group::Group;
use super::{AT_ONCE, LOOK_EVERY};
use crate::cluster::{ApiError, Cluster};
use crate::events;
use crate::names::{listed, named};
use crate::pods::Pod;

/// How often an eviction that a disruption budget holds back is tried again.
const RETRY_EVERY: Duration = Duration::from_secs(1);
/// The API server marks a pod before it answers, so more than one look is rare.
const LOOKS: usize = 25;

#[derive(Clone, Copy, Default, PartialEq, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub(super) enum Strategy {
    #[default]
    Evict,
    Delete,
    ForceDelete,
}

enum Fate {
    Removed,
    AlreadyGone,
    Blocked(String),
}

/// What goes for good with these pods.
pub(super) fn losses<'a>(pods: impl IntoIterator<Item = &'a Pod>) -> Vec<String> {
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

    /// A verb and a resource.
    pub(super) fn right(self) -> (&'static str, &'static str) {
        if self == Self::Evict { ("create", "pods/eviction") } else { ("delete", "pods") }
    }

    async fn remove_one(self, cluster: &Cluster, pod: &Pod) -> Result<Fate, String> {
        // The API server also accepts the removal of a pod that is terminating.
        if pod.look(cluster).await?.is_none() {
            return Ok(Fate::AlreadyGone);
        }
        let mut options =
            json!({ "apiVersion": "v1", "kind": "DeleteOptions", "preconditions": { "uid": pod.uid } });
        if self == Self::ForceDelete {
            options["gracePeriodSeconds"] = 0.into();
        }
        let answer = if self == Self::Evict {
            let metadata = json!({ "name": pod.name, "namespace": pod.namespace });
            let eviction = json!({ "apiVersion": "policy/v1", "kind": "Eviction", "metadata": metadata, "deleteOptions": options });
            cluster.post(&format!("{}/eviction", pod.path()), &eviction).await
        } else {
            cluster.call(Method::DELETE, &pod.path(), Some(("application/json", &options))).await
        };
        match answer {
            Ok(_) => {
                events::started(cluster, &[pod.touched()], &format!("removed this pod ({})", self.verb()))
                    .await
            }
            Err(error @ ApiError { status: Some(429), retry_after: None, .. }) if self == Self::Evict => {
                return Ok(Fate::Blocked(error.to_string()));
            }
            Err(ApiError { status: Some(404 | 409), .. }) if pod.look(cluster).await?.is_none() => {
                return Ok(Fate::AlreadyGone);
            }
            Err(error) => return Err(error.into()),
        }
        for _ in 0..LOOKS {
            if pod.look(cluster).await?.is_none() {
                return Ok(Fate::Removed);
            }
            sleep(LOOK_EVERY).await;
        }
        Err("the cluster accepted the request, but the pod stays".to_owned())
    }
}

/// The pods that have been tried so far, each with its fate.
pub(super) struct Removal {
    pub(super) cluster: Cluster,
    strategy: Strategy,
    acted: Instant,
    fates: Vec<(Pod, Result<Fate, String>)>,
}

impl Removal {
    pub(super) fn new(cluster: Cluster, strategy: Strategy) -> Self {
        Self { cluster, strategy, acted: Instant::now(), fates: Vec::new() }
    }

    /// Tries every pod once, whatever becomes of the others.
    pub(super) async fn remove(&mut self, pods: &[Pod]) {
        let removals: Vec<_> = pods.iter().map(|pod| self.strategy.remove_one(&self.cluster, pod)).collect();
        let fates: Vec<_> = stream::iter(removals).buffered(AT_ONCE).collect().await;
        self.fates.extend(pods.iter().cloned().zip(fates));
    }

    /// Tries the blocked pods again, until none has gone for `patience` or it is `deadline`.
    pub(super) async fn persist(&mut self, patience: Duration, deadline: Instant) {
        let (mut progress, mut fewest) = (Instant::now(), usize::MAX);
        loop {
            let is_blocked = |(_, fate): &(Pod, Result<Fate, String>)| matches!(fate, Ok(Fate::Blocked(_)));
            let blocked = self.fates.iter().filter(|each| is_blocked(each)).count();
            if blocked < fewest {
                (progress, fewest) = (Instant::now(), blocked);
            }
            if blocked == 0 || progress.elapsed() >= patience || Instant::now() >= deadline {
                return;
            }
            sleep(RETRY_EVERY.min(patience)).await;
            let pods: Vec<Pod> =
                self.fates.extract_if(.., |each| is_blocked(each)).map(|(pod, _)| pod).collect();
            self.remove(&pods).await;
        }
    }

    /// Counts pods as blocked without trying them.
    pub(super) fn give_up(&mut self, pods: &[Pod], why: &str) {
        self.fates.extend(pods.iter().map(|pod| (pod.clone(), Ok(Fate::Blocked(why.to_owned())))));
    }

    pub(super) fn has_cleared_all(&self) -> bool {
        self.fates.iter().all(|(_, fate)| matches!(fate, Ok(Fate::Removed | Fate::AlreadyGone)))
    }

    /// It has landed if some pods were removed and none was blocked. Of `groups`, those that lost a pod are awaited.
    pub(super) fn conclude(
        self,
        mut groups: Vec<Group>,
        ready_limit: Duration,
    ) -> Result<Aftermath, FaultError> {
        let (verb, all) = (self.strategy.verb(), self.fates.len());
        let (mut removed, mut gone, mut blocked, mut failed) =
            (Vec::new(), Vec::new(), Vec::new(), Vec::new());
        for (pod, fate) in &self.fates {
            match fate {
                Ok(Fate::Removed) => removed.push(pod),
                Ok(Fate::AlreadyGone) => gone.push(pod.name.as_str()),
                Ok(Fate::Blocked(why)) => blocked.push((pod.name.as_str(), why)),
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
        let lasting = losses(removed.iter().copied());
        if let Some((_, why)) = failed.first() {
            let (names, done) =
                (listed(failed.iter().map(|pod| pod.0)), [vec![detail], lasting].concat().join("; "));
            return Err(FaultError::Failed(format!("cannot {verb} {names}: {why}; {done}")));
        }
        let landed = !removed.is_empty() && blocked.is_empty();
        let effect = Effect {
            touched: Some(removed.len() as u64),
            blocked: !blocked.is_empty(),
            lasting,
            ..Effect::measured(landed, all as f64, removed.len() as f64, "pods", detail)
        };
        groups.retain(|group| removed.iter().any(|pod| group.owns(pod)));
        let touched = removed.iter().map(|pod| pod.touched()).collect();
        let aftermath = Aftermath::new(self.cluster, effect, self.acted).touching(touched);
        Ok(aftermath.awaiting(groups, Course::ByThemselves, ready_limit))
    }
}
