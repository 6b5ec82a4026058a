//! Removes pods, and tells what became of each.

use std::ops::Range;
use std::time::Duration;

use futures_util::{StreamExt, stream};
use http::Method;
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::json;
use squall_core::Error;
use squall_core::fault::Effect;
use squall_core::words::{count, printable, quote};
use tokio::time::{Instant, sleep};

use super::aftermath::Aftermath;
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
    /// The request was sent, and the fault ended before its answer came.
    Asked,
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

    /// Keeps `fate` true at every step, since a run may end at any of them.
    async fn remove_one(
        self,
        cluster: &Cluster,
        pod: &Pod,
        fate: &mut Result<Fate, String>,
        accepted: &(dyn Fn() + Sync),
    ) -> Result<Fate, String> {
        // The API server also accepts the removal of a pod that is terminating.
        if pod.look(cluster).await?.is_none() {
            return Ok(Fate::AlreadyGone);
        }
        *fate = Ok(Fate::Asked);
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
                *fate = Ok(Fate::Removed);
                accepted();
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

/// Some pods, each with its fate so far. They are named by their places.
pub(super) struct Removal {
    pub(super) cluster: Cluster,
    strategy: Strategy,
    fates: Vec<(Pod, Result<Fate, String>)>,
}

impl Removal {
    pub(super) fn new(cluster: Cluster, strategy: Strategy, pods: Vec<Pod>) -> Self {
        let untried = |pod| (pod, Ok(Fate::Blocked("the fault ended first".to_owned())));
        Self { cluster, strategy, fates: pods.into_iter().map(untried).collect() }
    }

    /// Tries every pod that is still there once, whatever becomes of the others. Calls `accepted` for each that goes.
    pub(super) async fn remove(&mut self, pods: Range<usize>, accepted: &(dyn Fn() + Sync)) {
        let cluster = &self.cluster;
        let strategy = self.strategy;
        let waiting = self.fates[pods].iter_mut().filter(|(_, fate)| matches!(fate, Ok(Fate::Blocked(_))));
        let removals: Vec<_> = waiting
            .map(|(pod, fate)| async move { *fate = strategy.remove_one(cluster, pod, fate, accepted).await })
            .collect();
        stream::iter(removals).buffer_unordered(AT_ONCE).count().await;
    }

    /// Tries the pods until none is blocked, none has gone for `patience`, or it is `deadline`.
    pub(super) async fn persist(
        &mut self,
        pods: Range<usize>,
        patience: Duration,
        deadline: Instant,
        accepted: &(dyn Fn() + Sync),
    ) {
        let mut progress = Instant::now();
        let mut fewest = usize::MAX;
        loop {
            self.remove(pods.clone(), accepted).await;
            let blocked = self.fates[pods.clone()]
                .iter()
                .filter(|(_, fate)| matches!(fate, Ok(Fate::Blocked(_))))
                .count();
            if blocked < fewest {
                (progress, fewest) = (Instant::now(), blocked);
            }
            if blocked == 0 || progress.elapsed() >= patience || Instant::now() >= deadline {
                return;
            }
            sleep(RETRY_EVERY.min(patience)).await;
        }
    }

    /// Counts the pods from `first` on as blocked, without trying them.
    pub(super) fn give_up(&mut self, first: usize, why: &str) {
        self.fates[first..].iter_mut().for_each(|(_, fate)| *fate = Ok(Fate::Blocked(why.to_owned())));
    }

    pub(super) fn has_cleared(&self, pods: Range<usize>) -> bool {
        self.fates[pods].iter().all(|(_, fate)| matches!(fate, Ok(Fate::Removed | Fate::AlreadyGone)))
    }

    /// Tells `aftermath` what was done. It has landed if some pods were removed and none was blocked.
    pub(super) fn conclude(&self, aftermath: &mut Aftermath) -> Result<(), Error> {
        let verb = self.strategy.verb();
        let all = self.fates.len();
        let mut removed = Vec::new();
        let mut gone = Vec::new();
        let mut blocked = Vec::new();
        let mut failed = Vec::new();
        let mut asked = Vec::new();
        for (pod, fate) in &self.fates {
            match fate {
                Ok(Fate::Removed) => removed.push(pod),
                Ok(Fate::Asked) => asked.push(pod),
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
        if !asked.is_empty() {
            detail +=
                &format!("; no answer had come for {}", listed(asked.iter().map(|pod| pod.name.as_str())));
        }
        let mut lasting = losses(removed.iter().copied());
        lasting.extend(losses(asked.iter().copied()).iter().map(|loss| format!("if it was removed, {loss}")));
        let failure = failed.first().map(|(_, why)| {
            let names = listed(failed.iter().map(|pod| pod.0));
            format!(
                "cannot {verb} {names}: {why}; {}",
                [std::slice::from_ref(&detail), &lasting].concat().join("; ")
            )
        });
        let landed = !removed.is_empty() && blocked.is_empty() && asked.is_empty() && failure.is_none();
        let effect = Effect {
            touched: Some(removed.len() as u64),
            blocked: !blocked.is_empty(),
            lasting,
            ..Effect::measured(landed, all as f64, removed.len() as f64, "pods", detail)
        };
        aftermath.has_struck(&[removed, asked].concat(), effect);
        failure.map_or(Ok(()), |why| Err(Error::failed(why)))
    }
}
