//! What `find` and `explore` report. The field names are a public format.

use serde::Serialize;

use super::{Grade, Shape};
use crate::event::Symptom;
use crate::map::Map;
use crate::output::{Capture, Excerpt};
use crate::result::Verdict;

/// One run of a search, as its report lists it.
#[derive(Clone, Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Trial {
    /// The id of the trial's stored run, which `squall report` takes.
    pub run_id: String,
    /// For `find`, the value that was tried, written as in a scenario.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub value: Option<String>,
    #[serde(skip)]
    pub amount: f64,
    pub faults: Vec<String>,
    pub landed: Vec<String>,
    pub verdict: Verdict,
    pub reason: String,
    /// What broke, such as `checkout.error_rate`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub cause: Option<String>,
    /// How the program failed. `None` unless it did, as when it was only too slow.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub symptom: Option<Symptom>,
    /// The command still showed signs of life when its time was up.
    #[serde(skip)]
    pub overran: bool,
    pub confirmation: bool,
    /// The highest error rate of any probe or the load during inject.
    pub error_rate: Option<f64>,
    pub p95_ms: Option<f64>,
    /// Whether the system was healthy again only after its services were restarted.
    pub needed_restart: bool,
    /// The excerpts of the trial's run. A search reports only those of the trials that explain its result.
    #[serde(skip)]
    pub output: Vec<Excerpt>,
}

/// The result of `find`.
#[derive(Clone, Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Search {
    pub name: String,
    pub parameter: String,
    pub holds_at: Option<String>,
    pub breaks_at: Option<String>,
    pub shape: Shape,
    pub summary: String,
    pub notes: Vec<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub required: Option<Required>,
    /// The value after which the system stayed unhealthy even though the fault had ended.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub outlived: Option<String>,
    /// Why the search ended early, if it did.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub stopped: Option<String>,
    /// What failed probes and the services wrote in the trial at `breaks_at`.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub output: Vec<Excerpt>,
    pub trials: Vec<Trial>,
    /// The whole output of the search, which goes into files of its own.
    #[serde(skip)]
    pub logs: Vec<Capture>,
}

/// The value given with `--require`, and the verdict at that value.
#[derive(Clone, Debug, Serialize)]
pub struct Required {
    pub value: String,
    pub verdict: Verdict,
}

/// The result of `explore`.
#[derive(Clone, Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Exploration {
    pub name: String,
    pub summary: String,
    pub findings: Vec<Finding>,
    pub dependencies: Vec<Dependency>,
    /// What the command was seen to call, if the search began by mapping it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub map: Option<Map>,
    /// What the search could not test. With any of these, finding nothing is inconclusive.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub gaps: Vec<String>,
    pub candidates: Vec<String>,
    /// Combinations without a verdict that could be relied on.
    pub unsettled: Vec<Vec<String>>,
    pub untried_count: usize,
    /// The first few of the combinations that were not tried.
    pub untried: Vec<Vec<String>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub stopped: Option<String>,
    pub trials: Vec<Trial>,
    /// The whole output of the search, which goes into files of its own.
    #[serde(skip)]
    pub logs: Vec<Capture>,
}

/// A minimal set of faults that broke the system.
#[derive(Clone, Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Finding {
    pub faults: Vec<String>,
    /// The path of the scenario that reproduces the finding.
    pub scenario: String,
    pub cause: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub symptom: Option<Symptom>,
    /// What the symptom means, such as `hangs, so this call has no timeout`. Only a search of a command has it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub diagnosis: Option<String>,
    /// Other smallest sets on the same proxies.
    pub alike: Vec<Vec<String>>,
    /// Whether the faults broke the system twice.
    pub confirmed: bool,
    /// Whether the system stayed unhealthy after the faults had ended.
    pub outlived: bool,
    /// What failed probes and the services wrote in the trial that these faults broke.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub output: Vec<Excerpt>,
}

#[derive(Clone, Debug, Serialize)]
pub struct Dependency {
    pub proxy: String,
    pub grade: Grade,
    /// Why it got no fault, if it got none.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub spared: Option<&'static str>,
}

impl Dependency {
    pub fn meaning(&self) -> String {
        self.spared.map_or_else(|| self.grade.meaning().to_owned(), |why| format!("it got no fault: {why}"))
    }
}

impl Grade {
    pub fn name(self) -> &'static str {
        match self {
            Self::Hard => "hard",
            Self::Soft => "soft",
            Self::Unused => "unused",
            Self::Unknown => "unknown",
        }
    }

    pub fn meaning(self) -> &'static str {
        match self {
            Self::Hard => "the service breaks when it fails",
            Self::Soft => "the service coped with its faults, taken alone",
            Self::Unused => "no fault on it touched anything",
            Self::Unknown => "the trials do not tell",
        }
    }
}
