//! What one server shows and takes in, as the command that starts it describes it.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use axum::http::StatusCode;
use squall_core::Error;
use squall_core::words::quote;
use squall_stream::envelope::Envelope;
use tokio::sync::Semaphore;

use crate::error::ApiError;
use crate::pace::Pace;
use crate::store::{Batch, Cursor, Recordings, RunSource, RunSummary, SearchReport, SearchSummary};

const MAX_CONCURRENT_PUSHES: usize = 4;

/// Which command started the server. `/v1/info` shows it.
#[derive(Clone, Copy, PartialEq, Eq, serde::Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Mode {
    Serve,
    Replay,
    Receive,
    Pull,
}

/// A fault that is in place now, or a change that was left behind, as the first page lists it.
pub struct ActiveFault {
    /// The id of the run that it belongs to.
    pub id: String,
    /// What tells it from the others of that run.
    pub place: String,
    pub origin: Origin,
    pub name: String,
    /// What it does, in words.
    pub detail: String,
    /// When it ends, in words such as `ends in 40s`.
    pub deadline: String,
    /// Whether its undo has failed.
    pub is_stuck: bool,
}

/// What put a fault in place.
pub enum Origin {
    /// A run of the scenario with this name, which has a page of its own.
    Run(String),
    /// Another of Squall's commands, such as `create`.
    Command(&'static str),
}

/// A function that lists the faults that are in place. It may block.
type ListActiveFaults = Box<dyn Fn() -> Result<Vec<ActiveFault>, Error> + Send + Sync>;

/// How a server takes in pushed events.
pub struct Ingest {
    pub(crate) recordings: Arc<Recordings>,
    pub(crate) permits: Semaphore,
    /// A function that gets each new event. It may block.
    pub echo: Option<fn(&Envelope)>,
    /// How long to wait before each answer, to try a sender against a slow receiver.
    pub delay: Duration,
    /// The share of pushes to answer with 503, from 0 to 1, to try a sender against a failing receiver.
    pub failing_share: f64,
}

impl Ingest {
    pub fn new(recordings: Arc<Recordings>) -> Self {
        let permits = Semaphore::new(MAX_CONCURRENT_PUSHES);
        Self { recordings, permits, echo: None, delay: Duration::ZERO, failing_share: 0.0 }
    }
}

/// The content of one server. Its methods block, because they read the sources.
pub struct Site {
    pub mode: Mode,
    /// Where runs are read from. If two sources have the same run, the first is used.
    pub sources: Vec<Arc<dyn RunSource>>,
    /// `None` for a server that takes no pushes.
    pub ingest: Option<Ingest>,
    /// `None` for a server that cannot know which faults are in place.
    pub active_faults: Option<ListActiveFaults>,
    /// The pace of a replay. `None` sends events as soon as they can be read.
    pub pace: Option<Pace>,
}

type OpenedRun = (Arc<dyn RunSource>, Box<dyn Cursor>);

impl Site {
    pub fn new(mode: Mode, sources: Vec<Arc<dyn RunSource>>) -> Self {
        Self { mode, sources, ingest: None, active_faults: None, pace: None }
    }

    /// Lists the runs of every source, the newest first.
    pub(crate) fn runs(&self) -> Result<Vec<RunSummary>, ApiError> {
        let mut runs: Vec<RunSummary> = Vec::new();
        for source in &self.sources {
            let ids = runs.iter().enumerate().flat_map(|(place, run)| {
                run.journal_id.iter().chain([&run.run_id]).map(move |id| (id.clone(), place))
            });
            let listed: HashMap<String, usize> = ids.collect();
            for run in source.list().map_err(ApiError::internal)? {
                match listed.get(&run.run_id) {
                    Some(place) => runs[*place].complete_from(run),
                    None => runs.push(run),
                }
            }
        }
        runs.sort_by(|one, other| (other.started_at, &other.run_id).cmp(&(one.started_at, &one.run_id)));
        Ok(runs)
    }

    /// Lists the searches of every source, the newest first.
    pub(crate) fn searches(&self) -> Result<Vec<SearchSummary>, ApiError> {
        let mut searches = Vec::new();
        for source in &self.sources {
            searches.extend(source.searches().map_err(ApiError::internal)?);
        }
        searches.sort_by(|one, other| (other.started_at, &other.id).cmp(&(one.started_at, &one.id)));
        Ok(searches)
    }

    pub(crate) fn search_report(&self, search: &SearchSummary) -> Option<SearchReport> {
        self.sources.iter().find_map(|source| source.search_report(search))
    }

    /// Opens a run in the first source that has it.
    pub(crate) fn open(&self, id: &str) -> Result<OpenedRun, ApiError> {
        self.open_among(id, |_| true)
    }

    pub(crate) fn open_among(
        &self,
        id: &str,
        is_wanted: impl Fn(&dyn RunSource) -> bool,
    ) -> Result<OpenedRun, ApiError> {
        let mut sources = self.sources.iter().filter(|source| is_wanted(source.as_ref()));
        let found = sources.find_map(|source| Some((source.clone(), source.open(id)?)));
        found.ok_or_else(|| ApiError::new(StatusCode::NOT_FOUND, format!("there is no run {}", quote(id))))
    }

    /// The event that ended a run, or `None` if the run has not ended.
    pub(crate) fn last_event(&self, id: &str) -> Result<Option<Envelope>, ApiError> {
        let (_, mut cursor) = self.open(id)?;
        while let Batch::Events(events) = cursor.read() {
            if let Some(last) = events.into_iter().find(Envelope::is_last) {
                return Ok(Some(last));
            }
        }
        Ok(None)
    }
}
