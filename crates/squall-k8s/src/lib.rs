//! Squall's Kubernetes kinds, and faults inside pods. They need no CRD and no agent on the nodes.
//!
//! This crate is internal to the `squall` binary and offers no stable Rust API.

mod agent;
mod cluster;
mod pods;
mod rights;
mod route;
mod watch;

pub use agent::{run_agent, with_pod_agent};
pub use route::Access;
use squall_core::fault::Registry;

/// Adds each kind, which is one file and one line here.
pub fn register(registry: Registry) -> Registry {
    registry
}
