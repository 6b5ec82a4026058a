//! The undo of a fault in one pod: have the agent say that nothing is left, or see that the container is gone.

use std::time::Duration;

use async_trait::async_trait;
use serde::{Deserialize, Serialize};
use squall_core::fault::{Injection, Undo, UndoAction};
use squall_core::words::quote;
use squall_core::{Error, failed};
use tokio::io::BufReader;
use tokio::time::{Instant, sleep};

use super::sidecar::{Fate, POLL, Sidecar};
use super::wire::{self, Confirmation};
use crate::cluster::{Address, Cluster};
use crate::events;

/// A pod's status lags behind its containers.
const KEEP_TRYING: Duration = Duration::from_secs(15);
const ANSWER_LIMIT: Duration = Duration::from_secs(60);

#[derive(Serialize, Deserialize)]
pub(super) struct EndInPod {
    pub(super) cluster: Address,
    pub(super) sidecar: Sidecar,
    pub(super) id: String,
}

#[async_trait]
impl UndoAction for EndInPod {
    const NAME: &'static str = "pod.end/1";

    async fn carry_out(&self, _: Injection) -> Result<(), Error> {
        let cluster = Cluster::at(&self.cluster).await?;
        let began = Instant::now();
        loop {
            match self.ask(&cluster).await {
                Ok(Ok(())) => {
                    events::ended(&cluster, &[self.sidecar.pod().touched()], "ended its fault in this pod")
                        .await;
                    return Ok(());
                }
                Ok(failure) => return failure.map_err(Error::failed),
                Err(why) if began.elapsed() > KEEP_TRYING => {
                    return Err(failed!("its end cannot be confirmed: {why}"));
                }
                Err(_) => sleep(POLL).await,
            }
        }
    }
}

impl EndInPod {
    pub(super) fn lease(&self, kind: &str) -> Undo {
        let Sidecar { namespace, pod, .. } = &self.sidecar;
        Undo::new(
            self,
            format!("{} is in pod {} in {}", quote(kind), quote(pod), quote(namespace)),
            format!("run `{} -n {namespace} delete pod {pod}`", self.cluster.route.kubectl()),
        )
    }

    async fn ask(&self, cluster: &Cluster) -> Result<Confirmation, String> {
        match self.sidecar.fate(cluster).await? {
            Fate::GoneWithTarget => Ok(Ok(())),
            Fate::Exited => Err(format!("the agent's container {} has exited", quote(&self.sidecar.name))),
            Fate::Running => {
                let mut process = self.sidecar.exec(cluster, &[wire::END, &self.id]).await?;
                let mut output = BufReader::new(process.stdout().ok_or("the agent has no output")?);
                wire::receive(&mut output, ANSWER_LIMIT).await.map_err(|what| format!("the agent {what}"))
            }
        }
    }
}
