//! A run as one entry of a list. The field names are a public format.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use squall_core::result::Verdict;

use squall_stream::envelope::{Envelope, FAILED, FINISHED, Labels, STARTED};

/// How a run stands according to its stream.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum StreamStatus {
    Running,
    Passed,
    Failed,
    Errored,
}

#[derive(Clone, Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct RunSummary {
    pub run_id: String,
    pub name: String,
    #[serde(skip_serializing_if = "Labels::is_empty")]
    pub labels: Labels,
    pub status: StreamStatus,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub verdict: Option<Verdict>,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub synthetic: bool,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub incomplete: bool,
    pub started_at: Timestamp,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub finished_at: Option<Timestamp>,
    /// The number of events, or `None` for a run of the journal, whose stream is made only when it is read.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub events: Option<u64>,
    /// The run's id in the journal, which differs from `run_id` if the stream was given an id of its own.
    #[serde(skip)]
    pub journal_id: Option<String>,
}

impl RunSummary {
    /// Starts the summary of the run that `first` belongs to. `first` must still be passed to [`Self::note`].
    pub(super) fn new(first: &Envelope) -> Self {
        Self {
            run_id: first.run_id.clone(),
            name: String::new(),
            labels: first.labels.clone(),
            status: StreamStatus::Running,
            verdict: None,
            synthetic: first.synthetic,
            incomplete: false,
            started_at: first.ts,
            finished_at: None,
            events: Some(0),
            journal_id: None,
        }
    }

    /// Updates the summary with the next event.
    pub(super) fn note(&mut self, event: &Envelope) {
        self.events = self.events.map(|count| count + 1);
        match event.kind.as_str() {
            STARTED => {
                self.started_at = event.ts;
                event.data["name"].as_str().unwrap_or_default().clone_into(&mut self.name);
            }
            FINISHED => {
                self.status =
                    if event.data["passed"] == true { StreamStatus::Passed } else { StreamStatus::Failed };
                self.verdict = Verdict::deserialize(&event.data["verdict"]).ok();
            }
            FAILED => self.status = StreamStatus::Errored,
            _ => return,
        }
        let own_id = event.data["runId"].as_str().or(event.data["result"]["runId"].as_str());
        self.journal_id = own_id.map(str::to_owned).or(self.journal_id.take());
        self.finished_at = event.is_last().then_some(event.ts);
    }

    /// Marks a run whose events stopped before its end.
    pub(super) fn incomplete(self) -> Self {
        Self { status: StreamStatus::Errored, incomplete: true, ..self }
    }
}
