//! A run as a stream of events: its format, the sinks that carry it away, and the server that shows it.
//!
//! Nothing here can change a verdict, or delay a rollback.
//! This crate is internal to the `squall` binary and offers no stable Rust API.

pub mod envelope;
pub mod feed;
pub mod runs;
pub mod server;

use std::sync::{Mutex, MutexGuard, PoisonError};

/// A panic in one reader or sink must not end the others.
fn lock<T>(shared: &Mutex<T>) -> MutexGuard<'_, T> {
    shared.lock().unwrap_or_else(PoisonError::into_inner)
}
