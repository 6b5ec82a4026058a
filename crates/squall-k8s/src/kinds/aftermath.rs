//! Watches the cluster through a fault's duration: whether its changes stand, and when the workload is Ready again.

use std::collections::{BTreeSet, HashSet};
use std::time::Duration;

use async_trait::async_trait;
use squall_core::fault::{Active, Effect, FaultError};
use squall_core::pods::PodSelector;
use squall_core::units::format_duration;
use tokio::time::Instant;

use super::LOOK_EVERY;
use crate::cluster::Cluster;
use crate::mark::Marked;
use crate::pods::{Pod, select};

/// After a look, wait this many times as long as it took, so that long lists are read less often.
const REST: u32 = 3;

/// Pods that should come to have as many Ready as before.
pub(super) struct Group {
    members: Members,
    ready: usize,
}

enum Members {
    Selected(PodSelector),
    Queried { namespace: String, key: &'static str, value: String },
}

impl Members {
    async fn find(&self, cluster: &Cluster) -> Result<Vec<Pod>, FaultError> {
        match self {
            Self::Selected(selector) => select(cluster, selector).await,
            Self::Queried { namespace, key, value } => {
                let path = format!("/api/v1/namespaces/{namespace}/pods");
                Ok(cluster.list(&path, &[(key, value)], Pod::read).await?)
            }
        }
    }
}

impl Group {
    pub(super) fn selected(selector: PodSelector, ready: usize) -> Self {
        Self { members: Members::Selected(selector), ready }
    }

    /// For each pod, those with the same labels. Call it before anything is changed.
    pub(super) async fn around(cluster: &Cluster, pods: &[Pod]) -> Result<Vec<Self>, FaultError> {
        let query = |pod: &Pod| match pod.labels.as_str() {
            "" => (pod.namespace.clone(), "fieldSelector", format!("metadata.name={}", pod.name)),
            labels => (pod.namespace.clone(), "labelSelector", labels.to_owned()),
        };
        let mut groups = Vec::new();
        for (namespace, key, value) in pods.iter().map(query).collect::<BTreeSet<_>>() {
            let members = Members::Queried { namespace, key, value };
            let ready = members.find(cluster).await?.iter().filter(|pod| pod.is_ready).count();
            groups.push(Self { members, ready });
        }
        Ok(groups)
    }
}

pub(super) struct Aftermath {
    cluster: Cluster,
    effect: Effect,
    acted: Instant,
    next_look: Instant,
    groups: Vec<Group>,
    /// In a rollout, the UIDs of the pods that have to go.
    outgoing: HashSet<String>,
    changes: Vec<Marked>,
    loss: Option<String>,
}

impl Aftermath {
    /// With no groups, nothing is said about readiness.
    pub(super) fn new(cluster: Cluster, effect: Effect, acted: Instant, groups: Vec<Group>) -> Self {
        let (outgoing, changes) = Default::default();
        Self { cluster, effect, acted, next_look: acted, groups, outgoing, changes, loss: None }
    }

    /// Counts these pods as touched when they go. The workload is not Ready again until all have.
    pub(super) fn replacing(self, outgoing: HashSet<String>) -> Self {
        Self { outgoing, ..self }
    }

    /// The fault is lost if one of these stops standing.
    pub(super) fn holding(self, changes: Vec<Marked>) -> Self {
        Self { changes, ..self }
    }

    async fn first_lapse(&self) -> Result<Option<String>, FaultError> {
        for change in &self.changes {
            if let Err(lapse) = change.look(&self.cluster).await? {
                return Ok(Some(lapse));
            }
        }
        Ok(None)
    }

    async fn look_for_readiness(&mut self) -> Result<(), FaultError> {
        if self.groups.is_empty() || self.effect.ready_after.is_some() {
            return Ok(());
        }
        let (mut is_ready, mut staying) = (true, HashSet::new());
        for group in &self.groups {
            let pods = group.members.find(&self.cluster).await?;
            is_ready &= pods.iter().filter(|pod| pod.is_ready).count() >= group.ready;
            if !is_ready && self.outgoing.is_empty() {
                return Ok(());
            }
            let old = pods.into_iter().filter(|pod| pod.is_live && self.outgoing.contains(&pod.uid));
            staying.extend(old.map(|pod| pod.uid));
        }
        if !self.outgoing.is_empty() {
            self.effect.touched = Some((self.outgoing.len() - staying.len()) as u64);
        }
        self.effect.ready_after = (is_ready && staying.is_empty()).then(|| self.acted.elapsed());
        Ok(())
    }
}

#[async_trait]
impl Active for Aftermath {
    /// A busy API server is no lapse, as long as it answers at the end.
    async fn observe(&mut self) -> Option<String> {
        let began = Instant::now();
        if began < self.next_look {
            return None;
        }
        let _ = self.look_for_readiness().await;
        self.loss = self.first_lapse().await.unwrap_or_default();
        self.next_look = Instant::now() + LOOK_EVERY.max(began.elapsed() * REST);
        self.loss.clone()
    }

    async fn stop(&mut self) {
        if self.loss.is_none() {
            // It stands if this look fails, or is cut short.
            self.loss = Some("the cluster no longer answered".to_owned());
            if let Ok(lapse) = self.first_lapse().await {
                self.loss = lapse;
            }
        }
        // An undo may be waiting.
        let _ = tokio::time::timeout(Duration::from_secs(2), self.look_for_readiness()).await;
    }

    fn effect(&self) -> Effect {
        let readiness = match self.effect.ready_after {
            Some(time) => format!("; Ready again after {}", format_duration(time)),
            None if self.groups.is_empty() => String::new(),
            None => "; not seen Ready again during the fault".to_owned(),
        };
        let detail = format!("{}{readiness}", self.effect.detail);
        Effect { detail, ..self.effect.clone() }.unless_lost(self.loss.as_deref())
    }
}
