//! The runner's copy of one lease of a file fault in a pod, and its undo.
//!
//! The agent normally undoes its own leases. But it ends with its container, while a change on a volume stays. The copy
//! is then handed to a new agent: in the same pod, or for a volume claim, in any pod that has that claim and
//! shares no namespace with its node.

use std::collections::VecDeque;
use std::sync::{Mutex, PoisonError};
use std::time::Duration;

use async_trait::async_trait;
use k8s_openapi::api::core::v1::{Pod, VolumeMount};
use serde::{Deserialize, Serialize};
use squall_agent::{Confirmation, Task, have_undone, is_confirmed, read_confirmation};
use squall_core::fault::{Injection, Neighbour, Undo, UndoAction};
use squall_core::words::quote;
use squall_core::{Error, failed};
use tokio::time::{Instant, sleep};

use super::container::{AgentContainer, AgentSpec, AgentState, POLL, shared_with_node};
use super::volumes::{FileAccess, volume_of_claim};
use crate::cluster::{Cluster, ClusterAddress};
use crate::pod::{PodSummary, pods_path};

/// How long the undo is tried, which allows for a deleted pod's replacement to be scheduled.
const KEEP_TRYING: Duration = Duration::from_secs(30);
const MOST_REMEMBERED: usize = 1024;

/// What this process has learned of the latest faults, by their ids. One fault may have thousands of leases.
static KNOWN: Mutex<VecDeque<(String, Known)>> = Mutex::new(VecDeque::new());

#[derive(Clone)]
enum Known {
    /// The fault's own agent has undone all of its leases.
    Undone,
    /// No agent could be reached for the lease with this number. Earlier ones must wait, to be undone in order.
    Unreachable(u64, Error),
}

#[derive(Serialize, Deserialize)]
pub(super) struct RestoreInPod {
    cluster: ClusterAddress,
    agent: AgentContainer,
    image: String,
    /// The fault's id in the agent's ledger.
    id: String,
    number: u64,
    lease: Undo,
    /// The PersistentVolumeClaim that the change is on, which outlives the pod.
    claim: Option<String>,
    /// The claim of the lease's `other_volume`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    other_claim: Option<String>,
}

impl RestoreInPod {
    pub(super) fn copy(
        cluster: &ClusterAddress,
        agent: &AgentContainer,
        image: &str,
        (id, number): (&str, u64),
        lease: Undo,
    ) -> Undo {
        let claim = agent.claim_of(&lease);
        let namespace = &agent.namespace;
        let pod = format!("in pod {} in {}", quote(&agent.pod), quote(namespace));
        let (holder, by_hand) = match &claim {
            Some(claim) => (
                format!("volume claim {namespace}/{claim} of {}", cluster.server),
                format!("on the volume claim {}, {}", quote(claim), lease.by_hand),
            ),
            None => (format!("pod {}", agent.pod().uid), format!("{}, or delete the pod", lease.by_hand)),
        };
        let change = format!("{pod}, {}", lease.change);
        let claims = lease.claims.iter().map(|claim| format!("{holder}, {claim}")).collect();
        let other_claim = lease.other_volume.as_ref().and_then(|path| agent.claims.get(path)).cloned();
        let (cluster, agent) = (cluster.clone(), agent.clone());
        let copy = Self {
            cluster,
            agent,
            image: image.to_owned(),
            id: id.to_owned(),
            number,
            lease,
            claim,
            other_claim,
        };
        Undo { claims, ..Undo::new(&copy, change, by_hand) }
    }

    fn recall(&self) -> Option<Known> {
        let known = KNOWN.lock().unwrap_or_else(PoisonError::into_inner);
        known.iter().find(|(id, _)| *id == self.id).map(|(_, known)| known.clone())
    }

    fn remember(&self, news: Option<Known>) {
        let mut known = KNOWN.lock().unwrap_or_else(PoisonError::into_inner);
        known.retain(|(id, _)| *id != self.id);
        known.truncate(MOST_REMEMBERED);
        news.into_iter().for_each(|news| known.push_front((self.id.clone(), news)));
    }

    async fn keep_trying(&self) -> Result<Confirmation, Error> {
        let cluster = Cluster::reconnect(&self.cluster).await?;
        let began = Instant::now();
        loop {
            match self.ask(&cluster).await {
                Err(_) if began.elapsed() < KEEP_TRYING => sleep(POLL).await,
                answer => return answer,
            }
        }
    }

    /// The outer error means that no agent has answered, so it may be worth asking again.
    async fn ask(&self, cluster: &Cluster) -> Result<Confirmation, Error> {
        let place = match self.agent.state(cluster).await? {
            AgentState::Running => {
                let mut pipes = self.agent.exec(cluster, Task::End { id: &self.id }).await?;
                let confirmation = read_confirmation(&mut pipes.output).await?;
                return Ok(confirmation.inspect(|()| self.remember(Some(Known::Undone))));
            }
            AgentState::Exited => Some((self.agent.pod(), FileAccess::OfContainer)),
            AgentState::GoneWithTarget => self.place_with_volume(cluster).await?,
        };
        let Some((pod, files)) = place else { return Ok(Ok(())) };
        let container = Some(self.agent.target.clone());
        let spec = AgentSpec { image: self.image.clone(), is_privileged: false, container, files };
        // A pod's status may show the agent's exit before that of its container, which no new agent could then join.
        let container_stops = async {
            while !matches!(self.agent.state(cluster).await, Ok(AgentState::GoneWithTarget)) {
                sleep(POLL).await;
            }
        };
        let found = tokio::select! {
            found = spec.find_or_add(cluster, &pod) => found?,
            () = container_stops, if matches!(spec.files, FileAccess::OfContainer) => {
                return Err(failed!("container {} has stopped", quote(&self.agent.target)));
            }
        };
        match found {
            Some(agent) => have_undone(agent.exec(cluster, Task::Undo).await?, &self.lease).await,
            None => Err(failed!("pod {} is being deleted", quote(&pod.name))),
        }
    }

    /// The volumes that the undo needs and that still exist. `None` if this pod lacks a claim among them.
    fn access_in(&self, pod: &Pod) -> Option<FileAccess> {
        let is_own = pod.metadata.uid.as_ref() == Some(&self.agent.pod().uid);
        let mut mounts = Vec::new();
        for (path, claim) in
            [(&self.lease.volume, &self.claim), (&self.lease.other_volume, &self.other_claim)]
        {
            let Some(path) = path else { continue };
            let name = match claim {
                Some(claim) => Some(volume_of_claim(pod, claim)?),
                None => path
                    .strip_prefix(Neighbour::VOLUMES)
                    .ok()
                    .filter(|_| is_own)
                    .and_then(|name| name.to_str()),
            };
            let mount_path = path.display().to_string();
            mounts.extend(name.map(|name| VolumeMount {
                name: name.to_owned(),
                mount_path,
                ..VolumeMount::default()
            }));
        }
        mounts.dedup();
        Some(FileAccess::OfPod(mounts))
    }

    /// A pod in which the change can still be reached after its container has stopped. `None` if the change is gone.
    async fn place_with_volume(&self, cluster: &Cluster) -> Result<Option<(PodSummary, FileAccess)>, Error> {
        if self.lease.volume.is_none() {
            return Ok(None);
        }
        let own = self.agent.pod();
        let Some(claim) = &self.claim else {
            return Ok(own.fetch_if_live(cluster).await?.and_then(|pod| Some((own, self.access_in(&pod)?))));
        };
        let with_claim = |pod: Pod| {
            pod.spec.as_ref()?.node_name.as_ref()?;
            let files = self.access_in(&pod)?;
            let is_apart = shared_with_node(&pod, &files).is_none();
            PodSummary::of(&pod).filter(|pod| pod.is_live && is_apart).map(|pod| (pod, files))
        };
        let pods = cluster.list(&pods_path(&own.namespace), &[], with_claim).await?;
        let best = pods.into_iter().min_by_key(|(pod, _)| (pod.uid != own.uid, !pod.is_ready));
        best.map(Some).ok_or_else(|| {
            let other = self.other_claim.as_ref();
            let other = other.map(|other| format!(" together with {}", quote(other))).unwrap_or_default();
            failed!(
                "no pod has the volume claim {}{other} any more, or only ones with `hostNetwork`, `hostPID` or `hostIPC`, \
                 which Squall does not enter; start one that has the claim and none of those",
                quote(claim)
            )
        })
    }
}

#[async_trait]
impl UndoAction for RestoreInPod {
    const NAME: &'static str = "pod.restore/1";

    async fn carry_out(&self, _: Injection) -> Result<(), Error> {
        match self.recall() {
            _ if is_confirmed(&self.id) => return Ok(()),
            Some(Known::Undone) => return Ok(()),
            Some(Known::Unreachable(later, error)) if later > self.number => return Err(error),
            _ => self.remember(None),
        }
        self.keep_trying()
            .await
            .inspect_err(|error| self.remember(Some(Known::Unreachable(self.number, error.clone()))))?
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_undo_of_a_copy_sees_the_volume_of_the_original_unless_that_went_with_its_pod() {
        let record = serde_json::json!({
            "cluster": { "route": "inside", "server": "https://a" }, "image": "squall:1", "id": "0a", "number": 1,
            "agent": {
                "namespace": "shop", "pod": "web", "uid": "u", "name": "squall-agent-1", "target": "app",
                "target_id": "c1",
            },
            "lease": {
                "action": "file.restore/1", "data": null, "change": "c", "byHand": "b", "claims": [],
                "volume": "/volumes/data", "otherVolume": "/volumes/scratch",
            },
            "claim": "store",
        });
        let restore: RestoreInPod = serde_json::from_value(record).unwrap();
        let mounted = |uid: &str, claim: &str| {
            let volume =
                serde_json::json!({ "name": "data", "persistentVolumeClaim": { "claimName": claim } });
            let pod = serde_json::json!({ "metadata": { "uid": uid }, "spec": { "containers": [], "volumes": [volume] } });
            let pod = serde_json::from_value(pod).unwrap();
            let mounts = restore.access_in(&pod)?.mounts(&pod, None);
            Some(mounts.into_iter().map(|mount| mount.name).collect::<Vec<_>>().join(" "))
        };
        assert_eq!(mounted("u", "store").unwrap(), "data scratch");
        assert_eq!(mounted("later", "store").unwrap(), "data");
        assert_eq!(mounted("later", "another"), None);
    }

    #[test]
    fn the_stored_record_keeps_its_format() {
        let record = r#"{"cluster":{"route":"inside","server":"https://a"},"agent":{"namespace":"shop","pod":"web","uid":"u","name":"squall-agent-1","target":"app","target_id":"c1"},"image":"squall:1","id":"0a","number":1,"lease":{"action":"file.restore/1","data":null,"change":"c","byHand":"b","claims":[],"volume":"/volumes/data"},"claim":"data-0"}"#;
        assert_eq!(
            serde_json::to_string(&serde_json::from_str::<RestoreInPod>(record).unwrap()).unwrap(),
            record
        );
    }
}
