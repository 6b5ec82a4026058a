//! Squall's Kubernetes kinds, and faults inside pods. They need no CRD and no agent on the nodes.
//!
//! This crate is internal to the `squall` binary and offers no stable Rust API.

mod agent;
mod cluster;
mod kinds;
mod mark;
mod pods;
mod recover;
mod rights;
mod route;
mod watch;

pub use agent::{run_agent, with_pod_agent};
pub use recover::recover;
pub use route::Access;
use squall_core::fault::Registry;

/// Adds the Kubernetes kinds.
pub fn register(registry: Registry) -> Registry {
    kinds::register(registry)
}
