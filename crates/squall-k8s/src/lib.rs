//! Squall's Kubernetes kinds, and faults inside pods. They need no CRD and no agent on the nodes.
//!
//! This crate is internal to the `squall` binary and offers no stable Rust API.

mod agent;
mod cluster;
mod config_map;
mod credentials;
mod events;
mod halt;
mod kinds;
mod kubeconfig;
mod managers;
mod mark;
mod names;
mod owner;
mod pods;
mod proxy;
mod recover;
mod retire;
mod rights;
mod route;
mod watch;

pub use agent::{run_agent, with_pod_agent};
pub use credentials::Logins;
pub use halt::{HALT_CONFIG_MAP, HaltState};
pub use kubeconfig::files as kubeconfig_files;
pub use recover::{Sweep, Swept, Unsearched, recover};
pub use retire::retire;
pub use route::Access;
use squall_core::fault::Registry;

/// Adds the Kubernetes kinds.
pub fn register(registry: Registry) -> Registry {
    kinds::register(registry)
}
