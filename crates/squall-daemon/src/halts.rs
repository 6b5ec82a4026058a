//! Follows which of the granted namespaces are halted, so that their scenarios are skipped and not even planned.

use std::collections::BTreeSet;
use std::time::Duration;

use futures_util::StreamExt;
use squall_core::policy::{Grants, Need};
use squall_k8s::{Access, HaltState};
use squall_runner::Invocation;
use tokio::sync::{oneshot, watch};

/// How long start-up waits for the first halt states. The daemon starts even without them, since each run checks again.
const FIRST_LOOK: Duration = Duration::from_secs(3);

/// Watches the granted namespaces, and publishes the set of halted ones. A namespace that gives no answer keeps its
/// last state.
pub(crate) async fn follow(invocation: Invocation, grants: &Grants) -> watch::Receiver<BTreeSet<String>> {
    let (tell, halted) = watch::channel(BTreeSet::new());
    let (looked, first_look) = oneshot::channel::<()>();
    let access = Access::new(grants);
    let mut unseen = BTreeSet::from_iter(grants.namespaces.clone());
    if unseen.is_empty() {
        return halted;
    }
    access.watch_halts(&grants.namespaces.iter().cloned().map(Need::Namespace).collect::<Vec<_>>());
    tokio::spawn(async move {
        let mut states = std::pin::pin!(access.halt_states());
        let mut looked = Some(looked);
        while let Some((namespace, state)) = states.next().await {
            unseen.remove(&namespace);
            match state {
                Ok(HaltState::Halted(_)) => tell.send_modify(|halted| _ = halted.insert(namespace)),
                Ok(HaltState::Free) => tell.send_modify(|halted| _ = halted.remove(&namespace)),
                Ok(HaltState::Hidden) => {
                    invocation.notify_of_hidden_halt(&namespace);
                    tell.send_modify(|halted| _ = halted.remove(&namespace));
                }
                Err(_) => {}
            }
            looked.take_if(|_| unseen.is_empty());
        }
    });
    let _ = tokio::time::timeout(FIRST_LOOK, first_look).await;
    halted
}
