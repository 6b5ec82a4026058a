//! Finds the workload that owns a pod. Labels do not tell, since the pods of two workloads may share them.

use std::fmt;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use squall_core::pods::{Workload, WorkloadKind};

use crate::names::named;

/// A pod's controller, or the Deployment above its ReplicaSet.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Owner {
    /// The owner's kind, followed by its API group unless that is one of Kubernetes' own.
    pub(crate) kind: String,
    pub(crate) name: String,
}

impl Owner {
    pub(crate) fn controller_of(object: &ObjectMeta) -> Option<Self> {
        let reference =
            object.owner_references.iter().flatten().find(|each| each.controller == Some(true))?;
        let kind = match reference.api_version.split_once('/') {
            None | Some(("apps" | "batch", _)) => reference.kind.clone(),
            Some((group, _)) => format!("{}.{group}", reference.kind),
        };
        Some(Self { kind, name: reference.name.clone() })
    }

    /// A pod's owner, as far as the pod alone shows it. A Deployment is inferred from the name of its ReplicaSet,
    /// which is the Deployment's name and the pod's template hash.
    ///
    /// The node that owns the mirror of a static pod does not count, as removing the mirror replaces nothing.
    pub(crate) fn of_pod(pod: &ObjectMeta) -> Option<Self> {
        let controller = Self::controller_of(pod).filter(|controller| controller.kind != "Node")?;
        let hash = pod.labels.as_ref().and_then(|labels| labels.get("pod-template-hash"));
        let deployment = hash.and_then(|hash| controller.name.strip_suffix(hash)?.strip_suffix('-'));
        match deployment.filter(|_| controller.kind == "ReplicaSet") {
            Some(name) => Some(Self { kind: "Deployment".to_owned(), name: name.to_owned() }),
            None => Some(controller),
        }
    }

    pub(crate) fn workload_kind(&self) -> Option<WorkloadKind> {
        match self.kind.as_str() {
            "Deployment" => Some(WorkloadKind::Deployment),
            "StatefulSet" => Some(WorkloadKind::StatefulSet),
            "DaemonSet" => Some(WorkloadKind::DaemonSet),
            _ => None,
        }
    }

    /// The owner's API path, if it is of a kind that Squall can read.
    pub(crate) fn path(&self, namespace: &str) -> Option<String> {
        let is_known = self.workload_kind().is_some() || self.kind == "ReplicaSet";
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
            let pod = json!({"labels": {"pod-template-hash": "5d4f"}, "ownerReferences": [reference]});
            let pod = serde_json::from_value(pod).unwrap();
            assert_eq!(Owner::of_pod(&pod).map(|owner| owner.to_string()).as_deref(), owner);
        }
    }
}
