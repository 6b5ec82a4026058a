//! Ends a daemon's Deployment while it still has its permissions, which an uninstall would take first.

use std::time::Duration;

use squall_core::Error;
use squall_core::pods::{Workload, WorkloadKind};
use squall_core::policy::Grants;
use tokio::time::{Instant, sleep};

use crate::access::Access;
use crate::cluster::POLL_INTERVAL;
use crate::hand_back::hand_back;
use crate::names::object_name;
use crate::patch::{Patch, SpecPatch};
use crate::pod::grace_seconds;
use crate::recover::{Sweep, SweepResult, recover};
use crate::selection::select_term;
use crate::workload::{WorkloadState, workload_path};

const REPLICAS: [&str; 2] = ["spec", "replicas"];
/// How long the daemon has beyond its grace period. Then it is taken for dead, as on a node that is gone.
const EXIT_WAIT: Duration = Duration::from_secs(30);

/// Scales the daemon's Deployment to no pods, waits until the daemon has rolled back and gone, and undoes the marks
/// that it still left.
pub async fn retire(grants: &Grants, namespace: &str, name: &str) -> Result<SweepResult, Error> {
    let cluster = Access::new(grants).cluster().await?;
    let daemon = Workload {
        kind: WorkloadKind::Deployment,
        namespace: object_name(namespace)?,
        name: object_name(name)?,
    };
    let path = workload_path(&daemon);
    if let Some(before) = WorkloadState::of_owner(&cluster, namespace, &(&daemon).into()).await? {
        cluster.patch(&path, &Patch { spec: Some(SpecPatch::Replicas(0)), ..Patch::default() }).await?;
        // The field goes back to its managers, because an upgrade sets the number again.
        hand_back(&cluster, &path, &REPLICAS, &before.managed_fields.managers_of(&REPLICAS)).await?;
        let grace = grace_seconds(before.template.spec.as_ref());
        let began = Instant::now();
        let limit = Duration::from_secs(grace).saturating_add(EXIT_WAIT);
        while began.elapsed() < limit
            && select_term(&cluster, &daemon.term()).await?.iter().any(|pod| !pod.has_ended)
        {
            sleep(POLL_INTERVAL).await;
        }
    }
    // A pod's host name is its name, which begins with at most this much of its Deployment's.
    let host: String = format!("{name}-").chars().take(58).collect();
    recover(grants, Sweep::MadeOn(&host)).await
}
