//! Faults inside pods and on nodes: the transports by which `squall-agent` reaches them.
//!
//! The runner adds an ephemeral container to each pod, and starts agents in it through `exec`. A node gets a pod of
//! Squall's own instead.

mod candidates;
mod container;
mod container_choice;
mod fault;
mod image_check;
mod load_pod;
mod node;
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

use squall_agent::{Agent, InstallHelp, Machine};
use squall_core::fault::{Registry, Remote};

pub(crate) use self::load_pod::LoadPod;
pub(crate) use self::own_pod::is_helper_pod;
pub use self::proxy_pods::{KubeletProbes, ProxyAgent, ProxyPod, ProxyPods};
pub(crate) use self::term::TermAgent;

/// Lets the registry's kinds take `in: {pods: …}` and `in: {nodes: …}`.
pub fn with_pod_agent(registry: Registry) -> Registry {
    registry
        .with_carrier(Remote::Pods, fault::in_pods)
        .with_carrier(Remote::Nodes, node::on_nodes)
        .with_undo::<node::EndOnNode>()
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
        machine: None,
    }
}

/// The agent that runs on a node, once it has left its own container. Its leases outlive that container.
pub fn node_agent(registry: Registry) -> Agent {
    Agent { ledger_root: "/var/lib/squall-agent".into(), machine: Some(Machine::Node), ..pod_agent(registry) }
}
