//! Faults on hosts that SSH reaches: the transport by which `squall-agent` gets there.
//!
//! Squall speaks no SSH itself. It runs the user's own `ssh`, so their config, keys and known hosts apply, and an agent's
//! stdin and stdout are those of that process.
//!
//! This crate is internal to the `squall` binary and offers no stable Rust API.

mod fault;
mod install;
mod login;
mod transport;
mod undo;

use std::path::Path;
use std::sync::Arc;

use squall_agent::{Agent, InstallHelp, Machine};
use squall_core::fault::{Registry, Remote};

/// Lets the registry's kinds take `in: {ssh: …}`.
pub fn register(registry: Registry) -> Registry {
    registry.with_carrier(Remote::Hosts, fault::on_hosts).with_undo::<undo::EndOnHost>()
}

/// The agent that runs on a host, given the folder in which Squall keeps its state there.
pub fn host_agent(registry: Registry, state_folder: &Path) -> Agent {
    Agent {
        registry: Arc::new(registry),
        // Several machines may share one home folder.
        ledger_root: state_folder.join(format!("agent-{}", squall_os::host_name().replace('/', "-"))),
        help: InstallHelp {
            other_version: "install this version of Squall on the host",
            other_build: "install this very build of Squall on the host",
        },
        machine: Some(Machine::Host),
    }
}
