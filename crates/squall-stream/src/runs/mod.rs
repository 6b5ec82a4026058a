//! The runs that a server can show: recordings, the journal, or those of this process.
//!
//! Everything here blocks on files, so the server calls it from threads meant for that.

mod journalled;
mod memory;
mod recordings;
mod summary;
mod tail;

pub use journalled::Journalled;
pub use memory::Memory;
pub use recordings::Recordings;
pub(crate) use recordings::Refusal;
use squall_core::result::RunResult;
pub use summary::{Status, Summary};

use crate::envelope::Envelope;
use crate::lock;

/// The most events in one `Batch`.
const BATCH: usize = 512;

pub trait Source: Send + Sync {
    /// In any order.
    fn list(&self) -> Result<Vec<Summary>, String>;

    /// Reads a run from its first event. `None` if there is no such run.
    fn open(&self, id: &str) -> Option<Box<dyn Cursor>>;

    /// The result with all its samples, where more is known than the stream tells.
    fn whole_result(&self, _id: &str) -> Option<RunResult> {
        None
    }
}

pub trait Cursor: Send {
    fn read(&mut self) -> Batch;
}

pub enum Batch {
    /// It may be empty, with more to read at once.
    Events(Vec<Envelope>),
    /// Nothing new so far.
    Waiting,
    /// The run has not ended, and nothing more is to be expected.
    BrokenOff,
}
