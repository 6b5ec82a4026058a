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
    /// For a trial, the id of its search.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub search: Option<String>,
    /// For a trial, what it tried.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub tried: Option<String>,
    /// Whether the run is a trial. Its search may have been pruned.
    #[serde(skip)]
    pub is_trial: bool,
    /// Whether the run has ended, and its search has made no use of it as a trial. That is so for one that was repeated
    /// or cut short, and for a run with no fault.
    #[serde(skip)]
    pub is_unused: bool,
    /// Whether it is a trial that has ended, and nothing says what its search made of it.
    #[serde(skip)]
    pub is_unjudged: bool,
    /// The verdict that the run's report gives. Unlike `verdict`, a run that was cut short has one too.
    #[serde(skip)]
    pub shown_verdict: Option<Verdict>,
    /// What a list must add to that verdict, such as why the run was cut short.
    #[serde(skip)]
    pub note: Option<String>,
    /// Whether the run's heartbeat has stopped. It may go on.
    #[serde(skip)]
    pub is_silent: bool,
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
            search: None,
            tried: None,
            is_trial: false,
            is_unused: false,
            is_unjudged: false,
            shown_verdict: None,
            note: None,
            is_silent: false,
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
                self.shown_verdict = self.verdict;
            }
            FAILED => {
                self.status = StreamStatus::Errored;
                self.shown_verdict = Verdict::deserialize(&event.data["result"]["verdict"]).ok();
                self.note = event.data["reason"].as_str().map(first_line);
            }
            _ => return,
        }
        let own_id = event.data["runId"].as_str().or(event.data["result"]["runId"].as_str());
        self.journal_id = own_id.map(str::to_owned).or(self.journal_id.take());
        self.finished_at = event.is_last().then_some(event.ts);
    }

    /// Takes from another source's summary of the same run how it ended, if this one does not know.
    pub(crate) fn complete_from(&mut self, other: Self) {
        if self.shown_verdict.is_none() && other.shown_verdict.is_some() {
            (self.shown_verdict, self.note) = (other.shown_verdict, other.note);
        }
    }

    /// Marks a run whose events stopped before its end.
    pub(super) fn incomplete(self) -> Self {
        Self { status: StreamStatus::Errored, incomplete: true, ..self }
    }
}

/// As much of a reason as fits into a row of a list.
pub(super) fn first_line(reason: &str) -> String {
    const LONGEST: usize = 120;
    let line = reason.lines().next().unwrap_or_default().replace('`', "");
    match line.char_indices().nth(LONGEST) {
        Some((cut, _)) => format!("{}…", line[..cut].trim_end()),
        None => line,
    }
}
