//! Follows which of the granted namespaces are halted, so that their scenarios are skipped and not even planned.

use std::collections::BTreeSet;
use std::time::Duration;

use squall_core::policy::Grants;
use squall_k8s::{Access, HaltState};
use tokio::sync::watch;

use crate::runner::warn_of_hidden_halt;

const POLL_EVERY: Duration = Duration::from_secs(1);

/// Returns after the first look. A namespace that gives no answer keeps its last state.
pub(super) async fn follow(grants: &Grants) -> watch::Receiver<BTreeSet<String>> {
    let (tell, halted) = watch::channel(BTreeSet::new());
    let (access, namespaces) = (Access::new(grants), grants.namespaces.clone());
    look(&access, &namespaces, &tell).await;
    tokio::spawn(async move {
        while !namespaces.is_empty() && !tell.is_closed() {
            tokio::time::sleep(POLL_EVERY).await;
            look(&access, &namespaces, &tell).await;
        }
    });
    halted
}

async fn look(access: &Access, namespaces: &[String], tell: &watch::Sender<BTreeSet<String>>) {
    for (namespace, state) in access.halt_states(namespaces).await {
        if state == HaltState::Hidden {
            warn_of_hidden_halt(&namespace);
        }
        tell.send_if_modified(|halted| match state {
            HaltState::Halted(_) => halted.insert(namespace),
            HaltState::Free | HaltState::Hidden => halted.remove(&namespace),
        });
    }
}
