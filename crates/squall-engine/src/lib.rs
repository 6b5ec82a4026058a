//! Runs a scenario: proxies, services, the steady-state gate, the three phases, and rollback.
//!
//! The engine knows no fault kind and draws no report. All that it learns goes into the event log.
//! This crate is internal to the `squall` binary and offers no stable Rust API.

mod command;
mod commands;
mod context;
mod environment;
mod flow;
mod interception;
mod listeners;
mod load;
mod log;
mod observe;
mod outputs;
mod plan;
mod probe;
mod readiness;
mod redirect;
mod run;
mod service;
mod service_monitor;
mod shared;
mod stall;
mod survey;
mod timeline;
mod tls;
mod traffic;
mod writes;

pub use commands::EndCommands;
pub use context::{Echo, Extent, Purpose, RunContext};
pub use interception::why_rewriting;
pub use load::serve_load;
pub use plan::{PlannedFault, plan};
pub use run::{run, run_shared};
pub use shared::SharedEnvironment;
pub use squall_intercept::wire_protocol;
pub use squall_lifecycle::Queries;
pub use survey::{CleanRun, Nature, Page};
pub use tls::TlsFiles;
