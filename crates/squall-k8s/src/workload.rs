//! What Squall reads from a Deployment, StatefulSet, DaemonSet or ReplicaSet, in one form for all four.

use k8s_openapi::api::apps::v1::{DaemonSet, Deployment, ReplicaSet, StatefulSet, StatefulSetSpec};
use k8s_openapi::api::core::v1::{ObjectReference, PodTemplateSpec};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::{LabelSelector, ObjectMeta};
use squall_core::Error;
use squall_core::pods::{Workload, WorkloadKind};
use squall_core::words::quote;

use crate::cluster::{Answer, ApiError, Cluster};
use crate::events;
use crate::managed_fields::ManagedFields;
use crate::owner::Owner;

#[derive(Default)]
pub(crate) struct WorkloadState {
    pub(crate) metadata: ObjectMeta,
    pub(crate) managed_fields: ManagedFields,
    selector: LabelSelector,
    pub(crate) template: PodTemplateSpec,
    /// How many pods the workload is meant to have, if it says.
    pub(crate) replicas: Option<u32>,
    pub(crate) status: WorkloadStatus,
    /// Why a restart would not begin now, and so would happen at some time after the run.
    pub(crate) rollout_obstacle: Option<&'static str>,
    /// The whole spec, if the workload is a StatefulSet.
    pub(crate) stateful_set: Option<StatefulSetSpec>,
}

/// What a workload's controller last reported.
#[derive(Clone, Copy, Default)]
pub(crate) struct WorkloadStatus {
    pub(crate) observed_generation: Option<i64>,
    pub(crate) pods: u32,
    pub(crate) ready: u32,
}

impl WorkloadStatus {
    fn new(observed_generation: Option<i64>, pods: Option<i32>, ready: Option<i32>) -> Self {
        Self { observed_generation, pods: unsigned(pods).unwrap_or(0), ready: unsigned(ready).unwrap_or(0) }
    }

    /// Whether this status is about the spec that came with `metadata`, or about a later one.
    pub(crate) fn has_seen(self, metadata: &ObjectMeta) -> bool {
        self.observed_generation >= metadata.generation
    }
}

fn unsigned(number: Option<i32>) -> Option<u32> {
    number?.try_into().ok()
}

fn strategy_obstacle(strategy: Option<&str>) -> Option<&'static str> {
    (strategy == Some("OnDelete")).then_some("its strategy is OnDelete")
}

impl From<Deployment> for WorkloadState {
    fn from(Deployment { metadata, spec, status }: Deployment) -> Self {
        let spec = spec.unwrap_or_default();
        let status = status.unwrap_or_default();
        Self {
            metadata,
            selector: spec.selector,
            template: spec.template,
            replicas: unsigned(spec.replicas),
            status: WorkloadStatus::new(status.observed_generation, status.replicas, status.ready_replicas),
            rollout_obstacle: (spec.paused == Some(true)).then_some("it is paused"),
            ..Self::default()
        }
    }
}

impl From<StatefulSet> for WorkloadState {
    fn from(StatefulSet { metadata, spec, status }: StatefulSet) -> Self {
        let spec = spec.unwrap_or_default();
        let status = status.unwrap_or_default();
        let strategy = spec.update_strategy.clone().unwrap_or_default();
        let is_partitioned = strategy.rolling_update.and_then(|rolling| rolling.partition) > Some(0);
        Self {
            metadata,
            selector: spec.selector.clone(),
            template: spec.template.clone(),
            replicas: unsigned(spec.replicas),
            status: WorkloadStatus::new(
                status.observed_generation,
                Some(status.replicas),
                status.ready_replicas,
            ),
            rollout_obstacle: strategy_obstacle(strategy.type_.as_deref())
                .or(is_partitioned.then_some("its `partition` holds pods back")),
            stateful_set: Some(spec),
            ..Self::default()
        }
    }
}

impl From<DaemonSet> for WorkloadState {
    fn from(DaemonSet { metadata, spec, status }: DaemonSet) -> Self {
        let spec = spec.unwrap_or_default();
        let status = status.unwrap_or_default();
        let pods = Some(status.current_number_scheduled);
        Self {
            metadata,
            selector: spec.selector,
            template: spec.template,
            replicas: unsigned(Some(status.desired_number_scheduled)),
            status: WorkloadStatus::new(status.observed_generation, pods, Some(status.number_ready)),
            rollout_obstacle: strategy_obstacle(spec.update_strategy.unwrap_or_default().type_.as_deref()),
            ..Self::default()
        }
    }
}

impl From<ReplicaSet> for WorkloadState {
    fn from(ReplicaSet { metadata, spec, status }: ReplicaSet) -> Self {
        let spec = spec.unwrap_or_default();
        let status = status.unwrap_or_default();
        Self {
            metadata,
            selector: spec.selector,
            template: spec.template.unwrap_or_default(),
            replicas: unsigned(spec.replicas),
            status: WorkloadStatus::new(
                status.observed_generation,
                Some(status.replicas),
                status.ready_replicas,
            ),
            ..Self::default()
        }
    }
}

impl WorkloadState {
    pub(crate) fn read(kind: WorkloadKind, answer: &Answer) -> Result<Self, ApiError> {
        let state = match kind {
            WorkloadKind::Deployment => answer.read::<Deployment>()?.into(),
            WorkloadKind::StatefulSet => answer.read::<StatefulSet>()?.into(),
            WorkloadKind::DaemonSet => answer.read::<DaemonSet>()?.into(),
        };
        Ok(Self { managed_fields: answer.read()?, ..state })
    }

    /// Reads a pod's owner. `None` means that it is gone, or is of a kind that Squall does not know.
    pub(crate) async fn of_owner(
        cluster: &Cluster,
        namespace: &str,
        owner: &Owner,
    ) -> Result<Option<Self>, ApiError> {
        let Some(path) = owner.path(namespace) else { return Ok(None) };
        match owner.workload_kind() {
            Some(kind) => cluster.fetch(&path).await?.map(|answer| Self::read(kind, &answer)).transpose(),
            None => Ok(cluster.get::<ReplicaSet>(&path).await?.map(Self::from)),
        }
    }

    /// Reads a workload that a scenario names. One that does not exist gives `NoMatch`.
    pub(crate) async fn get(cluster: &Cluster, workload: &Workload) -> Result<Self, Error> {
        let namespace = workload.namespace.as_str();
        let found = Self::of_owner(cluster, namespace, &workload.into()).await?;
        found.ok_or_else(|| Error::no_match(format!("there is no {workload} in {}", quote(namespace))))
    }

    pub(crate) fn wanted(&self) -> usize {
        self.replicas.unwrap_or(0) as usize
    }

    /// The workload's selector as a `labelSelector` query. `None` if it is empty, or is not understood.
    pub(crate) fn label_query(&self) -> Option<String> {
        let labels =
            self.selector.match_labels.iter().flatten().map(|(key, value)| Some(format!("{key}={value}")));
        let expressions = self.selector.match_expressions.iter().flatten().map(|each| {
            let key = &each.key;
            let values = each.values.as_deref().unwrap_or_default().join(",");
            match each.operator.as_str() {
                "In" => Some(format!("{key} in ({values})")),
                "NotIn" => Some(format!("{key} notin ({values})")),
                "Exists" => Some(key.clone()),
                "DoesNotExist" => Some(format!("!{key}")),
                _ => None,
            }
        });
        let terms: Vec<String> = labels.chain(expressions).collect::<Option<_>>()?;
        (!terms.is_empty()).then(|| terms.join(","))
    }
}

pub(crate) fn workload_path(workload: &Workload) -> String {
    format!("/apis/apps/v1/namespaces/{}/{}/{}", workload.namespace, workload.kind.resource(), workload.name)
}

pub(crate) fn workload_reference(workload: &Workload, uid: &str) -> ObjectReference {
    let Owner { kind, name } = workload.into();
    events::reference(&kind, Some(workload.namespace.as_str()), &name, uid)
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    fn read(kind: WorkloadKind, object: Value) -> WorkloadState {
        WorkloadState::read(kind, &object.into()).unwrap()
    }

    #[test]
    fn a_selector_becomes_a_query_only_if_all_of_it_is_understood() {
        let query = |operator: &str| {
            let expression = json!({"key": "tier", "operator": operator, "values": ["a", "b"]});
            let selector = json!({"matchLabels": {"app": "web"}, "matchExpressions": [expression]});
            read(WorkloadKind::Deployment, json!({"spec": {"selector": selector}})).label_query()
        };
        assert_eq!(query("NotIn").unwrap(), "app=web,tier notin (a,b)");
        assert_eq!(query("DoesNotExist").unwrap(), "app=web,!tier");
        assert_eq!(query("Newer"), None);
    }

    #[test]
    fn each_kind_says_how_many_pods_it_wants_and_what_would_hold_a_restart_back() {
        let partitioned = json!({"replicas": 2, "updateStrategy": {"rollingUpdate": {"partition": 1}}});
        for (kind, spec, wanted, obstacle) in [
            (WorkloadKind::Deployment, json!({"replicas": 3}), 3, None),
            (WorkloadKind::Deployment, json!({"replicas": 3, "paused": true}), 3, Some("it is paused")),
            (WorkloadKind::StatefulSet, partitioned, 2, Some("its `partition` holds pods back")),
            (
                WorkloadKind::DaemonSet,
                json!({"updateStrategy": {"type": "OnDelete"}}),
                5,
                Some("its strategy is OnDelete"),
            ),
        ] {
            let state = read(kind, json!({"spec": spec, "status": {"desiredNumberScheduled": 5}}));
            assert_eq!((state.wanted(), state.rollout_obstacle), (wanted, obstacle));
        }
    }
}
