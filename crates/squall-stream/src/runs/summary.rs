//! A run as one entry of a list. The field names are a public format.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use squall_core::result::Verdict;

use crate::envelope::{Envelope, FAILED, FINISHED, Labels, STARTED};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Status {
    Running,
    Passed,
    Failed,
    Errored,
}

#[derive(Clone, Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Summary {
    pub run_id: String,
    pub name: String,
    #[serde(skip_serializing_if = "Labels::is_empty")]
    pub labels: Labels,
    pub status: Status,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub verdict: Option<Verdict>,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub synthetic: bool,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub incomplete: bool,
    pub started_at: Timestamp,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub finished_at: Option<Timestamp>,
    /// `None` for a run of the journal, whose stream is made only when it is read.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub events: Option<u64>,
    /// Its id in the journal, where the stream was given another.
    #[serde(skip)]
    pub journal_id: Option<String>,
}

impl Summary {
    /// Before any event has been noted, `first` included.
    pub(super) fn before(first: &Envelope) -> Self {
        Self {
            run_id: first.run_id.clone(),
            name: String::new(),
            labels: first.labels.clone(),
            status: Status::Running,
            verdict: None,
            synthetic: first.synthetic,
            incomplete: false,
            started_at: first.ts,
            finished_at: None,
            events: Some(0),
            journal_id: None,
        }
    }

    pub(super) fn note(&mut self, event: &Envelope) {
        self.events = self.events.map(|count| count + 1);
        match event.kind.as_str() {
            STARTED => {
                self.started_at = event.ts;
                event.data["name"].as_str().unwrap_or_default().clone_into(&mut self.name);
            }
            FINISHED => {
                self.status = if event.data["passed"] == true { Status::Passed } else { Status::Failed };
                self.verdict = Verdict::deserialize(&event.data["verdict"]).ok();
            }
            FAILED => self.status = Status::Errored,
            _ => return,
        }
        let own_id = event.data["runId"].as_str().or(event.data["result"]["runId"].as_str());
        self.journal_id = own_id.map(str::to_owned).or(self.journal_id.take());
        self.finished_at = event.is_last().then_some(event.ts);
    }

    pub(super) fn broken_off(self) -> Self {
        Self { status: Status::Errored, incomplete: true, ..self }
    }
}
