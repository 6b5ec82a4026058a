//! The stream of one run, and the sinks that it goes to.

mod data;
mod ending;
mod scenario;
mod translator;

pub use ending::nature_of;
pub use translator::{Options, Translator};

/// Where recordings are kept unless a path is given, from the working folder.
pub const RECORDINGS: &str = ".squall/runs";
