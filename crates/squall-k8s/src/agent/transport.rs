//! Reaches agents in the Ready pods of a selector.

use std::collections::BTreeMap;
use std::sync::{Mutex, PoisonError};

use async_trait::async_trait;
use squall_agent::{Container, EarlierChange, Pipes, Target, Task, Transport};
use squall_core::Error;
use squall_core::fault::{Addresses, PlacedPeer, Undo};
use squall_core::pods::PodSelector;
use squall_core::words::quote;

use super::container::{AgentContainer, AgentSpec, AgentState};
use super::peers;
use super::restore::RestoreInPod;
use super::undo::EndInPod;
use super::volumes::FileAccess;
use crate::cluster::Cluster;
use crate::draw::Draw;
use crate::events;
use crate::pod::{PodExt, PodSummary};
use crate::selection::select_ready;

pub(super) struct PodTransport {
    pub(super) cluster: Cluster,
    pub(super) selector: PodSelector,
    pub(super) spec: AgentSpec,
    /// Set if only some of the pods are to have the fault.
    pub(super) draw: Option<Draw>,
    pub(super) peers: Vec<PlacedPeer>,
    /// The name of the pod that has made each claim on a file.
    pub(super) claimants: Mutex<BTreeMap<String, String>>,
    /// The pods in which files have been changed, by their UIDs. Each has only those `claims` that were changed.
    pub(super) changed: Mutex<BTreeMap<String, PodSummary>>,
}

impl Target for PodSummary {
    const NOUN: &'static str = "pod";

    fn name(&self) -> &str {
        &self.name
    }

    fn id(&self) -> &str {
        &self.uid
    }

    fn restarts(&self) -> u64 {
        self.restarts
    }
}

#[async_trait]
impl Transport for PodTransport {
    type Target = PodSummary;
    type Endpoint = AgentContainer;

    async fn discover(&self) -> Result<Vec<PodSummary>, Error> {
        match &self.draw {
            Some(draw) => draw.refresh(&self.cluster, &self.selector).await,
            None => select_ready(&self.cluster, &self.selector).await,
        }
    }

    async fn peer_addresses(&self) -> Result<Option<Addresses>, Error> {
        match self.peers.is_empty() {
            true => Ok(None),
            false => peers::addresses(&self.cluster, &self.peers).await.map(Some),
        }
    }

    fn keeps_a_number(&self) -> bool {
        self.draw.is_some()
    }

    fn is_surplus(&self, uid: &str) -> bool {
        self.draw.as_ref().is_some_and(|draw| draw.leaves_out(uid))
    }

    fn earlier_changes(&self, pod: &PodSummary) -> Vec<EarlierChange> {
        let changed = self.changed.lock().unwrap_or_else(PoisonError::into_inner);
        let shared_with = |earlier: &PodSummary| {
            let is_shared =
                |claim: &&String| earlier.namespace == pod.namespace && pod.claims.contains(claim);
            let words = match earlier.claims.iter().find(is_shared) {
                Some(claim) => format!(
                    "the fault had already changed the volume claim {} through pod {}",
                    quote(claim),
                    quote(&earlier.name)
                ),
                None if earlier.uid == pod.uid => "the fault had already changed its files once".to_owned(),
                None => return None,
            };
            Some(EarlierChange { through: earlier.uid.clone(), words })
        };
        changed.values().filter_map(shared_with).collect()
    }

    async fn prepare(&self, pod: &PodSummary) -> Result<Option<AgentContainer>, Error> {
        self.spec.find_or_add(&self.cluster, pod).await
    }

    fn container(&self, agent: &AgentContainer) -> Option<Container> {
        Some(Container {
            name: agent.target.clone(),
            id: agent.target_id.clone(),
            probing: agent.probing.clone(),
        })
    }

    fn lease(&self, agent: &AgentContainer, kind: &str, id: &str) -> Undo {
        let AgentContainer { namespace, pod, .. } = agent;
        let cluster = &self.cluster.address;
        Undo::new(
            &EndInPod {
                cluster: cluster.clone(),
                agent: agent.clone(),
                id: id.to_owned(),
                is_copied: !matches!(self.spec.files, FileAccess::None),
            },
            format!("{} is in pod {} in {}", quote(kind), quote(pod), quote(namespace)),
            format!("run `{} -n {namespace} delete pod {pod}`", cluster.route.kubectl()),
        )
    }

    fn copy_of(&self, agent: &AgentContainer, id: &str, number: u64, lease: Undo) -> Result<Undo, Error> {
        let changed_claim = agent.claim_of(&lease);
        let copy = RestoreInPod::copy(&self.cluster.address, agent, &self.spec.image, (id, number), lease);
        let mut claimants = self.claimants.lock().unwrap_or_else(PoisonError::into_inner);
        for claim in &copy.claims {
            let first = claimants.entry(claim.clone()).or_insert_with(|| agent.pod.clone());
            if *first != agent.pod {
                let message =
                    format!("the file is on a volume claim that it shares with pod {}", quote(first));
                return Err(Error::refused(message).with_help("change it from one pod only, with `count: 1`"));
            }
        }
        let mut changed = self.changed.lock().unwrap_or_else(PoisonError::into_inner);
        let claims = &mut changed.entry(agent.pod().uid).or_insert_with(|| agent.pod()).claims;
        claims.extend(changed_claim.filter(|claim| !claims.contains(claim)));
        Ok(copy)
    }

    async fn connect(&self, agent: &AgentContainer, kind: &str) -> Result<Pipes, Error> {
        let action = format!("began the fault {} in this pod", quote(kind));
        events::started(&self.cluster, &[agent.pod().reference()], &action).await;
        agent.exec(&self.cluster, Task::Fault).await
    }

    async fn is_gone(&self, pod: &PodSummary) -> bool {
        pod.fetch(&self.cluster).await.is_ok_and(|pod| pod.is_none_or(|pod| pod.is_terminating()))
    }

    async fn has_stopped(&self, agent: &AgentContainer) -> bool {
        matches!(agent.state(&self.cluster).await, Ok(AgentState::GoneWithTarget))
    }
}
