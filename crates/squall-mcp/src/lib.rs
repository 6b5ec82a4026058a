//! Serves Squall's commands as tools for an AI agent, and adds that server to an editor's settings.
//!
//! Each call of a tool becomes a command line, which runs as a child process under `--untrusted`.
//! This crate is internal to the `squall` binary and offers no stable Rust API.

mod answer;
mod child;
mod command_line;
mod compact;
pub mod editor;
mod gate;
mod protocol;
mod tools;

pub use command_line::CommandLine;
pub use gate::GrantFlag;
pub use protocol::serve;
