//! A run as a stream of events: the stream's format, its translation from the engine's events, and the sinks that
//! carry it away.
//!
//! Nothing here can change a verdict or delay a rollback, and nothing prints: warnings are returned to the caller.
//! This crate is internal to the `squall` binary and offers no stable Rust API.

pub mod envelope;
mod labels;
mod measurements;
mod payload;
mod plan;
mod relay;
mod schema;
mod sink;
mod translate;
mod validate;
mod watch;

use std::sync::{Mutex, MutexGuard, PoisonError};

pub use labels::parse_labels;
pub use payload::Series;
pub use plan::{RECORDINGS, RunStream, Slot, StreamPlan};
pub use schema::json_schema;
pub use sink::{Destination, PushSink, StreamSink};
pub use translate::{StreamOptions, Translator, foreign_points, from_report};
pub use validate::{ValidStream, is_recording, validate_file};
pub use watch::Watch;

/// Locks a mutex even if it is poisoned, because a panic in one reader or sink must not end the others.
pub fn lock<T>(shared: &Mutex<T>) -> MutexGuard<'_, T> {
    shared.lock().unwrap_or_else(PoisonError::into_inner)
}
