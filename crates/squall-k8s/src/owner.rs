//! What keeps a pod in being. Labels do not tell, since the pods of two workloads may share them.

use std::collections::BTreeMap;
use std::fmt;

use serde_json::Value;
use squall_core::pods::Workload;

use crate::cluster::{ApiError, Cluster};
use crate::names::named;
use crate::pods::Pod;

/// A pod's controller, or the Deployment above its ReplicaSet.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Owner {
    /// With its API group, unless that is one of Kubernetes' own.
    pub(crate) kind: String,
    pub(crate) name: String,
}

impl Owner {
    fn controller_of(object: &Value) -> Option<Self> {
        let mut references = object["metadata"]["ownerReferences"].as_array()?.iter();
        let reference = references.find(|reference| reference["controller"] == true)?;
        let kind = reference["kind"].as_str()?;
        let name = reference["name"].as_str()?.to_owned();
        let kind = match reference["apiVersion"].as_str().and_then(|version| version.split_once('/')) {
            None | Some(("apps" | "batch", _)) => kind.to_owned(),
            Some((group, _)) => format!("{kind}.{group}"),
        };
        Some(Self { kind, name })
    }

    /// A Deployment names its ReplicaSets after itself and their pods' hash, which does where we may not read them.
    ///
    /// The node that owns the mirror of a static pod does not count, as removing the mirror replaces nothing.
    pub(crate) fn of(pod: &Value) -> Option<Self> {
        let controller = Self::controller_of(pod).filter(|controller| controller.kind != "Node")?;
        let hash = pod["metadata"]["labels"]["pod-template-hash"].as_str();
        let deployment = hash.and_then(|hash| controller.name.strip_suffix(hash)?.strip_suffix('-'));
        match deployment.filter(|_| controller.kind == "ReplicaSet") {
            Some(name) => Some(Self { kind: "Deployment".to_owned(), name: name.to_owned() }),
            None => Some(controller),
        }
    }

    pub(crate) fn replica_set_of(pod: &Value) -> Option<Self> {
        Self::controller_of(pod).filter(|controller| controller.kind == "ReplicaSet")
    }

    /// `None` for a kind that does not say how many pods it wants in a way that we know.
    pub(crate) fn path(&self, namespace: &str) -> Option<String> {
        let is_known = ["Deployment", "StatefulSet", "DaemonSet", "ReplicaSet"].contains(&self.kind.as_str());
        is_known.then(|| {
            format!("/apis/apps/v1/namespaces/{namespace}/{}s/{}", self.kind.to_lowercase(), self.name)
        })
    }
}

impl From<&Workload> for Owner {
    fn from(workload: &Workload) -> Self {
        Self { kind: format!("{:?}", workload.kind), name: workload.name.to_string() }
    }
}

impl fmt::Display for Owner {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {}", self.kind, named(&self.name))
    }
}

/// Asks each ReplicaSet who controls it, as far as we may read them. One that was adopted has a misleading name.
pub(crate) async fn follow_replica_sets(cluster: &Cluster, pods: &mut [Pod]) -> Result<(), ApiError> {
    let mut owners = BTreeMap::new();
    for pod in pods {
        let Some((set, path)) =
            pod.replica_set.as_ref().and_then(|set| Some((set, set.path(&pod.namespace)?)))
        else {
            continue;
        };
        if !owners.contains_key(&path) {
            let object = match cluster.get(&path).await {
                Err(ApiError { status: Some(403), .. }) => None,
                answer => answer?,
            };
            let owner = object.map(|object| {
                Owner::controller_of(&object)
                    .filter(|owner| owner.kind == "Deployment")
                    .unwrap_or_else(|| set.clone())
            });
            owners.insert(path.clone(), owner);
        }
        pod.owner = owners[&path].clone().or(pod.owner.take());
    }
    Ok(())
}

/// How many pods a workload is meant to have.
pub(crate) fn wanted_by(workload: &Value) -> usize {
    let wanted =
        workload["spec"]["replicas"].as_u64().or(workload["status"]["desiredNumberScheduled"].as_u64());
    wanted.unwrap_or(0) as usize
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::Owner;

    #[test]
    fn a_pod_belongs_to_its_controller_or_to_the_deployment_above_that() {
        for (version, kind, name, is_controller, owner) in [
            ("apps/v1", "ReplicaSet", "web-worker-5d4f", true, Some("Deployment `web-worker`")),
            ("apps/v1", "ReplicaSet", "by-hand", true, Some("ReplicaSet `by-hand`")),
            ("apps/v1", "StatefulSet", "db-5d4f", true, Some("StatefulSet `db-5d4f`")),
            ("example.com/v1", "StatefulSet", "db", true, Some("StatefulSet.example.com `db`")),
            ("v1", "Node", "worker", true, None),
            ("v1", "ConfigMap", "settings", false, None),
        ] {
            let reference =
                json!({"apiVersion": version, "kind": kind, "name": name, "controller": is_controller});
            let pod = json!({"metadata": {"labels": {"pod-template-hash": "5d4f"}, "ownerReferences": [reference]}});
            assert_eq!(Owner::of(&pod).map(|owner| owner.to_string()).as_deref(), owner);
        }
    }
}
