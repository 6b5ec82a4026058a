//! The HTTP that Squall speaks on its own behalf: the set-up of its clients, its certificates, and the accept
//! loop of its servers. The traffic of the system under test goes through `squall-proxy` instead.
//!
//! This crate is internal to the `squall` binary and offers no stable Rust API.

mod client;
pub mod server;
pub mod tls;

pub use client::{USER_AGENT, client, client_without_tls, http2_client, mutual_client};
