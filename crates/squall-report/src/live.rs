//! What is known of a run from its stream alone, before there is a result.

use serde::Deserialize;
use squall_core::outline::Phase;

/// The state of a run as its stream has shown it so far. Times are in seconds since the start of the run.
#[derive(Default)]
pub struct Live {
    pub name: String,
    pub run_id: String,
    pub now_s: f64,
    /// How long the run's phases should take together.
    pub planned_s: f64,
    pub phases: Vec<(Phase, f64)>,
    pub faults: Vec<Fault>,
    pub hypotheses: Vec<String>,
    pub points: Vec<Point>,
    pub load: Vec<Point>,
    pub warnings: Vec<String>,
    /// How the run ended, or `None` while it runs.
    pub verdict: Option<LiveVerdict>,
}

#[derive(Default)]
pub struct Fault {
    pub name: String,
    pub kind: String,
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
    pub error_rate: f64,
    pub rps: f64,
}

/// How a run ended for which there is no whole report.
pub struct LiveVerdict {
    /// Whether the run passed, or `None` if it had no verdict.
    pub passed: Option<bool>,
    pub reason: String,
}
