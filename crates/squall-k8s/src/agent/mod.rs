//! Faults inside pods: the transport by which `squall-agent` reaches them.
//!
//! The runner adds an ephemeral container to each pod, and starts agents in it through `exec`.

mod candidates;
mod container;
mod fault;
mod image_check;
mod load_pod;
mod own_pod;
mod peers;
mod probing;
mod proxy_pods;
mod restore;
mod term;
mod transport;
mod undo;
mod volumes;

use std::sync::Arc;

use squall_agent::{Agent, InstallHelp};
use squall_core::fault::Registry;

pub(crate) use self::load_pod::{LoadPod, is_load_pod};
pub use self::proxy_pods::{KubeletProbes, ProxyAgent, ProxyPod, ProxyPods};
pub(crate) use self::term::TermAgent;

/// Lets the registry's kinds take `in: {pods: …}`.
pub fn with_pod_agent(registry: Registry) -> Registry {
    registry
        .with_pod_carrier(fault::in_pods)
        .with_undo::<undo::EndInPod>()
        .with_undo::<own_pod::DeleteOwnPod>()
        .with_undo::<restore::RestoreInPod>()
}

/// The agent that runs in a pod's ephemeral container.
pub fn pod_agent(registry: Registry) -> Agent {
    Agent {
        registry: Arc::new(registry),
        ledger_root: "/run/squall-agent".into(),
        help: InstallHelp {
            other_version: "give `--agent-image` an image of this version",
            other_build: "give `--agent-image` this very build",
        },
    }
}
