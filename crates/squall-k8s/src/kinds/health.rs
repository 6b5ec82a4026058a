//! The pods of one owner, and whether as many are Ready as should be.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::time::Duration;

use futures_util::{StreamExt, TryStreamExt, stream};
use squall_core::Error;
use squall_core::words::{count, quote};
use tokio::time::Instant;

use super::AT_ONCE;
use crate::cluster::{ApiError, Cluster};
use crate::owner::Owner;
use crate::pod::PodSummary;
use crate::selection::{follow_replica_sets, list_pods};
use crate::workload::WorkloadState;

/// How long a pod that has crashed since the fault must stay Ready to count. One in a crash loop is Ready now and then.
pub(super) const STEADY_FOR: Duration = Duration::from_secs(30);

/// Compares a workload's pods with those that it had before the fault.
pub(crate) struct WorkloadHealth {
    namespace: String,
    owner: Owner,
    before: PodCounts,
    /// Whether pods are counted from the workload's status, for a kind that needs no permission to list them.
    trusts_status: bool,
    /// In a rollout, the UIDs of the pods that have to go.
    outgoing: HashSet<String>,
    /// How many of the outgoing pods have gone.
    pub(super) replaced: usize,
    has_recovered: bool,
    /// When each Ready pod that has crashed was first seen so, by its UID and its restarts.
    ready_since: HashMap<(String, u64), Instant>,
    /// Whether the last count had enough Ready pods, so that only those that crashed must still stay Ready.
    pub(super) is_settling: bool,
}

#[derive(Default)]
struct PodCounts {
    /// How many pods the owner wants. `None` if it does not say, is not there, or may not be read.
    wanted: Option<usize>,
    ready: usize,
    succeeded: usize,
    live: HashSet<String>,
    /// How often each pod has been restarted, by UID.
    restarts: HashMap<String, u64>,
    ready_uids: Vec<String>,
}

impl PodCounts {
    async fn take(cluster: &Cluster, namespace: &str, owner: &Owner) -> Result<Self, ApiError> {
        let object = match WorkloadState::of_owner(cluster, namespace, owner).await {
            Err(ApiError { status: Some(403), .. }) => None,
            answer => answer?,
        };
        let labels = object.as_ref().and_then(WorkloadState::label_query);
        let query: Vec<_> = labels.iter().map(|labels| ("labelSelector", labels.as_str())).collect();
        let mut pods = list_pods(cluster, namespace, &query).await?;
        if ["Deployment", "ReplicaSet"].contains(&owner.kind.as_str()) {
            follow_replica_sets(cluster, &mut pods).await?;
        }
        pods.retain(|pod| pod.owner.as_ref() == Some(owner));
        Ok(Self {
            wanted: object.as_ref().map(WorkloadState::wanted),
            ready: pods.iter().filter(|pod| pod.is_ready).count(),
            succeeded: pods.iter().filter(|pod| pod.has_succeeded).count(),
            restarts: pods.iter().map(|pod| (pod.uid.clone(), pod.restarts)).collect(),
            ready_uids: pods.iter().filter(|pod| pod.is_ready).map(|pod| pod.uid.clone()).collect(),
            live: pods.into_iter().filter(|pod| pod.is_live).map(|pod| pod.uid).collect(),
        })
    }

    fn from_status(workload: &WorkloadState) -> Self {
        Self { wanted: Some(workload.wanted()), ready: workload.status.ready as usize, ..Self::default() }
    }
}

impl WorkloadHealth {
    fn new(namespace: &str, owner: Owner, before: PodCounts, trusts_status: bool) -> Self {
        Self {
            namespace: namespace.to_owned(),
            owner,
            before,
            trusts_status,
            outgoing: HashSet::new(),
            replaced: 0,
            has_recovered: false,
            ready_since: HashMap::new(),
            is_settling: false,
        }
    }

    pub(super) async fn of(cluster: &Cluster, namespace: &str, owner: &Owner) -> Result<Self, Error> {
        Ok(Self::new(namespace, owner.clone(), PodCounts::take(cluster, namespace, owner).await?, false))
    }

    pub(super) fn by_status(namespace: &str, owner: Owner, workload: &WorkloadState) -> Self {
        Self::new(namespace, owner, PodCounts::from_status(workload), true)
    }

    /// Counts the pods of each owner that these pods have. It must be called before anything is changed.
    pub(super) async fn of_owners(cluster: &Cluster, pods: &[PodSummary]) -> Result<Vec<Self>, Error> {
        let owners: BTreeSet<_> =
            pods.iter().filter_map(|pod| Some((&pod.namespace, pod.owner.as_ref()?))).collect();
        let workloads: Vec<_> =
            owners.into_iter().map(|(namespace, owner)| Self::of(cluster, namespace, owner)).collect();
        stream::iter(workloads).buffered(AT_ONCE).try_collect().await
    }

    /// Makes the workload count as recovered only once all of its present pods have gone.
    pub(super) fn replacing_all(self) -> Self {
        Self { outgoing: self.before.live.clone(), ..self }
    }

    pub(super) fn had_pods(&self) -> bool {
        !self.before.live.is_empty()
    }

    pub(super) fn owns(&self, pod: &PodSummary) -> bool {
        pod.namespace == self.namespace && pod.owner.as_ref() == Some(&self.owner)
    }

    pub(super) fn is_of_the_same_workload(&self, other: &Self) -> bool {
        self.namespace == other.namespace && self.owner == other.owner
    }

    /// Notes that the workload loses pods once more. `latest` is its state just before that, which may raise the
    /// number of pods that it must get back, and never lowers it.
    pub(super) fn strike_again(&mut self, latest: &Self) {
        self.before.ready = self.before.ready.max(latest.before.ready);
        self.has_recovered = false;
    }

    fn describe(&self) -> String {
        format!("{} in {}", self.owner, quote(&self.namespace))
    }

    /// Why the workload should not lose a pod, judged by its state before the fault.
    pub(super) fn why_degraded(&self) -> Option<String> {
        let name = self.describe();
        let PodCounts { wanted: told, ready, live, .. } = &self.before;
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
        Ok(PodCounts::take(cluster, &self.namespace, &self.owner).await?.live != self.before.live)
    }

    /// Notes that the fault itself restarted a container of this pod, which is then not counted as a crash.
    pub(super) fn expect_restart(&mut self, pod: &PodSummary) {
        if let Some(restarts) = self.before.restarts.get_mut(&pod.uid) {
            *restarts += 1;
        }
    }

    fn count_unsteady(&mut self, now: &PodCounts) -> usize {
        let restarts = |counts: &PodCounts, uid: &String| counts.restarts.get(uid).copied().unwrap_or(0);
        let crashed = now.ready_uids.iter().filter(|uid| restarts(now, uid) > restarts(&self.before, uid));
        let since = |life: (String, u64)| {
            let since = self.ready_since.get(&life).copied().unwrap_or_else(Instant::now);
            (life, since)
        };
        self.ready_since = crashed.map(|uid| since((uid.clone(), restarts(now, uid)))).collect();
        self.ready_since.values().filter(|since| since.elapsed() < STEADY_FOR).count()
    }

    /// What the workload lacks now. It has recovered with as many Ready pods as before, or as it now wants if those
    /// are fewer.
    pub(super) async fn shortfall(&mut self, cluster: &Cluster) -> Result<Option<String>, ApiError> {
        // A Job that is done may be deleted with its pods.
        if self.has_recovered && self.owner.kind == "Job" {
            return Ok(None);
        }
        let now = if self.trusts_status {
            let workload = WorkloadState::of_owner(cluster, &self.namespace, &self.owner).await?;
            let current = workload.filter(|workload| workload.status.has_seen(&workload.metadata));
            current.as_ref().map(PodCounts::from_status).unwrap_or_default()
        } else {
            PodCounts::take(cluster, &self.namespace, &self.owner).await?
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
            self.has_recovered = true;
            None
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Pods by UID, restarts and readiness.
    fn counts(pods: &[(&str, u64, bool)]) -> PodCounts {
        PodCounts {
            restarts: pods.iter().map(|(uid, restarts, _)| (uid.to_string(), *restarts)).collect(),
            ready_uids: pods.iter().filter(|pod| pod.2).map(|pod| pod.0.to_owned()).collect(),
            ..PodCounts::default()
        }
    }

    #[test]
    fn a_ready_pod_is_unsteady_after_any_restart_since_the_fault() {
        let owner = Owner { kind: "StatefulSet".to_owned(), name: "db".to_owned() };
        let before = counts(&[("well", 2, true), ("looping", 5, false)]);
        let mut health = WorkloadHealth::new("shop", owner, before, false);
        assert_eq!(
            health.count_unsteady(&counts(&[("well", 2, true), ("looping", 6, false), ("new", 0, true)])),
            0
        );
        for crashed in [("well", 3, true), ("looping", 6, true), ("new", 1, true)] {
            assert_eq!(health.count_unsteady(&counts(&[crashed])), 1, "{crashed:?}");
        }
    }
}
