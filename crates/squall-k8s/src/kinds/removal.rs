//! Removes pods, and tells what became of each.

use futures_util::{StreamExt, stream};
use http::Method;
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::json;
use squall_core::fault::{Effect, FaultError};
use squall_core::words::{count, printable};
use tokio::time::{Instant, sleep};

use super::aftermath::{Aftermath, Group};
use super::floor::Floor;
use super::{LOOK_EVERY, listed};
use crate::cluster::{ApiError, Cluster};
use crate::pods::Pod;
use crate::rights::Right;

const AT_ONCE: usize = 16;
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

/// In the order of the pods.
type Fates = Vec<Result<Fate, String>>;

impl Strategy {
    pub(super) fn verb(self) -> &'static str {
        match self {
            Self::Evict => "evict",
            Self::Delete => "delete",
            Self::ForceDelete => "force-delete",
        }
    }

    pub(super) fn right(self, namespace: &str) -> Right<'_> {
        let (verb, resource) =
            if self == Self::Evict { ("create", "pods/eviction") } else { ("delete", "pods") };
        Right { verb, resource, namespace: Some(namespace) }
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
            Ok(_) => {}
            Err(error @ ApiError { status: Some(429), .. }) => return Ok(Fate::Blocked(error.to_string())),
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

    async fn try_each(self, cluster: &Cluster, pods: &[Pod]) -> Fates {
        let removals: Vec<_> = pods.iter().map(|pod| self.remove_one(cluster, pod)).collect();
        stream::iter(removals).buffered(AT_ONCE).collect().await
    }

    /// Tries every pod, whatever becomes of the others.
    pub(super) async fn remove(
        self,
        cluster: Cluster,
        pods: &[Pod],
        groups: Vec<Group>,
    ) -> Result<Aftermath, FaultError> {
        let (acted, fates) = (Instant::now(), self.try_each(&cluster, pods).await);
        self.conclude(cluster, pods, fates, acted, groups)
    }

    /// Between turns it waits for the floor. After a turn that goes wrong, the remaining pods are blocked.
    pub(super) async fn remove_in_turns(
        self,
        cluster: Cluster,
        turns: &[Vec<Pod>],
        floor: &Floor<'_>,
        groups: Vec<Group>,
    ) -> Result<Aftermath, FaultError> {
        let (acted, mut fates, mut way) = (Instant::now(), Fates::new(), Ok(()));
        for pods in turns {
            if way.is_ok() && !fates.is_empty() {
                way = if fates.iter().all(|fate| matches!(fate, Ok(Fate::Removed | Fate::AlreadyGone))) {
                    floor.wait(&cluster).await
                } else {
                    Err("an earlier node kept some of its pods".to_owned())
                };
            }
            match &way {
                Ok(()) => fates.extend(self.try_each(&cluster, pods).await),
                Err(why) => fates.extend(pods.iter().map(|_| Ok(Fate::Blocked(why.clone())))),
            }
        }
        self.conclude(cluster, &turns.concat(), fates, acted, groups)
    }

    /// It has landed if some pods were removed and none was blocked.
    fn conclude(
        self,
        cluster: Cluster,
        pods: &[Pod],
        fates: Fates,
        acted: Instant,
        mut groups: Vec<Group>,
    ) -> Result<Aftermath, FaultError> {
        let verb = self.verb();
        let (mut removed, mut gone, mut blocked, mut failed) =
            (Vec::new(), Vec::new(), Vec::new(), Vec::new());
        for (name, fate) in pods.iter().map(|pod| pod.name.as_str()).zip(fates) {
            match fate {
                Ok(Fate::Removed) => removed.push(name),
                Ok(Fate::AlreadyGone) => gone.push(name),
                Ok(Fate::Blocked(why)) => blocked.push((name, why)),
                Err(why) => failed.push((name, why)),
            }
        }
        let mut detail =
            format!("the cluster showed {} of {} removed", removed.len(), count(pods.len() as u64, "pod"));
        if removed.is_empty() {
            groups.clear();
        } else {
            detail += &format!(" ({verb}: {})", listed(removed.iter().copied()));
        }
        if !gone.is_empty() {
            detail += &format!("; {} had already gone", listed(gone.into_iter()));
        }
        if let Some((_, why)) = blocked.first() {
            detail +=
                &format!("; blocked for {} ({})", listed(blocked.iter().map(|pod| pod.0)), printable(why));
        }
        if let Some((_, why)) = failed.first() {
            let names = listed(failed.iter().map(|pod| pod.0));
            return Err(FaultError::Failed(format!("cannot {verb} {names}: {why}; {detail}")));
        }
        let landed = !removed.is_empty() && blocked.is_empty();
        let effect = Effect::measured(landed, pods.len() as f64, removed.len() as f64, "pods", detail);
        let effect = Effect { touched: Some(removed.len() as u64), blocked: !blocked.is_empty(), ..effect };
        Ok(Aftermath::new(cluster, effect, acted, groups))
    }
}
