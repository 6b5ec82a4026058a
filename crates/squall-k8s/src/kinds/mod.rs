//! The `k8s.*` kinds, one file each, and what they share.

mod aftermath;
mod container_kill;
mod draw;
mod floor;
mod node_drain;
mod pod_kill;
mod removal;
mod rollout;
mod scale;

use std::time::Duration;

use squall_core::fault::{Plan, Registry};
use squall_core::words::quote;

use crate::cluster::Cluster;

pub(crate) const LOOK_EVERY: Duration = Duration::from_millis(200);
/// How long the cluster has to show a change that it has accepted.
pub(crate) const SHOW_LIMIT: Duration = Duration::from_secs(120);
const MOST_LISTED: usize = 5;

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

/// "`a`, `b` and 7 more".
fn listed<'a>(names: impl ExactSizeIterator<Item = &'a str>) -> String {
    let more = names.len().saturating_sub(MOST_LISTED);
    let shown = names.take(MOST_LISTED).map(quote).collect::<Vec<_>>().join(", ");
    if more == 0 { shown } else { format!("{shown} and {more} more") }
}
