//! What is known of a run from its stream alone, before there is a result.

use serde::Deserialize;
use squall_core::event::{Backlog, Event};
use squall_core::judge::judge;
use squall_core::outline::Phase;
use squall_core::result::RunResult;

/// The state of a run as its stream has shown it so far. Times are in seconds since the start of the run.
#[derive(Default)]
pub struct Live {
    pub name: String,
    pub run_id: String,
    pub now_s: f64,
    /// How long the run's phases should take together.
    pub planned_s: f64,
    pub phases: Vec<(Phase, f64)>,
    /// When the last phase ended. Closing probes, read-backs and the undo may follow.
    pub phases_ended_s: Option<f64>,
    pub faults: Vec<Fault>,
    pub probes: Vec<Probe>,
    pub hypotheses: Vec<String>,
    /// The run's start, phases, samples and load as the engine logged them. It is empty if the stream has only points.
    pub log: Vec<Event>,
    /// Whether samples or buckets are missing, so that a total would be wrong.
    pub has_gaps: bool,
    pub backlogs: Vec<Backlog>,
    /// All probes together.
    pub points: Vec<Point>,
    /// The load, if it is not in the log.
    pub load: Vec<Point>,
    pub warnings: Vec<String>,
    pub state: State,
}

impl Live {
    /// The measurements so far, as the report gives them. The log has no faults, so the verdict means nothing.
    pub fn so_far(&self) -> Option<RunResult> {
        judge(&self.log)
    }

    /// Whether the stream's points give only all probes together, as those of other tools do.
    pub(crate) fn is_pooled(&self) -> bool {
        !self.points.is_empty() && self.probes.iter().all(|probe| probe.points.is_empty())
    }

    /// Gives a streamed report its samples back, if the stream has brought all of them.
    pub fn restore_samples(&self, report: &mut RunResult) {
        let taken = report.probe_summary.iter().map(|probe| probe.samples).fold(0, u64::saturating_add);
        // A very long name has been cut.
        let names = report.probe_summary.iter().map(|probe| &probe.name);
        if report.probes.is_empty()
            && names.eq(self.probes.iter().map(|probe| &probe.name))
            && let Some(seen) = self.so_far().filter(|seen| seen.probes.len() as u64 == taken)
        {
            report.probes = seen.probes;
        }
    }
}

pub struct Probe {
    pub name: String,
    pub target: String,
    /// Whether it is known to sample during the phases.
    pub is_charted: bool,
    pub points: Vec<Point>,
}

#[derive(Default)]
pub struct Fault {
    pub name: String,
    pub kind: String,
    pub summary: String,
    pub start_s: Option<f64>,
    pub end_s: Option<f64>,
    /// `ok`, or why the fault could not be undone.
    pub rollback: String,
}

/// One second of samples, or of load.
#[derive(Clone, Copy, Default, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct Point {
    pub offset_s: f64,
    pub p95_ms: Option<f64>,
    pub p99_ms: Option<f64>,
    pub error_rate: f64,
    pub rps: f64,
    pub requests: Option<u64>,
    pub failed: Option<u64>,
}

/// How a run stands for which there is no whole report.
#[derive(Default)]
pub enum State {
    #[default]
    Running,
    /// The run's heartbeat stopped at this time of day. It may come back.
    Silent { since: String },
    /// `passed` is `None` if the run had no verdict.
    Ended { passed: Option<bool>, reason: String },
}

impl State {
    pub fn word(&self) -> &'static str {
        match self {
            Self::Running => "Running",
            Self::Silent { .. } => "No news",
            Self::Ended { passed: Some(true), .. } => "Passed",
            Self::Ended { passed: Some(false), .. } => "Failed",
            Self::Ended { passed: None, .. } => "No verdict",
        }
    }
}
