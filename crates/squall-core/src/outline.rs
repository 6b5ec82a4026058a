//! What the judge needs to know of a scenario.
//!
//! The outline is stored with a run's events and holds no secrets and no commands.

use std::time::Duration;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::condition::Condition;
use crate::fault::{Impact, Ramp, Reversal};
use crate::units::{nanos, optional_nanos};
use crate::writes::LedgerOutline;

/// The part of a scenario that the judge needs. It holds no secrets, and is stored with each run.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Outline {
    pub name: String,
    pub rules: Rules,
    #[serde(with = "nanos")]
    pub baseline: Duration,
    #[serde(with = "nanos")]
    pub recover: Duration,
    pub probes: Vec<ProbeOutline>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub load: Option<LoadOutline>,
    /// Whether a command runs under the faults. They end when it does.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub has_command: bool,
    /// One entry for each `readBack`.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub ledgers: Vec<LedgerOutline>,
    pub faults: Vec<FaultOutline>,
    pub hypotheses: Vec<Hypothesis>,
    pub abort: Vec<AbortRule>,
    /// The warnings from reading the scenario file.
    pub warnings: Vec<String>,
}

impl Outline {
    /// The planned length of the inject phase, or `None` if a fault lasts until it is told to end.
    pub fn inject(&self) -> Option<Duration> {
        self.faults.iter().try_fold(Duration::ZERO, |end, fault| Some(end.max(fault.start + fault.duration?)))
    }

    /// Whether the load, or some probe that the rule is about, takes enough samples to fill its window.
    pub(crate) fn can_fire(&self, rule: &AbortRule) -> bool {
        let fills_window = |(index, probe): (usize, &ProbeOutline)| {
            probe.mode.repeats()
                && is_about(&rule.condition, index, probe)
                && rule.window.div_duration_f64(probe.interval) >= rule.min_samples as f64
        };
        rule.condition.load || self.probes.iter().enumerate().any(fills_window)
    }

    /// The planned length of the run, or `None` if that depends on a command or on being told to end.
    pub fn length(&self) -> Option<Duration> {
        self.inject().filter(|_| !self.has_command).map(|inject| self.baseline + inject + self.recover)
    }
}

/// Whether a condition is about the probe at `index`.
pub(crate) fn is_about(condition: &Condition, index: usize, probe: &ProbeOutline) -> bool {
    match condition.probe {
        Some(named) => named == index,
        None => {
            !(condition.load
                || condition.metric.counts_calls()
                || (probe.is_passive && condition.metric.is_speed()))
        }
    }
}

/// Switches for other tools' file formats, in which a metric or key has another meaning. All are false for `squall/v1`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct Rules {
    /// `rps` counts every sample, and not only the healthy ones.
    pub rps_counts_failures: bool,
    /// Recovery counts from the end of inject even after faults that act once.
    pub recovery_from_inject_end: bool,
    /// A scenario may do without probes and hypotheses.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub needs_no_measurement: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Phase {
    /// The baseline, before any fault.
    #[serde(alias = "baseline")]
    Steady,
    Inject,
    Recover,
}

crate::schema_of!(Phase, { "enum": ["baseline", "steady", "inject", "recover"] });

impl Phase {
    pub const ALL: [Self; 3] = [Self::Steady, Self::Inject, Self::Recover];

    /// The phase's name in text for people.
    pub fn label(self) -> &'static str {
        match self {
            Self::Steady => "baseline",
            Self::Inject => "inject",
            Self::Recover => "recover",
        }
    }
}

/// When a probe samples.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum Mode {
    #[serde(rename = "continuous")]
    Continuous,
    #[serde(rename = "on-chaos")]
    OnChaos,
    #[serde(rename = "SOT")]
    Start,
    #[serde(rename = "EOT")]
    End,
}

impl Mode {
    pub fn samples_in(self, phase: Phase) -> bool {
        self == Self::Continuous || (self == Self::OnChaos && phase == Phase::Inject)
    }

    pub fn repeats(self) -> bool {
        self.samples_in(Phase::Inject)
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct ProbeOutline {
    pub name: String,
    pub mode: Mode,
    /// What the probe calls, such as `GET http://127.0.0.1:8080/checkout`.
    pub target: String,
    #[serde(with = "nanos")]
    pub interval: Duration,
    #[serde(with = "nanos")]
    pub timeout: Duration,
    /// Whether the probe only reads a metric, and so causes no call in the system under test.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_passive: bool,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct FaultOutline {
    pub name: String,
    pub kind: String,
    #[serde(default, skip_serializing_if = "Impact::is_undeclared")]
    pub impact: Impact,
    /// What the fault does, such as `delay requests by 800ms`.
    pub summary: String,
    /// The parameters as written, with secrets masked.
    pub params: serde_json::Value,
    pub intensity: f64,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub ramp: Option<Ramp>,
    pub reversal: Reversal,
    /// When the fault starts, counted from the beginning of the inject phase.
    #[serde(with = "nanos")]
    pub start: Duration,
    /// How long the fault lasts. `None` means until the run is told to end.
    #[serde(with = "optional_nanos")]
    pub duration: Option<Duration>,
    pub allow_no_effect: bool,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Hypothesis {
    pub name: String,
    pub condition: Condition,
    pub phase: Phase,
    pub allow_no_data: bool,
    /// The confidence level in percent, if the hypothesis is judged with a confidence interval.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub confidence: Option<f64>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct AbortRule {
    pub name: String,
    pub condition: Condition,
    #[serde(with = "nanos")]
    pub window: Duration,
    pub min_samples: usize,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct LoadOutline {
    /// `builtin`, `k6`, `vegaload` or `command`.
    pub tool: String,
    /// Such as `200 requests a second to GET http://127.0.0.1:8080/`.
    pub summary: String,
    /// The phase with which it begins.
    pub start: Phase,
    /// Requests a second, if it is open-loop.
    pub rate: Option<f64>,
    /// How long it is to last, if not until the run ends.
    #[serde(default, with = "optional_nanos", skip_serializing_if = "Option::is_none")]
    pub duration: Option<Duration>,
}
