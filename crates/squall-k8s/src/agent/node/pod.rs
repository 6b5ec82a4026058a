//! The privileged pod through which agents get onto one node.

use std::time::Duration;

use k8s_openapi::api::core::v1::{Container, Pod, PodSpec, SecurityContext};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::OwnerReference;
use serde::{Deserialize, Serialize};
use squall_agent::{Machine, Pipes, Task};
use squall_core::{Error, failed};

use super::selection::NodeSummary;
use crate::agent::container::{BINARY, exec};
use crate::agent::own_pod::{
    NODE, await_running, confined_spec, deadline_after, metadata, never_ready, resources, tolerate_all,
};
use crate::cluster::Cluster;
use crate::pod::{PodExt, pods_path};

const CONTAINER: &str = "agent";

/// All that it takes to make the pod, and to make it again for an undo. Undo records hold it.
#[derive(Clone, Serialize, Deserialize)]
pub(super) struct NodePod {
    pub(super) node: NodeSummary,
    pub(super) namespace: String,
    pub(super) name: String,
    pub(super) image: String,
}

impl NodePod {
    pub(super) fn path(&self) -> String {
        format!("{}/{}", pods_path(&self.namespace), self.name)
    }

    /// `term` is how long the pod is needed, if that is known.
    pub(super) fn manifest(&self, term: Option<Duration>) -> Pod {
        let container = Container {
            name: CONTAINER.to_owned(),
            image: Some(self.image.clone()),
            command: Some(Task::Idle.command(BINARY)),
            termination_message_policy: Some("FallbackToLogsOnError".to_owned()),
            // An agent leaves these limits behind as it starts.
            resources: Some(resources(("1m", "16Mi"), ("500m", "128Mi"))),
            security_context: Some(SecurityContext {
                privileged: Some(true),
                run_as_user: Some(0),
                run_as_group: Some(0),
                ..SecurityContext::default()
            }),
            ..Container::default()
        };
        let owner = OwnerReference {
            api_version: "v1".to_owned(),
            kind: "Node".to_owned(),
            name: self.node.name.clone(),
            uid: self.node.uid.clone(),
            ..OwnerReference::default()
        };
        let spec = PodSpec {
            containers: vec![container],
            node_name: Some(self.node.name.clone()),
            host_ipc: Some(true),
            host_network: Some(true),
            host_pid: Some(true),
            tolerations: Some(tolerate_all()),
            active_deadline_seconds: term.map(deadline_after),
            readiness_gates: Some(never_ready()),
            enable_service_links: Some(false),
            security_context: None,
            ..confined_spec()
        };
        Pod { metadata: metadata(&self.name, NODE, owner), spec: Some(spec), status: None }
    }

    /// Waits until agents can be started in the pod.
    pub(super) async fn await_start(&self, cluster: &Cluster) -> Result<(), Error> {
        let spec = await_running(cluster, &self.path(), CONTAINER).await?.spec.unwrap_or_default();
        // A fault would then land in the pod itself, and nothing on the node would feel it.
        if spec.host_pid != Some(true) || spec.host_network != Some(true) {
            let error = failed!("the cluster has taken `hostPID` or `hostNetwork` from it");
            return Err(
                error.with_help("give the selector a `namespace` that admits privileged pods as they are")
            );
        }
        Ok(())
    }

    /// Whether the pod can still be used.
    pub(super) fn is_running(pod: &Pod) -> bool {
        pod.running(CONTAINER).is_some() && !pod.is_terminating()
    }

    pub(super) async fn exec(&self, cluster: &Cluster, task: Task<'_>) -> Result<Pipes, Error> {
        exec(cluster, &self.namespace, &self.name, CONTAINER, &task.command_on(Machine::Node, BINARY)).await
    }
}
