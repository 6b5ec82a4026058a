//! The undo of a fault in one pod: the agent confirms that nothing is left, or the container is seen to be gone.

use std::time::Duration;

use async_trait::async_trait;
use serde::{Deserialize, Serialize};
use squall_agent::{Confirmation, Task, is_confirmed, read_confirmation};
use squall_core::fault::{Injection, UndoAction};
use squall_core::words::quote;
use squall_core::{Error, failed};
use tokio::time::{Instant, sleep};

use super::container::{AgentContainer, AgentState, POLL};
use crate::cluster::{Cluster, ClusterAddress};
use crate::events;

/// How long the undo is tried, since a pod's status lags behind its containers.
const KEEP_TRYING: Duration = Duration::from_secs(15);

#[derive(Serialize, Deserialize)]
pub(super) struct EndInPod {
    pub(super) cluster: ClusterAddress,
    #[serde(rename = "sidecar")]
    pub(super) agent: AgentContainer,
    /// The fault's id in the agent's ledger.
    pub(super) id: String,
    /// Whether the runner has a copy of each of the agent's leases, so that nothing is lost with the agent.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub(super) is_copied: bool,
}

#[async_trait]
impl UndoAction for EndInPod {
    const NAME: &'static str = "pod.end/1";

    async fn carry_out(&self, _: Injection) -> Result<(), Error> {
        let cluster = Cluster::reconnect(&self.cluster).await?;
        let began = Instant::now();
        while !is_confirmed(&self.id) {
            match self.ask(&cluster).await {
                Ok(confirmation) => {
                    confirmation?;
                    break;
                }
                Err(error) if began.elapsed() > KEEP_TRYING => {
                    return Err(error.context("its end cannot be confirmed"));
                }
                Err(_) => sleep(POLL).await,
            }
        }
        events::ended(&cluster, &[self.agent.pod().reference()], "ended its fault in this pod").await;
        Ok(())
    }
}

impl EndInPod {
    async fn ask(&self, cluster: &Cluster) -> Result<Confirmation, Error> {
        match self.agent.state(cluster).await? {
            AgentState::GoneWithTarget => Ok(Ok(())),
            AgentState::Exited if self.is_copied => Ok(Ok(())),
            AgentState::Exited => {
                Err(failed!("the agent's container {} has exited", quote(&self.agent.name)))
            }
            AgentState::Running => {
                let mut pipes = self.agent.exec(cluster, Task::End { id: &self.id }).await?;
                read_confirmation(&mut pipes.output).await
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_stored_record_keeps_its_format() {
        let record = r#"{"cluster":{"route":"inside","server":"https://a"},"sidecar":{"namespace":"shop","pod":"web","uid":"u","name":"squall-agent-1","target":"app","target_id":"c1"},"id":"0a"}"#;
        assert_eq!(
            serde_json::to_string(&serde_json::from_str::<EndInPod>(record).unwrap()).unwrap(),
            record
        );
    }
}
