//! Every fault kind that this program knows.

use squall_core::fault::Registry;

pub(crate) fn registry() -> Registry {
    squall_k8s::register(squall_k8s::with_pod_agent(squall_faults::registry()))
}
