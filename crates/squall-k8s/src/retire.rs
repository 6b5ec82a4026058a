//! Ends a daemon's Deployment while it still has its rights, which an uninstall would take first.

use std::time::Duration;

use serde_json::json;
use squall_core::Error;
use squall_core::pods::{Workload, WorkloadKind};
use squall_core::policy::Grants;
use tokio::time::{Instant, sleep};

use crate::Access;
use crate::kinds::LOOK_EVERY;
use crate::managers::Managers;
use crate::names::object_name;
use crate::pods::{fitting, workload_path};
use crate::recover::{Sweep, Swept, recover};

const REPLICAS: [&str; 2] = ["spec", "replicas"];
/// Beyond the pod's grace period. After it the pod is taken for dead, as on a node that is gone.
const EXIT_WAIT: Duration = Duration::from_secs(30);

/// Scales it to no pods, waits until the daemon has rolled back and gone, and undoes the marks that it still left.
pub async fn retire(grants: &Grants, namespace: &str, name: &str) -> Result<Swept, Error> {
    let cluster = Access::new(grants).cluster().await?;
    let daemon = Workload {
        kind: WorkloadKind::Deployment,
        namespace: object_name(namespace)?,
        name: object_name(name)?,
    };
    let path = workload_path(&daemon);
    if let Some(before) = cluster.get(&path).await? {
        cluster.merge(&path, &json!({ "spec": { "replicas": 0 } })).await?;
        // An upgrade sets the number again.
        Managers::of(&before, &REPLICAS).hand_back(&cluster, &path, &REPLICAS).await?;
        let grace = before["spec"]["template"]["spec"]["terminationGracePeriodSeconds"].as_u64();
        let began = Instant::now();
        let limit = Duration::from_secs(grace.unwrap_or(30)).saturating_add(EXIT_WAIT);
        while began.elapsed() < limit
            && fitting(&cluster, &daemon.term()).await?.iter().any(|pod| !pod.has_ended)
        {
            sleep(LOOK_EVERY).await;
        }
    }
    // A pod's host name is its name, which begins with at most this much of its Deployment's.
    let host: String = format!("{name}-").chars().take(58).collect();
    recover(grants, Sweep::MadeOn(&host)).await
}
