//! The `k8s.*` kinds, one file each, and what they share.

mod active_drain;
mod container_kill;
mod health;
mod min_ready;
mod monitor;
mod node_drain;
mod pod_kill;
mod removal;
mod repeated_kill;
mod restart;
mod rollout;
mod sampling;
mod scale;

use std::time::Duration;

use squall_core::fault::{Plan, Registry};
use squall_core::pods::Workload;
use squall_core::units::Dur;

use crate::cluster::Cluster;
use crate::names::listed;
use crate::pod::empty_dirs;
use crate::workload::WorkloadState;

/// How long the cluster has to show a change that it has accepted.
const CONVERGE_LIMIT: Duration = Duration::from_secs(120);
const READY_TIMEOUT: Duration = Duration::from_secs(120);
/// How many pods or workloads are asked about, or acted on, at a time.
const AT_ONCE: usize = 16;

pub(crate) fn register(registry: Registry) -> Registry {
    registry
        .with::<pod_kill::PodKill>()
        .with::<container_kill::ContainerKill>()
        .with::<rollout::Rollout>()
        .with::<scale::Scale>()
        .with::<node_drain::NodeDrain>()
}

/// A plan that names its cluster.
fn plan_in<T>(cluster: Cluster, target: T, description: &str) -> Plan<(Cluster, T)> {
    let description = format!("{description}, in {}", cluster.describe());
    Plan::new((cluster, target), description)
}

fn ready_limit(given: Option<Dur>) -> Duration {
    given.map_or(READY_TIMEOUT, |limit| limit.0)
}

/// What a workload's pods lose when they are replaced, as a sentence.
fn empty_dirs_lost(workload: &Workload, object: &WorkloadState) -> Option<String> {
    let volumes = listed(object.template.spec.iter().flat_map(empty_dirs));
    (!volumes.is_empty()).then(|| {
        format!("the pods that {} gives up lose the data in their emptyDir {volumes}", workload.term())
    })
}
