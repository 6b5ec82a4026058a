//! The judged result of a run: the JSON report, and the input of every other report.
//!
//! The field names are a public format. Fields ending in `_ns` are nanoseconds, `…S` seconds
//! since the start of the run, and rates go from 0 to 1.

use std::time::Duration;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::condition::{Metric, Operator};
pub use crate::event::MetricSeries;
use crate::event::{CommandEnd, RunEnd};
use crate::exit::Exit;
use crate::fault::{Effect, Impact, Leftover, Ramp, Reversal};
pub use crate::figures::Figures;
use crate::load::FailureCount;
use crate::outline::{Mode, Phase};
use crate::output::Excerpt;
use crate::units::nanos;
use crate::words::count;
use crate::writes::LedgerResult;

pub const SCHEMA_VERSION: u32 = 2;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct RunResult {
    pub schema_version: u32,
    pub name: String,
    pub run_id: String,
    pub seed: u64,
    pub started_at: Timestamp,
    #[serde(rename = "elapsed_ns", with = "nanos")]
    pub elapsed: Duration,
    /// True only for `Verdict::Held`.
    pub passed: bool,
    pub verdict: Verdict,
    /// The reason for the verdict, in one sentence. Names are in backticks.
    pub reason: String,
    /// For a violated run, the faults that landed and coincide with what went wrong. `None` for any other run, and in
    /// a report of another tool or an earlier release.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub suspects: Option<Vec<String>>,
    pub outcome: RunEnd,
    /// The abort condition that fired.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub aborted: Option<Abort>,
    /// Describes a stall of Squall's own process, if one puts the verdict in doubt.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub stalled: Option<String>,
    /// Describes a resource limit that Squall itself hit. Nothing that the run measured can then be trusted.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub hindered: Option<String>,
    /// The slowest probe's recovery, or the time for which it was watched if it never recovered.
    #[serde(rename = "recovery_ns", with = "nanos")]
    pub recovery: Duration,
    /// How the probe that recovered worst fared. `None` if no probe was watched for its recovery.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub worst_recovery: Option<WorstRecovery>,
    /// The figures of all probes together, for each phase that began.
    pub phases: Vec<PhaseResult>,
    pub hypotheses: Vec<HypothesisResult>,
    pub fault_log: Vec<FaultResult>,
    pub probe_summary: Vec<ProbeSummary>,
    pub observed_vs_injected: Vec<ObservedVsInjected>,
    /// How the scenario's command ended, if it has one that did.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub command: Option<CommandEnd>,
    /// Those of the scenario's services that exited during the run.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub services: Vec<ServiceResult>,
    /// The last lines of each command that failed, and of what each service wrote since inject began.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub output: Vec<Excerpt>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub load: Option<LoadResult>,
    /// What became of the writes of each probe, and each entry of the load, that has a `readBack`.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub ledgers: Vec<LedgerResult>,
    /// The metric series fetched for the scenario's `observability` queries.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub metrics: Vec<MetricSeries>,
    /// For a litmus-lite file, the first of `metrics` as that tool's readers expect it.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub prometheus: Vec<PrometheusPoint>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub left_behind: Vec<Leftover>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub warnings: Vec<String>,
    /// One point for each second in which a sample started.
    pub timeseries: Vec<Point>,
    /// Every sample, in the order in which they started.
    pub probes: Vec<SampleResult>,
}

impl RunResult {
    pub fn exit(&self) -> Exit {
        match (&self.outcome, self.verdict) {
            _ if !self.left_behind.is_empty() => Exit::LeftBehind,
            (RunEnd::Interrupted { .. }, _) => Exit::Interrupted,
            (RunEnd::Failed { .. }, _) => Exit::Error,
            (RunEnd::Refused { .. }, _) => Exit::Refused,
            (RunEnd::Completed, verdict) => verdict.exit(),
        }
    }

    /// Adds a warning if the run had another verdict when it was stored.
    pub fn note_stored_verdict(&mut self, stored: Option<Verdict>) -> Option<&str> {
        let stored = stored.filter(|stored| *stored != self.verdict)?;
        Some(self.warnings.push_mut(format!(
            "this run was stored as {}, and this version of Squall judges it differently: it is {}",
            stored.name(),
            self.verdict.name()
        )))
    }

    /// The `EOT` probes that have run.
    pub fn closing_probes(&self) -> impl Iterator<Item = &ProbeSummary> {
        self.probe_summary.iter().filter(|probe| probe.mode == Mode::End && probe.samples > 0)
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct ServiceResult {
    pub name: String,
    /// How often the service was restarted and became ready.
    pub restarts: u64,
    /// How the service last exited, such as `exited with status 1`.
    pub last_exit: String,
    pub last_exit_s: f64,
    pub state: ServiceState,
}

/// How a service that exited stood at the end of the run.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum ServiceState {
    /// The service was restarted and is running.
    Running,
    /// The service was restarted, but crashed more than once after the faults. The run is inconclusive.
    CrashLooping,
    /// The service exited with status 0 before any fault.
    Finished,
    KilledByFault,
    /// The service is not running, and it is unknown whether a fault ended it. The run is inconclusive.
    Unexplained,
    /// The service is not running although no fault killed it. The run is violated.
    Dead,
}

impl ServiceResult {
    /// What became of the service, as the rest of a sentence that begins with its name.
    pub fn describe(&self) -> String {
        let exit = format!("{} at {:.1}s", self.last_exit, self.last_exit_s);
        let restarted = format!("was restarted {}", count(self.restarts, "time"));
        let ending = match self.state {
            ServiceState::Running => return format!("{restarted}, last after it {exit}"),
            ServiceState::CrashLooping => {
                return format!("{restarted}, and kept crashing after the faults: it {exit}");
            }
            ServiceState::Finished => format!("{exit}, before any fault"),
            ServiceState::KilledByFault => format!("{exit}, because a fault killed it"),
            ServiceState::Unexplained => {
                format!("{exit}, and nothing shows whether a fault's command ended it")
            }
            ServiceState::Dead => format!("{exit}, and was not running at the end"),
        };
        if self.restarts == 0 { ending } else { format!("{restarted}, then {ending}") }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Verdict {
    Held,
    Violated,
    Inconclusive,
}

impl Verdict {
    pub fn exit(self) -> Exit {
        match self {
            Self::Held => Exit::Success,
            Self::Violated => Exit::Violated,
            Self::Inconclusive => Exit::Inconclusive,
        }
    }

    pub fn name(self) -> &'static str {
        match self {
            Self::Held => "held",
            Self::Violated => "violated",
            Self::Inconclusive => "inconclusive",
        }
    }
}

/// One probe's recovery, whether or not a hypothesis judges it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct WorstRecovery {
    pub probe: String,
    /// The time as text, or else `not recovered` or `too few samples`.
    pub observed: String,
    /// The time in seconds. `None` where `observed` is not a time.
    pub value: Option<f64>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Abort {
    pub reason: String,
    pub offset_s: f64,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct PhaseResult {
    pub name: Phase,
    pub from: Timestamp,
    pub to: Timestamp,
    pub from_s: f64,
    pub to_s: f64,
    #[serde(flatten)]
    pub figures: Figures,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct HypothesisResult {
    pub name: String,
    pub metric: Metric,
    pub operator: Operator,
    /// The limit as it was written, such as `+300ms`.
    pub limit: String,
    pub phase: Phase,
    /// The worst finding, which decides whether the hypothesis holds.
    #[serde(flatten)]
    pub worst: Finding,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub allow_no_data: bool,
    /// One finding for each probe that was judged, taken from the probe's worst window.
    pub findings: Vec<Finding>,
}

/// How one probe fared against one hypothesis. Numbers are in `Metric::unit`.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Finding {
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub probe: Option<String>,
    /// The part of inject that the figures are from, such as "fault `slow`". `None` is the whole phase.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub window: Option<String>,
    /// The observed value as text, such as `251.30ms`, `timed out`, `not recovered` or `no data`.
    pub observed: String,
    pub passed: bool,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub no_data: bool,
    /// The observed value as a number. `None` where `observed` is not a number.
    pub value: Option<f64>,
    /// The limit as a number, with the baseline applied.
    pub threshold: Option<f64>,
    /// The baseline's value, for a relative limit.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub baseline: Option<f64>,
    pub samples: u64,
    /// Whether the finding neither passed nor failed, because its confidence interval spans the limit or for the reason
    /// in `doubt`.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub inconclusive: bool,
    /// Whether the finding failed, and the baseline phase was at least half as far past the limit. No fault is then
    /// to blame.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub failed_in_baseline: bool,
    /// Why the samples cannot decide the hypothesis, and what would help.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub doubt: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub interval: Option<Interval>,
}

impl Finding {
    pub fn has_failed(&self) -> bool {
        !self.passed && !self.inconclusive
    }

    /// Whether it failed on samples that a fault may have harmed, having held before.
    pub fn has_newly_failed(&self) -> bool {
        self.has_failed() && !self.failed_in_baseline && !self.no_data
    }
}

/// A confidence interval for a metric's true value, in `Metric::unit`.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Interval {
    /// The confidence level, in percent.
    pub confidence: f64,
    /// The lower bound. `None` means that even this bound is a timeout, which exceeds any limit.
    pub low: Option<f64>,
    /// The upper bound. `None` means unbounded.
    pub high: Option<f64>,
    /// If the interval spans the limit, about how many samples would be needed to decide the hypothesis.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub samples_needed: Option<u64>,
}

impl Interval {
    /// The interval in words, such as `0.00% to 60.23%`.
    pub fn describe(&self, metric: Metric) -> String {
        match (self.low, self.high) {
            (Some(low), Some(high)) => format!("{} to {}", metric.format(low), metric.format(high)),
            (Some(low), None) => format!("{} or more", metric.format(low)),
            (None, _) => "beyond the timeout".to_owned(),
        }
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct FaultResult {
    pub name: String,
    pub kind: String,
    #[serde(default, skip_serializing_if = "Impact::is_undeclared")]
    pub impact: Impact,
    /// When the fault started. `None` if it never did.
    pub start: Option<Timestamp>,
    /// When the fault ended. `None` if it never started, or was not seen to end.
    pub end: Option<Timestamp>,
    pub start_s: Option<f64>,
    /// When the fault was first known to be in effect. From `start_s` until then it was being put in place.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub in_place_s: Option<f64>,
    pub end_s: Option<f64>,
    pub tunables: serde_json::Value,
    pub targets: Vec<String>,
    pub intensity: f64,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub ramp: Option<Ramp>,
    pub reversal: Reversal,
    /// The outcome of the rollback: `ok`, `fail: REASON`, or `unknown` if the fault was not seen to end.
    pub rollback: String,
    pub effect: Effect,
    /// The retry amplification: calls through the fault's proxy per probe or load request during the fault, divided by
    /// the same figure in the baseline.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub amplification: Option<f64>,
    /// How many more calls were made for each first attempt that the fault touched.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub retries_per_call: Option<f64>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub suspected_double_writes: Vec<DoubleWrite>,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub allow_no_effect: bool,
}

/// A write that the dependency had carried out, and that was sent again after a fault withheld its answer.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct DoubleWrite {
    /// A route, or the shape of a statement.
    pub call: String,
    pub times: u64,
    /// It had an idempotency key, but not the same one.
    pub new_key: bool,
}

impl DoubleWrite {
    pub fn describe(&self) -> String {
        format!(
            "there is a suspected double write: `{}` was carried out again {} after its answer was withheld, with {} idempotency key",
            self.call,
            crate::words::count(self.times, "time"),
            if self.new_key { "a new" } else { "no" }
        )
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct ProbeSummary {
    pub name: String,
    pub mode: Mode,
    pub target: String,
    #[serde(rename = "interval_ns", with = "nanos")]
    pub interval: Duration,
    #[serde(rename = "timeout_ns", with = "nanos")]
    pub timeout: Duration,
    pub samples: u64,
    pub failed: u64,
    pub skipped_ticks: u64,
    /// For an `EOT` probe, why its last sample failed.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub end_error: Option<String>,
    /// The figures of each phase in which the probe samples. Empty for `SOT` and `EOT` probes.
    pub phases: Vec<PhaseResult>,
}

/// What a fault was asked to do and what it was seen to do. There is one for each entry of `fault_log`, in the same
/// order.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct ObservedVsInjected {
    pub name: String,
    pub injected: String,
    pub observed: String,
}

/// One second of a run's time series.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Point {
    pub t: Timestamp,
    pub offset_s: f64,
    pub intensity: f64,
    pub p95_ms: u64,
    pub error_rate: f64,
    pub availability: f64,
    pub rps: f64,
    pub phase: Phase,
    /// The same second for each probe that began a sample in it, since a frequent probe can hide a slow one above.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub probes: Vec<ProbePoint>,
}

/// One second of one probe.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct ProbePoint {
    /// The probe's place in `probe_summary`.
    pub probe: usize,
    pub p95_ms: f64,
    pub p99_ms: f64,
    pub error_rate: f64,
    pub rps: f64,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct SampleResult {
    pub at: Timestamp,
    pub offset_s: f64,
    pub name: String,
    /// The phase in which the sample started. `None` for gate and `EOT` samples, whose probes may share a name with a
    /// sampling one.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub phase: Option<Phase>,
    pub ok: bool,
    #[serde(rename = "latency_ns", with = "nanos")]
    pub latency: Duration,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub status: Option<u16>,
    /// The number that a `cmd` probe printed.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub value: Option<f64>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub error: Option<String>,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub timed_out: bool,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct LoadResult {
    pub tool: String,
    pub summary: String,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub version: Option<String>,
    /// The requests a second that were asked for.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub rate: Option<f64>,
    pub start_s: Option<f64>,
    pub end_s: Option<f64>,
    /// Why the load did not run as planned, which makes the run inconclusive.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub error: Option<String>,
    /// The number of requests that were really sent, or that were due under a `rate`.
    pub requests: u64,
    pub failed: u64,
    /// The number of requests that were sent well after they were due, or never.
    pub late: u64,
    /// Whether the tool reported latencies. If it did not, every percentile is zero.
    pub has_latencies: bool,
    /// The reasons for which requests failed, the commonest first.
    pub failures: Vec<FailureCount>,
    pub phases: Vec<PhaseResult>,
    pub series: Vec<LoadPoint>,
}

/// The load's requests that were due from `offset_s` to `end_s`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct LoadPoint {
    pub offset_s: f64,
    pub end_s: f64,
    /// The phase in which the requests were due. `None` between the baseline's end and inject.
    pub phase: Option<Phase>,
    #[serde(rename = "max_ns", with = "nanos")]
    pub slowest: Duration,
    #[serde(flatten)]
    pub figures: Figures,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct PrometheusPoint {
    pub t: Timestamp,
    pub offset_s: f64,
    /// The series' value, whatever it measures.
    pub rps: f64,
    /// Always `prometheus`.
    pub phase: String,
}
