//! Undoes changes that are marked on cluster objects and past their deadline, such as those of an earlier pod that was
//! lost with its journal.

use std::time::Duration;

use squall_core::policy::Grants;
use squall_k8s::{Sweep, SweepResult};
use squall_runner::{Invocation, marks};

const SWEEP_EVERY: Duration = Duration::from_secs(60);
const LONGEST_PAUSE: Duration = Duration::from_secs(600);

pub(crate) async fn keep_undoing(invocation: Invocation, grants: Grants) {
    let mut pause = SWEEP_EVERY;
    loop {
        pause = match squall_k8s::recover(&grants, Sweep::OnlyOverdue).await {
            Ok(swept) => {
                // Many daemons have no right to list workloads, and no need to.
                marks::tell(&invocation, SweepResult { unsearched: Vec::new(), ..swept }, |_| true);
                SWEEP_EVERY
            }
            // Each run reports a cluster that is down. Backing off spares a login plugin that keeps failing.
            Err(_) => LONGEST_PAUSE.min(pause * 2),
        };
        tokio::time::sleep(pause).await;
    }
}
