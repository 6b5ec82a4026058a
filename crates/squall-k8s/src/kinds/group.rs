//! The pods of one owner, and whether as many are Ready as should be.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::time::Duration;

use futures_util::{StreamExt, TryStreamExt, stream};
use serde_json::Value;
use squall_core::Error;
use squall_core::words::{count, quote};
use tokio::time::Instant;

use super::AT_ONCE;
use crate::cluster::{ApiError, Cluster};
use crate::owner::{Owner, follow_replica_sets, wanted_by};
use crate::pods::{Pod, label_query, pods_path};

/// How long a pod that has crashed since the fault must stay Ready to count. One in a crash loop is Ready now and then.
pub(super) const STEADY_FOR: Duration = Duration::from_secs(30);

/// A workload as it was before the fault.
pub(crate) struct Group {
    namespace: String,
    owner: Owner,
    before: Census,
    /// Its pods are counted from its status, for a kind that has no right to list them.
    trusts_status: bool,
    /// In a rollout, the UIDs of the pods that have to go, and how many have.
    outgoing: HashSet<String>,
    pub(super) replaced: usize,
    has_been_whole: bool,
    /// When each Ready pod that has crashed was first seen so, by its UID and its restarts.
    ready_since: HashMap<(String, u64), Instant>,
    /// At the last look it lacked nothing but that such pods stay Ready.
    pub(super) is_settling: bool,
}

#[derive(Default)]
struct Census {
    /// `None` if its owner does not say, is not there, or may not be read.
    wanted: Option<usize>,
    ready: usize,
    succeeded: usize,
    live: HashSet<String>,
    /// How often each pod has been restarted, by UID.
    restarts: HashMap<String, u64>,
    ready_uids: Vec<String>,
}

impl Census {
    async fn take(cluster: &Cluster, namespace: &str, owner: &Owner) -> Result<Self, ApiError> {
        let answer = match owner.path(namespace) {
            Some(path) => cluster.get(&path).await,
            None => Ok(None),
        };
        let object = if matches!(answer, Err(ApiError { status: Some(403), .. })) { None } else { answer? };
        let labels = object.as_ref().and_then(|object| label_query(&object["spec"]["selector"]));
        let query: Vec<_> = labels.iter().map(|labels| ("labelSelector", labels.as_str())).collect();
        let mut pods = cluster.list(&pods_path(namespace), &query, Pod::read).await?;
        if ["Deployment", "ReplicaSet"].contains(&owner.kind.as_str()) {
            follow_replica_sets(cluster, &mut pods).await?;
        }
        pods.retain(|pod| pod.owner.as_ref() == Some(owner));
        Ok(Self {
            wanted: object.as_ref().map(wanted_by),
            ready: pods.iter().filter(|pod| pod.is_ready).count(),
            succeeded: pods.iter().filter(|pod| pod.has_succeeded).count(),
            restarts: pods.iter().map(|pod| (pod.uid.clone(), pod.restarts)).collect(),
            ready_uids: pods.iter().filter(|pod| pod.is_ready).map(|pod| pod.uid.clone()).collect(),
            live: pods.into_iter().filter(|pod| pod.is_live).map(|pod| pod.uid).collect(),
        })
    }

    fn from_status(workload: &Value) -> Self {
        let ready = workload["status"]["readyReplicas"].as_u64().unwrap_or(0);
        Self { wanted: Some(wanted_by(workload)), ready: ready as usize, ..Self::default() }
    }
}

/// Whether the status is about the latest spec.
pub(super) fn is_current(workload: &Value) -> bool {
    workload["status"]["observedGeneration"].as_u64() >= workload["metadata"]["generation"].as_u64()
}

impl Group {
    fn new(namespace: &str, owner: Owner, before: Census, trusts_status: bool) -> Self {
        let namespace = namespace.to_owned();
        let outgoing = HashSet::new();
        let ready_since = HashMap::new();
        Self {
            namespace,
            owner,
            before,
            trusts_status,
            outgoing,
            replaced: 0,
            has_been_whole: false,
            ready_since,
            is_settling: false,
        }
    }

    pub(super) async fn of(cluster: &Cluster, namespace: &str, owner: &Owner) -> Result<Self, Error> {
        Ok(Self::new(namespace, owner.clone(), Census::take(cluster, namespace, owner).await?, false))
    }

    pub(super) fn by_status(namespace: &str, owner: Owner, workload: &Value) -> Self {
        Self::new(namespace, owner, Census::from_status(workload), true)
    }

    /// One for each owner that these pods have. Call it before anything is changed.
    pub(super) async fn around(cluster: &Cluster, pods: &[Pod]) -> Result<Vec<Self>, Error> {
        let owners: BTreeSet<_> =
            pods.iter().filter_map(|pod| Some((&pod.namespace, pod.owner.as_ref()?))).collect();
        let groups: Vec<_> =
            owners.into_iter().map(|(namespace, owner)| Self::of(cluster, namespace, owner)).collect();
        stream::iter(groups).buffered(AT_ONCE).try_collect().await
    }

    /// It is not whole again until all of its present pods have gone.
    pub(super) fn replacing_all(self) -> Self {
        Self { outgoing: self.before.live.clone(), ..self }
    }

    pub(super) fn had_pods(&self) -> bool {
        !self.before.live.is_empty()
    }

    pub(super) fn owns(&self, pod: &Pod) -> bool {
        pod.namespace == self.namespace && pod.owner.as_ref() == Some(&self.owner)
    }

    fn describe(&self) -> String {
        format!("{} in {}", self.owner, quote(&self.namespace))
    }

    /// Why it should not lose a pod, as it was before the fault.
    pub(super) fn weakness(&self) -> Option<String> {
        let name = self.describe();
        let Census { wanted: told, ready, live, .. } = &self.before;
        let wanted = told.unwrap_or(live.len());
        if *ready < wanted {
            return Some(format!("{name} is already short of pods, with {ready} of {wanted} Ready"));
        }
        // A Job usually has one pod, and its controller makes the next.
        (told.is_none() && *ready <= 1 && self.owner.kind != "Job")
            .then(|| format!("{name} has one Ready pod, and Squall cannot read how many it wants"))
    }

    /// Whether a pod has come or gone.
    pub(super) async fn has_changed(&self, cluster: &Cluster) -> Result<bool, ApiError> {
        Ok(Census::take(cluster, &self.namespace, &self.owner).await?.live != self.before.live)
    }

    /// The fault itself restarted a container of this pod, which is no crash.
    pub(super) fn excuse_a_restart(&mut self, pod: &Pod) {
        if let Some(restarts) = self.before.restarts.get_mut(&pod.uid) {
            *restarts += 1;
        }
    }

    fn count_unsteady(&mut self, now: &Census) -> usize {
        let restarts = |census: &Census, uid: &String| census.restarts.get(uid).copied().unwrap_or(0);
        let crashed = now.ready_uids.iter().filter(|uid| restarts(now, uid) > restarts(&self.before, uid));
        let since = |life: (String, u64)| {
            let since = self.ready_since.get(&life).copied().unwrap_or_else(Instant::now);
            (life, since)
        };
        self.ready_since = crashed.map(|uid| since((uid.clone(), restarts(now, uid)))).collect();
        self.ready_since.values().filter(|since| since.elapsed() < STEADY_FOR).count()
    }

    /// What it lacks now. It is whole with as many Ready pods as before, or as it now wants if those are fewer.
    pub(super) async fn shortfall(&mut self, cluster: &Cluster) -> Result<Option<String>, ApiError> {
        // A Job that is done may be deleted with its pods.
        if self.has_been_whole && self.owner.kind == "Job" {
            return Ok(None);
        }
        let now = match self.owner.path(&self.namespace).filter(|_| self.trusts_status) {
            Some(path) => cluster
                .get(&path)
                .await?
                .filter(is_current)
                .as_ref()
                .map(Census::from_status)
                .unwrap_or_default(),
            None => Census::take(cluster, &self.namespace, &self.owner).await?,
        };
        let staying = now.live.intersection(&self.outgoing).count();
        self.replaced = self.outgoing.len() - staying;
        // A pod of another workload also succeeds, if it exits with 0 as it is removed.
        let done =
            if self.owner.kind == "Job" { now.succeeded.saturating_sub(self.before.succeeded) } else { 0 };
        let unsteady = self.count_unsteady(&now);
        let least = now.wanted.unwrap_or(usize::MAX).min(self.before.ready);
        self.is_settling = now.ready + done >= least && staying == 0;
        Ok(if now.ready + done < least {
            Some(format!("{} has {} of {} Ready", self.describe(), now.ready, count(least as u64, "pod")))
        } else if now.ready + done - unsteady < least {
            let pods = count(unsteady as u64, "pod");
            let time = STEADY_FOR.as_secs();
            Some(format!("{} has {pods} that crashed, with less than {time}s Ready since", self.describe()))
        } else if staying > 0 {
            Some(format!("{} has yet to replace {}", self.describe(), count(staying as u64, "pod")))
        } else {
            self.has_been_whole = true;
            None
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Pods by UID, restarts and readiness.
    fn census(pods: &[(&str, u64, bool)]) -> Census {
        Census {
            restarts: pods.iter().map(|(uid, restarts, _)| (uid.to_string(), *restarts)).collect(),
            ready_uids: pods.iter().filter(|pod| pod.2).map(|pod| pod.0.to_owned()).collect(),
            ..Census::default()
        }
    }

    #[test]
    fn a_ready_pod_is_unsteady_after_any_restart_since_the_fault() {
        let pod = serde_json::json!({"metadata": {"ownerReferences": [
            {"apiVersion": "apps/v1", "kind": "StatefulSet", "name": "db", "controller": true}
        ]}});
        let before = census(&[("well", 2, true), ("looping", 5, false)]);
        let mut group = Group::new("shop", Owner::of(&pod).unwrap(), before, false);
        assert_eq!(
            group.count_unsteady(&census(&[("well", 2, true), ("looping", 6, false), ("new", 0, true)])),
            0
        );
        for crashed in [("well", 3, true), ("looping", 6, true), ("new", 1, true)] {
            assert_eq!(group.count_unsteady(&census(&[crashed])), 1, "{crashed:?}");
        }
    }
}
