//! The Ready pods that a namespace must have before a drain goes on to its next node.

use std::time::Duration;

use squall_core::pods::ObjectName;
use squall_core::units::format_duration;
use squall_core::words::count;
use squall_core::{Error, failed};
use tokio::time::{Instant, sleep};

use crate::cluster::Cluster;
use crate::selection::list_pods;

/// The pause between counts, each of which lists a whole namespace.
const COUNT_EVERY: Duration = Duration::from_secs(1);

pub(super) struct MinReady {
    pub(super) namespace: ObjectName,
    pub(super) least: usize,
}

impl MinReady {
    /// Waits until enough pods are Ready. The error says what the last count showed.
    pub(super) async fn wait(&self, cluster: &Cluster, limit: Duration) -> Result<(), Error> {
        let began = Instant::now();
        loop {
            let pods = list_pods(cluster, self.namespace.as_str(), &[]).await;
            let seen = match pods.map(|pods| pods.iter().filter(|pod| pod.is_ready).count()) {
                Ok(ready) if ready >= self.least => return Ok(()),
                Ok(ready) => format!("{} Ready", count(ready as u64, "pod")),
                Err(error) => error.to_string(),
            };
            let Some(left) = limit.checked_sub(began.elapsed()) else {
                let limit = format_duration(limit);
                return Err(failed!("`minReady` of {} was not met within {limit}: {seen}", self.least));
            };
            sleep(COUNT_EVERY.min(left)).await;
        }
    }
}
