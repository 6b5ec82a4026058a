//! Squall's Kubernetes kinds, and faults inside pods. They need no CRD and no agent on the nodes.
//!
//! This crate is internal to the `squall` binary and offers no stable Rust API.

mod access;
mod agent;
mod cluster;
mod config_map;
mod credentials;
mod draw;
mod events;
mod halt;
mod hand_back;
mod kinds;
mod kubeconfig;
mod managed_fields;
mod mark;
mod names;
mod owner;
mod patch;
mod permissions;
mod pod;
mod probes;
mod proxy;
mod recover;
mod relay;
mod retire;
mod route;
mod selection;
mod servers;
mod workload;

pub use access::Access;
pub use agent::{KubeletProbes, ProxyAgent, ProxyPod, ProxyPods, node_agent, pod_agent, with_pod_agent};
pub use credentials::Logins;
pub use halt::{HALT_CONFIG_MAP, HaltState};
pub use kubeconfig::files as kubeconfig_files;
pub use recover::{Sweep, SweepResult, Unsearched, recover};
pub use retire::retire;
pub use servers::Mapped;
use squall_core::fault::Registry;

/// Adds the Kubernetes kinds.
pub fn register(registry: Registry) -> Registry {
    kinds::register(registry)
}
