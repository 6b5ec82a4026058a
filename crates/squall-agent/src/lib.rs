//! Runs a fault somewhere else. An agent is a copy of Squall beside the target, which runs the ordinary kind there.
//!
//! On the runner's side, [`FanOut`] keeps one session with an agent for each target. It reaches them through a
//! [`Transport`], which is all that a new kind of place has to provide. On the target's side, [`Agent`] serves a
//! session over its stdin and stdout.
//!
//! An agent undoes its fault when it is told to, when the runner hangs up or misses its heartbeats, and at a
//! deadline of its own. It keeps its leases in files, so that another agent process can undo them if it is killed.
//!
//! This crate is internal to the `squall` binary and offers no stable Rust API.

mod agent;
mod confirmed;
mod copying;
mod fan_out;
mod ledger;
mod machine;
mod params;
mod peers;
mod protocol;
mod session;
mod summary;
mod supervisor;
mod term;
#[cfg(test)]
mod tests;
mod transport;

pub use agent::{Agent, InstallHelp};
pub use confirmed::is_confirmed;
pub use fan_out::{FanOut, MAX_TARGETS};
pub use machine::{Machine, draw, own_digest, rank};
pub use params::Params;
pub use protocol::{
    Confirmation, Container, HEARTBEAT, Inbox, Task, VERSION, have_undone, read_confirmation, send,
};
pub use session::RemoteFault;
pub use transport::{EarlierChange, Pipes, Target, Transport};
