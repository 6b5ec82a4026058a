//! Reaches agents on the nodes that were chosen when the fault began.

use std::time::Duration;

use async_trait::async_trait;
use jiff::Timestamp;
use squall_agent::{Container, Pipes, Task, Transport};
use squall_core::fault::{Context, Leases, Undo};
use squall_core::words::quote;
use squall_core::{Error, failed};
use tokio::sync::OnceCell;

use super::pod::NodePod;
use super::selection::NodeSummary;
use super::undo::EndOnNode;
use crate::agent::own_pod::{NODE, create};
use crate::cluster::Cluster;
use crate::events;
use crate::names::named;

pub(super) struct NodeTransport {
    cluster: Cluster,
    /// The pod for each node, with a cell that is set once the pod runs.
    pods: Vec<(NodePod, OnceCell<()>)>,
    leases: Leases,
    term: Option<Duration>,
}

impl NodeTransport {
    pub(super) fn new(
        cluster: Cluster,
        nodes: &[NodeSummary],
        namespace: &str,
        image: &str,
        cx: &Context,
    ) -> Self {
        let now = Timestamp::now().as_nanosecond();
        let pod = |(place, node): (usize, &NodeSummary)| NodePod {
            node: node.clone(),
            namespace: namespace.to_owned(),
            name: format!("{NODE}-{now:x}-{place}"),
            image: image.to_owned(),
        };
        let pods = nodes.iter().enumerate().map(pod).map(|pod| (pod, OnceCell::new())).collect();
        Self { cluster, pods, leases: cx.leases.clone(), term: cx.site.duration }
    }

    async fn start(&self, pod: &NodePod) -> Result<(), Error> {
        let node = named(&pod.node.name);
        let started = async {
            let purpose = format!("carries a fault to node {node}");
            create(&self.cluster, &pod.namespace, &pod.manifest(self.term), &purpose, &self.leases).await?;
            pod.await_start(&self.cluster).await
        };
        let context = format!("cannot start a privileged pod in {} for node {node}", quote(&pod.namespace));
        started.await.map_err(|error| error.context(context))
    }
}

#[async_trait]
impl Transport for NodeTransport {
    type Target = NodeSummary;
    type Endpoint = NodePod;
    const HAS_FIXED_TARGETS: bool = true;

    /// A node that joins later gets no fault, since nobody has checked its grant.
    async fn discover(&self) -> Result<Vec<NodeSummary>, Error> {
        Ok(self.pods.iter().map(|(pod, _)| pod.node.clone()).collect())
    }

    async fn prepare(&self, node: &NodeSummary) -> Result<Option<NodePod>, Error> {
        let found = self.pods.iter().find(|(pod, _)| pod.node.uid == node.uid);
        let (pod, started) = found.ok_or_else(|| failed!("node {} was not chosen", named(&node.name)))?;
        started.get_or_try_init(|| self.start(pod)).await?;
        Ok(Some(pod.clone()))
    }

    fn container(&self, _: &NodePod) -> Option<Container> {
        None
    }

    fn link_port(&self, pod: &NodePod) -> Option<u16> {
        pod.node.kubelet_port
    }

    fn lease(&self, pod: &NodePod, kind: &str, id: &str) -> Undo {
        EndOnNode::record(&self.cluster, pod, kind, id)
    }

    async fn connect(&self, pod: &NodePod, kind: &str) -> Result<Pipes, Error> {
        let action = format!("began the fault {} on this node", quote(kind));
        events::started(&self.cluster, &[pod.node.reference()], &action).await;
        pod.exec(&self.cluster, Task::Fault).await
    }

    async fn is_gone(&self, node: &NodeSummary) -> bool {
        node.present_uid(&self.cluster).await.is_ok_and(|uid| uid.is_none())
    }

    /// The end of Squall's own pod is Squall's trouble, and is not the end of the target.
    async fn has_stopped(&self, _: &NodePod) -> bool {
        false
    }
}
