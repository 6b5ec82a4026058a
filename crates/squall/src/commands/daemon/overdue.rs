//! Undoes the marked changes whose deadline has passed, such as those of an earlier pod that was lost with its journal.

use std::time::Duration;

use squall_core::policy::Grants;
use squall_k8s::{Sweep, Swept};

use crate::commands::recover::show_marks;

const SWEEP_EVERY: Duration = Duration::from_secs(60);

pub(super) async fn keep_undoing(grants: Grants) {
    loop {
        // Many daemons have no right to list workloads and no need to, and each run tells of a cluster that is down.
        if let Ok(swept) = squall_k8s::recover(&grants, Sweep::OnlyOverdue).await {
            show_marks(Swept { unsearched: Vec::new(), ..swept }, |_| true);
        }
        tokio::time::sleep(SWEEP_EVERY).await;
    }
}
