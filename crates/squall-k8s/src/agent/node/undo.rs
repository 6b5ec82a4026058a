//! The undo of a fault on one node: an agent there confirms that nothing is left, or the node is seen to be gone.
//!
//! The agent's leases are on the node's own disk. So if the fault's pod is gone, another pod is made to ask.

use std::time::Duration;

use async_trait::async_trait;
use k8s_openapi::api::core::v1::Pod;
use serde::{Deserialize, Serialize};
use squall_agent::{Confirmation, Task, is_confirmed, read_confirmation};
use squall_core::Error;
use squall_core::fault::{Injection, Undo, UndoAction};
use squall_core::words::quote;
use tokio::time::{Instant, sleep};

use super::pod::NodePod;
use crate::agent::container::POLL;
use crate::agent::own_pod::delete;
use crate::cluster::{ApiError, Cluster, ClusterAddress};
use crate::events;
use crate::names::named;
use crate::pod::pods_path;

/// How long the undo is tried. An agent whose link has dropped takes ten seconds to end a fault that cuts its node off.
const KEEP_TRYING: Duration = Duration::from_secs(20);

#[derive(Serialize, Deserialize)]
pub(in crate::agent) struct EndOnNode {
    cluster: ClusterAddress,
    pod: NodePod,
    /// The fault's id in the agent's ledger.
    id: String,
}

impl EndOnNode {
    pub(super) fn record(cluster: &Cluster, pod: &NodePod, kind: &str, id: &str) -> Undo {
        Undo::new(
            &Self { cluster: cluster.address.clone(), pod: pod.clone(), id: id.to_owned() },
            format!("{} is on node {}", quote(kind), named(&pod.node.name)),
            format!("copy Squall to that node, and run `squall agent node end {id}` there as root"),
        )
    }

    /// The pod that stands in for the fault's own. Its name is fixed, so that a later try finds what an earlier one left.
    fn stand_in(&self) -> NodePod {
        NodePod { name: format!("{}-undo", self.pod.name), ..self.pod.clone() }
    }

    /// The outer error means that no agent has answered, so it may be worth asking again.
    async fn ask(&self, cluster: &Cluster) -> Result<Confirmation, Error> {
        // A node that has registered again under its name may still have its disk, so it is asked too.
        let Some(uid) = self.pod.node.present_uid(cluster).await? else { return Ok(Ok(())) };
        let pod = match cluster.get::<Pod>(&self.pod.path()).await? {
            Some(pod) if NodePod::is_running(&pod) => self.pod.clone(),
            _ => self.start_stand_in(cluster, uid).await?,
        };
        let mut pipes = pod.exec(cluster, Task::End { id: &self.id }).await?;
        read_confirmation(&mut pipes.output).await
    }

    async fn start_stand_in(&self, cluster: &Cluster, uid: String) -> Result<NodePod, Error> {
        let mut pod = self.stand_in();
        pod.node.uid = uid;
        match cluster.post(&pods_path(&pod.namespace), &pod.manifest(Some(Duration::ZERO))).await {
            Ok(_) | Err(ApiError { already_exists: true, .. }) => {
                pod.await_start(cluster).await.map(|()| pod)
            }
            Err(error) => Err(error.into()),
        }
    }
}

#[async_trait]
impl UndoAction for EndOnNode {
    const NAME: &'static str = "node.end/1";

    async fn carry_out(&self, _: Injection) -> Result<(), Error> {
        let cluster = Cluster::reconnect(&self.cluster).await?;
        let began = Instant::now();
        while !is_confirmed(&self.id) {
            let answer = self.ask(&cluster).await;
            let tidied = delete(&cluster, &self.stand_in().path()).await.map_err(Error::from);
            match answer.and_then(|confirmation| tidied.map(|()| confirmation)) {
                Ok(confirmation) => {
                    confirmation?;
                    break;
                }
                Err(error) if began.elapsed() > KEEP_TRYING => {
                    return Err(
                        error.context("it ends by itself when its link drops, but that cannot be confirmed")
                    );
                }
                Err(_) => sleep(4 * POLL).await,
            }
        }
        events::ended(&cluster, &[self.pod.node.reference()], "ended its fault on this node").await;
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_stored_record_keeps_its_format() {
        let record = r#"{"cluster":{"route":"inside","server":"https://a"},"pod":{"node":{"name":"n1","uid":"u"},"namespace":"default","name":"squall-node-1-0","image":"squall:1"},"id":"0a"}"#;
        assert_eq!(
            serde_json::to_string(&serde_json::from_str::<EndOnNode>(record).unwrap()).unwrap(),
            record
        );
    }
}
