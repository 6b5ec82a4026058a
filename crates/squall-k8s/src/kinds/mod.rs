//! The `k8s.*` kinds, one file each, and what they share.

mod aftermath;
mod container_kill;
mod draining;
mod draw;
mod floor;
mod group;
mod node_drain;
mod pod_kill;
mod removal;
mod rollout;
mod scale;

use std::time::Duration;

use serde_json::Value;
use squall_core::fault::{Plan, Registry};
use squall_core::pods::Workload;
use squall_core::units::Dur;

use crate::cluster::Cluster;
use crate::names::listed;
use crate::pods::empty_dirs;

pub(crate) const LOOK_EVERY: Duration = Duration::from_millis(200);
/// How long the cluster has to show a change that it has accepted.
pub(crate) const SHOW_LIMIT: Duration = Duration::from_secs(120);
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
fn empty_dirs_lost(workload: &Workload, object: &Value) -> Option<String> {
    let volumes = listed(empty_dirs(&object["spec"]["template"]["spec"]));
    (!volumes.is_empty()).then(|| {
        format!("the pods that {} gives up lose the data in their emptyDir {volumes}", workload.term())
    })
}
