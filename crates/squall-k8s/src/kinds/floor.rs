//! The Ready pods that a namespace must have before a drain goes on to its next node.

use std::time::Duration;

use squall_core::pods::ObjectName;
use squall_core::units::format_duration;
use squall_core::words::count;
use tokio::time::{Instant, sleep};

use crate::cluster::Cluster;
use crate::pods::{Pod, pods_path};

/// Each look lists a whole namespace.
const LOOK_EVERY: Duration = Duration::from_secs(1);

pub(super) struct Floor {
    pub(super) namespace: ObjectName,
    pub(super) least: usize,
}

impl Floor {
    /// The error says what the last look showed.
    pub(super) async fn wait(&self, cluster: &Cluster, limit: Duration) -> Result<(), String> {
        let began = Instant::now();
        let path = pods_path(self.namespace.as_str());
        loop {
            let ready = cluster.list(&path, &[], |pod| Pod::read(pod).filter(|pod| pod.is_ready).map(drop));
            let seen = match ready.await {
                Ok(ready) if ready.len() >= self.least => return Ok(()),
                Ok(ready) => format!("{} Ready", count(ready.len() as u64, "pod")),
                Err(error) => error.to_string(),
            };
            let Some(left) = limit.checked_sub(began.elapsed()) else {
                let limit = format_duration(limit);
                return Err(format!("`minReady` of {} was not met within {limit}: {seen}", self.least));
            };
            sleep(LOOK_EVERY.min(left)).await;
        }
    }
}
