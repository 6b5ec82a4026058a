//! Brings the TCP connections of an unchanged program to a [`Router`], and says what each one speaks.
//!
//! On Linux, a [`Trap`] stops each `connect` with a seccomp filter. Elsewhere, [`rewrite`] finds the addresses in
//! the program's environment, so that they can be pointed at listeners. This crate knows no fault and no scenario.
//! It is internal to the `squall` binary and offers no stable Rust API.

mod error;
mod greeting;
mod interest;
mod redirects;
pub mod rewrite;
mod router;
#[cfg(target_os = "linux")]
mod seccomp;
#[cfg(not(target_os = "linux"))]
mod unsupported;

pub use error::TrapError;
pub use greeting::{Greeting, await_greeting};
pub use interest::{Interest, tls_for_databases, wire_protocol};
pub use redirects::{Redirector, Redirects};
pub use router::{Connection, Router, Sighting};
#[cfg(target_os = "linux")]
pub use seccomp::{KEEPER_COMMAND, Trap, keep};
#[cfg(not(target_os = "linux"))]
pub use unsupported::Trap;
