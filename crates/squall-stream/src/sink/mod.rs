//! The places to which a stream is sent. Each has a bounded queue, so a slow one never holds up the run.

mod file;
mod push;
mod queue;

pub(crate) use file::{FileSink, FileTarget};
pub use push::{Destination, PushSink};

use crate::envelope::Envelope;

/// A receiver of a run's stream.
pub trait StreamSink: Send + Sync {
    /// Takes one event. It must never wait.
    fn offer(&self, envelope: &Envelope);
}
