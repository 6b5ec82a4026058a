//! What Squall reads from a pod.

use std::net::IpAddr;
use std::time::Duration;

use k8s_openapi::api::core::v1::{ContainerStatus, ObjectReference, Pod, PodSpec};

use crate::cluster::{ApiError, Cluster};
use crate::events;
use crate::owner::Owner;

const NAMESPACE_FILE: &str = "/var/run/secrets/kubernetes.io/serviceaccount/namespace";
const DEFAULT_CONTAINER: &str = "kubectl.kubernetes.io/default-container";

/// The little that is kept of a pod, so that thousands take little memory.
#[derive(Clone, Debug, Default)]
pub(crate) struct PodSummary {
    pub(crate) namespace: String,
    pub(crate) name: String,
    pub(crate) uid: String,
    /// The pod is running, Ready and not being deleted.
    pub(crate) is_ready: bool,
    /// The pod has neither finished nor is being deleted.
    pub(crate) is_live: bool,
    /// The pod has succeeded or failed, and runs no more.
    pub(crate) has_ended: bool,
    pub(crate) has_succeeded: bool,
    /// The restarts of all of the pod's containers together.
    pub(crate) restarts: u64,
    /// The workload that would replace the pod, if there is one.
    pub(crate) owner: Option<Owner>,
    /// The ReplicaSet that controls the pod. Until that has been read, `owner` is only inferred from its name.
    pub(crate) replica_set: Option<Owner>,
    /// The names of the pod's `emptyDir` volumes, whose data is lost with the pod.
    pub(crate) empty_dirs: Vec<String>,
    /// The names of the PersistentVolumeClaims among the pod's volumes.
    pub(crate) claims: Vec<String>,
    /// The addresses that are the pod's own. One that has ended or that has `hostNetwork` has none.
    pub(crate) addresses: Vec<IpAddr>,
}

impl PodSummary {
    pub(crate) fn of(pod: &Pod) -> Option<Self> {
        let status = pod.status.as_ref();
        let phase = status.and_then(|status| status.phase.as_deref());
        let mut conditions = status.iter().flat_map(|status| &status.conditions).flatten();
        let containers = status.iter().flat_map(|status| &status.container_statuses).flatten();
        let has_ended = matches!(phase, Some("Succeeded" | "Failed"));
        let is_on_host = pod.spec.as_ref().is_some_and(|spec| spec.host_network == Some(true));
        let addresses =
            status.iter().flat_map(|status| &status.pod_ips).flatten().filter(|_| !has_ended && !is_on_host);
        let volumes = pod.spec.iter().flat_map(|spec| &spec.volumes).flatten();
        Some(Self {
            claims: volumes
                .filter_map(|each| Some(each.persistent_volume_claim.as_ref()?.claim_name.clone()))
                .collect(),
            addresses: addresses.filter_map(|address| address.ip.parse().ok()).collect(),
            namespace: pod.metadata.namespace.clone()?,
            name: pod.metadata.name.clone()?,
            uid: pod.metadata.uid.clone()?,
            is_ready: phase == Some("Running")
                && !pod.is_terminating()
                && conditions.any(|each| each.type_ == "Ready" && each.status == "True"),
            is_live: !pod.is_terminating() && !has_ended,
            has_ended,
            has_succeeded: phase == Some("Succeeded"),
            restarts: containers.filter_map(|container| u64::try_from(container.restart_count).ok()).sum(),
            owner: Owner::of_pod(&pod.metadata),
            replica_set: Owner::controller_of(&pod.metadata).filter(|owner| owner.kind == "ReplicaSet"),
            empty_dirs: pod.spec.iter().flat_map(empty_dirs).map(str::to_owned).collect(),
        })
    }

    pub(crate) fn reference(&self) -> ObjectReference {
        events::reference("Pod", Some(&self.namespace), &self.name, &self.uid)
    }

    pub(crate) fn path(&self) -> String {
        format!("{}/{}", pods_path(&self.namespace), self.name)
    }

    /// Whether Squall itself runs in this pod. A pod's host name is its name, cut to 63 characters.
    pub(crate) fn is_own(&self) -> bool {
        let is_named = |host: String| host == self.name || (host.len() >= 62 && self.name.starts_with(&host));
        std::env::var_os("KUBERNETES_SERVICE_HOST").is_some()
            && std::env::var("HOSTNAME").is_ok_and(is_named)
            && std::fs::read_to_string(NAMESPACE_FILE).ok().is_none_or(|own| own.trim() == self.namespace)
    }

    /// Reads the pod again. `None` means that it is gone, or that its name is now another pod's.
    pub(crate) async fn fetch(&self, cluster: &Cluster) -> Result<Option<Pod>, ApiError> {
        Ok(cluster.get::<Pod>(&self.path()).await?.filter(|pod| pod.metadata.uid.as_ref() == Some(&self.uid)))
    }

    /// The pod's grace period, if it is being deleted and still runs.
    pub(crate) async fn grace_if_shutting_down(
        &self,
        cluster: &Cluster,
    ) -> Result<Option<Duration>, ApiError> {
        let name = format!("metadata.name={}", self.name);
        let grace = |pod: Pod| {
            Self::of(&pod).filter(|now| now.uid == self.uid && !now.has_ended)?;
            Some(Duration::from_secs(pod.metadata.deletion_grace_period_seconds?.try_into().ok()?))
        };
        Ok(cluster.list(&pods_path(&self.namespace), &[("fieldSelector", &name)], grace).await?.pop())
    }

    /// Reads the pod again if it is still live, which takes only the permission to list pods.
    pub(crate) async fn fetch_if_live(&self, cluster: &Cluster) -> Result<Option<Pod>, ApiError> {
        let name = format!("metadata.name={}", self.name);
        let same = |pod: Pod| Self::of(&pod).filter(|now| now.uid == self.uid && now.is_live).map(|_| pod);
        Ok(cluster.list(&pods_path(&self.namespace), &[("fieldSelector", &name)], same).await?.pop())
    }
}

pub(crate) fn pods_path(namespace: &str) -> String {
    format!("/api/v1/namespaces/{namespace}/pods")
}

/// The names of the `emptyDir` volumes in a pod's spec.
pub(crate) fn empty_dirs(spec: &PodSpec) -> impl Iterator<Item = &str> {
    spec.volumes
        .iter()
        .flatten()
        .filter(|volume| volume.empty_dir.is_some())
        .map(|volume| volume.name.as_str())
}

/// How many seconds a pod with this spec has to exit.
pub(crate) fn grace_seconds(spec: Option<&PodSpec>) -> u64 {
    spec.and_then(|spec| spec.termination_grace_period_seconds?.try_into().ok()).unwrap_or(30)
}

/// Look-ups in a whole pod.
pub(crate) trait PodExt {
    fn is_terminating(&self) -> bool;

    /// The container that kubectl would choose.
    fn default_container(&self) -> &str;

    /// The status of an ordinary, an init or an ephemeral container.
    fn container_status(&self, name: &str) -> Option<&ContainerStatus>;

    /// The status of a container, while the container runs.
    fn running(&self, name: &str) -> Option<&ContainerStatus> {
        self.container_status(name)
            .filter(|status| status.state.as_ref().is_some_and(|state| state.running.is_some()))
    }
}

impl PodExt for Pod {
    fn is_terminating(&self) -> bool {
        self.metadata.deletion_timestamp.is_some()
    }

    fn default_container(&self) -> &str {
        let annotated = self.metadata.annotations.as_ref().and_then(|all| all.get(DEFAULT_CONTAINER));
        annotated.or_else(|| Some(&self.spec.as_ref()?.containers.first()?.name)).map_or("", String::as_str)
    }

    fn container_status(&self, name: &str) -> Option<&ContainerStatus> {
        let status = self.status.as_ref()?;
        let lists = [
            &status.container_statuses,
            &status.init_container_statuses,
            &status.ephemeral_container_statuses,
        ];
        lists.into_iter().flatten().flatten().find(|status| status.name == name)
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{from_value, json};

    use super::*;

    #[test]
    fn a_pod_from_a_newer_server_is_read_and_is_not_ready_once_it_terminates() {
        let mut pod = json!({
            "metadata": {"namespace": "shop", "name": "web", "uid": "u", "newField": 1},
            "spec": {"volumes": [{"name": "tmp", "emptyDir": {}}, {"name": "other", "newVolume": {}}]},
            "status": {
                "phase": "Running",
                "conditions": [{"type": "NewCondition", "status": "False"}, {"type": "Ready", "status": "True"}],
                "containerStatuses": [{"name": "a", "restartCount": 2}, {"name": "b", "restartCount": 1}],
            },
        });
        let summary = PodSummary::of(&from_value(pod.clone()).unwrap()).unwrap();
        assert!(summary.is_ready && summary.is_live);
        assert_eq!((summary.restarts, summary.empty_dirs), (3, vec!["tmp".to_owned()]));

        pod["metadata"]["deletionTimestamp"] = json!("2026-01-01T00:00:00Z");
        let summary = PodSummary::of(&from_value(pod).unwrap()).unwrap();
        assert!(!summary.is_ready && !summary.is_live && !summary.has_ended);
    }
}
