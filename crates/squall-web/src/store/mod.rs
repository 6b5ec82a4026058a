//! The runs that a server can show: recordings, the journal, or those of this process.
//!
//! Everything here blocks on files, so the server calls it from threads meant for that.

mod journal;
mod memory;
mod recordings;
mod search;
mod summary;
mod tail;

pub use journal::JournalRuns;
pub use memory::MemoryRuns;
pub(crate) use recordings::IngestError;
pub use recordings::Recordings;
pub(crate) use search::{SearchReport, SearchState, SearchSummary};
use squall_core::Error;
use squall_core::result::RunResult;
pub(crate) use summary::{RunSummary, StreamStatus};

use squall_stream::envelope::Envelope;

/// The most events in one `Batch`.
const BATCH: usize = 512;

/// A place from which runs can be read as streams.
pub trait RunSource: Send + Sync {
    /// Lists the runs, in any order.
    fn list(&self) -> Result<Vec<RunSummary>, Error>;

    /// Lists the searches, in any order. Their trials are among the runs.
    fn searches(&self) -> Result<Vec<SearchSummary>, Error> {
        Ok(Vec::new())
    }

    /// The result of one of those searches, if it has one.
    fn search_report(&self, _search: &SearchSummary) -> Option<SearchReport> {
        None
    }

    /// Opens a run at its first event. Returns `None` if there is no such run.
    fn open(&self, id: &str) -> Option<Box<dyn Cursor>>;

    /// Whether this is the journal, whose streams are made afresh and so are not numbered as a run's sinks saw them.
    fn is_journal(&self) -> bool {
        false
    }

    /// A run's result with all its samples, if this source knows more than the stream holds.
    fn full_result(&self, _id: &str) -> Option<RunResult> {
        None
    }

    /// Whether the process that makes a run is still there, if this source can see that.
    fn lives(&self, _id: &str) -> Option<bool> {
        None
    }
}

/// A position in one run's stream.
pub trait Cursor: Send {
    fn read(&mut self) -> Batch;

    /// Asks for the samples too, as soon as they are known, if the source has a choice. Call it before the first read.
    fn add_detail(&mut self) {}

    /// When the run's heartbeat was last heard, if the latest read found it overdue. Such a run may yet go on.
    fn silent_since(&self) -> Option<jiff::Timestamp> {
        None
    }
}

/// What one read of a [`Cursor`] finds.
pub enum Batch {
    /// The next events. The list may be empty even though more can be read at once.
    Events(Vec<Envelope>),
    /// No new event has arrived yet.
    Waiting,
    /// The run has no last event, and no more events are expected.
    Incomplete,
}
