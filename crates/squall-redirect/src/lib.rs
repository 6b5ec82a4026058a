//! Moves proxies into containers and pods that are already running.
//!
//! A *redirect* brings the connections of one network namespace to proxies, and ends with the process that made it.
//! For a container, that process is the runner, and all replicas share one proxy. For a pod it is an agent, whose
//! proxies mirror those of the runner. Either way, faults and searches find an ordinary proxy under its name.
//!
//! This crate is internal to the `squall` binary and offers no stable Rust API.

#![cfg_attr(not(target_os = "linux"), expect(dead_code, reason = "only Linux has redirects of its own"))]

#[cfg(target_os = "linux")]
mod agent;
#[cfg(target_os = "linux")]
mod containers;
mod lines;
mod map;
#[cfg(target_os = "linux")]
mod namespace;
mod plan;
mod pods;
mod protocol;
mod routes;
mod running;
mod stack;
#[cfg(not(target_os = "linux"))]
mod unsupported;

#[cfg(target_os = "linux")]
pub use agent::serve;
pub use plan::{PlannedRedirect, plan};
pub use running::Mover;
pub use stack::{Callers, Stack};
#[cfg(not(target_os = "linux"))]
use unsupported as containers;
#[cfg(not(target_os = "linux"))]
pub use unsupported::serve;
