//! The stream of one run, and the sinks that it goes to.

mod check;
mod data;
mod ending;
mod file;
mod format;
mod push;
mod queue;
mod relay;
mod scenario;
mod synthetic;
mod translator;

pub use check::{Checked, check, is_recording};
pub use file::{FileSink, Place};
pub use format::json_schema;
pub use push::{Destination, Push};
pub use relay::Relay;
pub use synthetic::from_report;
pub use translator::{Options, Translator};

/// Where recordings are kept unless a path is given, from the working folder.
pub const RECORDINGS: &str = ".squall/runs";
