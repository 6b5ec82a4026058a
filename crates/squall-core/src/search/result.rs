//! What `find` and `explore` report. The field names are a public format.

use serde::{Deserialize, Serialize};

use super::{Class, FindingId, Grade, Scale, Shape};
use crate::event::Symptom;
use crate::map::{Map, Rate, Source, WireProtocol};
use crate::output::{Capture, Excerpt};
use crate::result::Verdict;

/// One run of a search, as its report lists it.
#[derive(Clone, Debug, Serialize, Deserialize)]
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
    /// For `find`, what the varied fault acted on.
    #[serde(skip)]
    pub targets: Vec<String>,
    #[serde(skip)]
    pub seed: u64,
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
    /// Whether the trial was only a few requests, and no ordinary run.
    pub quick: bool,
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
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Search {
    pub name: String,
    /// `Held` if the exit code is 0, and `Violated` if it is 3.
    pub verdict: Verdict,
    pub parameter: String,
    /// The fault whose parameter was varied. `None` if that was the load's.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub fault: Option<VariedFault>,
    /// What the parameter's values count, in words. `None` for a plain number.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub unit: Option<String>,
    /// The seed that `--seed` takes to repeat the search.
    pub seed: u64,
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
    /// How long the caller waited for the slowed dependency before it gave up, if it did.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub client_timeout: Option<String>,
    /// Why the search ended early, if it did.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub stopped: Option<String>,
    /// What failed probes and the services wrote in the trial at `breaks_at`.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub output: Vec<Excerpt>,
    pub trials: Vec<Trial>,
    /// The whole output of the search, which goes into files of its own.
    #[serde(skip)]
    pub logs: Vec<Capture>,
}

/// The fault that `find` varied.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct VariedFault {
    pub name: String,
    pub kind: String,
    /// What the fault acted on. It is empty if the fault never started.
    pub targets: Vec<String>,
}

impl Search {
    /// Reads a result back from its JSON report.
    pub fn from_report(json: &str) -> serde_json::Result<Self> {
        let mut search: Self = serde_json::from_str(json)?;
        for trial in &mut search.trials {
            trial.amount = trial.value.as_deref().and_then(Scale::amount_of).unwrap_or_default();
        }
        Ok(search)
    }
}

/// The value given with `--require`, and the verdict at that value.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Required {
    pub value: String,
    pub verdict: Verdict,
}

/// The result of `explore`.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Exploration {
    pub name: String,
    /// `Held` if the search was complete and found nothing that is not accepted.
    pub verdict: Verdict,
    pub summary: String,
    /// The worst first.
    pub findings: Vec<Finding>,
    /// The entries of the scenario's `accepted` that a complete search did not find.
    pub no_longer_found: Vec<FindingId>,
    pub dependencies: Vec<Dependency>,
    /// What the command was seen to call, if the search began by mapping it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub map: Option<Map>,
    /// What the search could not test. With any of these, finding nothing is inconclusive.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub gaps: Vec<String>,
    pub covered: Vec<String>,
    /// What the search leaves out by design. Unlike `gaps`, these do not keep it from passing.
    pub not_covered: Vec<String>,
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

/// One harm, with a smallest set of faults that does it.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Finding {
    /// What the scenario's `accepted` list calls it.
    pub id: FindingId,
    pub class: Class,
    pub accepted: bool,
    /// What was seen, in one sentence. Names are in backticks.
    pub evidence: String,
    pub remedy: String,
    /// The command that reproduces it.
    pub command: String,
    /// The id of the stored run that the evidence is from.
    pub run_id: String,
    pub faults: Vec<String>,
    /// Where each of `faults` acts, in the same order.
    pub sites: Vec<FaultSite>,
    /// The path of the scenario that reproduces the finding.
    pub scenario: String,
    pub cause: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub symptom: Option<Symptom>,
    /// What the symptom means, such as `hangs, so this call has no timeout`. Only a search of a command has it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub diagnosis: Option<String>,
    /// Other smallest sets that do the same harm through the same proxies.
    pub alike: Vec<Vec<String>>,
    /// Whether an ordinary run showed the harm again.
    pub confirmed: bool,
    /// Whether the system stayed unhealthy after the faults had ended.
    pub outlived: bool,
    /// What failed probes and the services wrote in the trial that these faults broke.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub output: Vec<Excerpt>,
}

/// What one fault acts on.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", tag = "on", content = "name")]
pub enum FaultSite {
    /// The calls through this proxy.
    Calls(String),
    /// The containers or pods behind this proxy.
    Server(String),
    /// This service of the scenario.
    Service(String),
    /// Anything else, such as the machine's CPU.
    System,
}

/// What reached one of a scenario's proxies during a search.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Traffic {
    /// The upstream's `HOST:PORT`. A proxy with `into` has none.
    pub address: Option<String>,
    pub protocol: WireProtocol,
    /// As on a map. They are known only for a proxy that intercepts its connections.
    pub sources: Vec<Source>,
    /// `None` if nothing reached the proxy before the first trial.
    pub rate: Option<Rate>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Dependency {
    pub proxy: String,
    pub grade: Grade,
    /// For a fallback, each group of proxies or written faults under whose failure it is called.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub called_when: Vec<Vec<String>>,
    /// How long its caller waited for a slow answer before it gave up, if it did.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub client_timeout: Option<String>,
    /// Why it got no fault, if it got none.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub spared: Option<String>,
    /// `None` if nothing called it, and in a search that has a map, which tells the same.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub traffic: Option<Traffic>,
}

impl Dependency {
    pub fn new(proxy: &str, grade: Grade) -> Self {
        Self {
            proxy: proxy.to_owned(),
            grade,
            called_when: Vec::new(),
            client_timeout: None,
            spared: None,
            traffic: None,
        }
    }

    pub fn meaning(&self) -> String {
        let causes = self.called_when.iter().map(|group| {
            format!("{} {}", group.join(" and "), if group.len() == 1 { "fails" } else { "fail" })
        });
        let meaning = match (&self.spared, self.grade) {
            (Some(why), _) => format!("it got no fault: {why}"),
            (_, Grade::Hard) => "a fault on it alone does harm".to_owned(),
            (_, Grade::Soft) => "the service coped with its faults, taken alone".to_owned(),
            (_, Grade::Fallback) => {
                format!("called only when {}", causes.collect::<Vec<_>>().join(", or when "))
            }
            (_, Grade::Unused) => "no trial called it".to_owned(),
            (_, Grade::Unknown) => "the trials do not tell".to_owned(),
        };
        let timeout =
            self.client_timeout.as_ref().map(|timeout| format!("; its caller gives up after {timeout}"));
        meaning + &timeout.unwrap_or_default()
    }
}

impl Grade {
    pub fn name(self) -> &'static str {
        match self {
            Self::Hard => "hard",
            Self::Soft => "soft",
            Self::Fallback => "fallback",
            Self::Unused => "unused",
            Self::Unknown => "unknown",
        }
    }
}
