//! Names the faults that a violation coincides with.

use std::time::Duration;

use super::hypothesis;
use super::record::Record;
use super::window::planned;
use crate::condition::Metric;
use crate::outline::Phase;
use crate::result::{FaultResult, Finding, RunResult};
use crate::words::quote;

/// The words that follow the names of faults if none of them landed.
const NOT_LANDED: &str = ", which did not land";

/// The words for a figure that broke a limit which the baseline broke too.
const ALREADY: &str = ", and was past the limit before any fault too";

/// When something went wrong, relative to the faults that had started.
pub(super) enum Suspects<'a> {
    /// No fault had started.
    Before,
    /// The inject phase as a whole broke a limit, and no fault's own time did.
    Between,
    /// The limit was broken in the baseline too.
    Already,
    Under(Vec<&'a FaultResult>),
    After(Vec<&'a FaultResult>),
}

fn started(result: &RunResult) -> impl Iterator<Item = &FaultResult> {
    result.fault_log.iter().filter(|fault| fault.start_s.is_some())
}

impl<'a> Suspects<'a> {
    /// For harm that has no time of its own, such as a lost write.
    pub(super) fn under_any(result: &'a RunResult) -> Self {
        Self::Under(started(result).collect())
    }

    pub(super) fn after_all(result: &'a RunResult) -> Self {
        Self::After(started(result).collect())
    }

    /// For harm that was seen in this stretch, in seconds into the run. It may be the late effect of an earlier fault.
    pub(super) fn within(result: &'a RunResult, from: f64, to: f64) -> Self {
        let begun = started(result).filter(|fault| fault.start_s <= Some(to));
        let (over, active): (Vec<_>, Vec<_>) =
            begun.partition(|fault| fault.end_s.is_some_and(|end| end < from));
        let has_landed = |faults: &[&FaultResult]| faults.iter().any(|fault| fault.effect.landed);
        match (active.is_empty(), over.is_empty()) {
            (true, true) => Self::Before,
            (false, _) if has_landed(&active) || !has_landed(&over) => {
                // The harm of what has no undo, such as a kill, does not end when its fault does.
                Self::Under(
                    active
                        .into_iter()
                        .chain(over.into_iter().filter(|fault| fault.reversal.is_final()))
                        .collect(),
                )
            }
            _ => Self::After(over),
        }
    }

    /// For the hypothesis with this index, which failed.
    pub(super) fn of_hypothesis(result: &'a RunResult, record: &Record, index: usize) -> Self {
        let judged = &result.hypotheses[index];
        match judged.phase {
            // That is a mistake in the scenario.
            _ if judged.worst.no_data => Self::Under(Vec::new()),
            _ if judged.metric == Metric::Recovery => Self::after_all(result),
            _ if !judged.metric.is_of_samples() => Self::under_any(result),
            Phase::Steady => Self::Before,
            _ if !judged.findings.iter().any(Finding::has_newly_failed) => Self::Already,
            Phase::Recover => Self::after_all(result),
            Phase::Inject => Self::of_inject(result, record, index),
        }
    }

    /// The faults in whose own time a hypothesis fails, and any earlier one whose harm has no end, such as a kill.
    fn of_inject(result: &'a RunResult, record: &Record, index: usize) -> Self {
        let outline = record.outline();
        let failing = hypothesis::failing_faults(&outline.hypotheses[index], record);
        let fills_phase =
            |fault| planned(fault).start.is_zero() && planned(fault) == planned(&outline.faults[0]);
        if failing.is_empty() && outline.faults.iter().all(fills_phase) {
            return Self::under_any(result);
        }
        let ends = failing.iter().map(|fault| planned(&outline.faults[*fault]).end);
        let last_end = ends.max().unwrap_or(Duration::MAX);
        let faults =
            result.fault_log.iter().zip(&outline.faults).enumerate().filter(|(place, (seen, plan))| {
                failing.contains(place)
                    || seen.reversal.is_final() && seen.effect.landed && plan.start < last_end
            });
        let faults: Vec<_> = faults.map(|(_, (seen, _))| seen).collect();
        if faults.is_empty() { Self::Between } else { Self::Under(faults) }
    }

    /// The names of those that landed. A fault that did not land is never blamed.
    pub(super) fn names(&self) -> Vec<String> {
        let landed = self.faults().iter().filter(|fault| fault.effect.landed);
        landed.map(|fault| fault.name.clone()).collect()
    }

    fn faults(&self) -> &[&'a FaultResult] {
        match self {
            Self::Before | Self::Between | Self::Already => &[],
            Self::Under(faults) | Self::After(faults) => faults,
        }
    }

    /// Like [`Self::clause`], for a finding, which may be from one window. A window's words quote the names of its faults.
    pub(super) fn clause_of(&self, finding: &Finding) -> String {
        if finding.failed_in_baseline && !matches!(self, Self::Before) {
            return ALREADY.to_owned();
        }
        let Some(window) = &finding.window else { return self.clause() };
        let names = self.names().into_iter().map(|name| quote(&name));
        let (inside, others): (Vec<_>, Vec<_>) = names.partition(|name| window.contains(name.as_str()));
        let caveat = if inside.is_empty() { NOT_LANDED } else { "" };
        let others = if others.is_empty() {
            String::new()
        } else {
            format!(" (also suspected: {})", others.join(", "))
        };
        format!(" under {window}{caveat}{others}")
    }

    /// The words that follow what went wrong, with a leading space, as in " under fault `slow`".
    pub(super) fn clause(&self) -> String {
        let preposition = match self {
            Self::Before => return " before any fault".to_owned(),
            Self::Between => {
                return " in the inject phase as a whole, but not under any one fault".to_owned();
            }
            Self::Already => return ALREADY.to_owned(),
            Self::Under(_) => "under",
            Self::After(_) => "after",
        };
        let (names, caveat) = match self.names() {
            landed if !landed.is_empty() => (landed, ""),
            _ => (self.faults().iter().map(|fault| fault.name.clone()).collect(), NOT_LANDED),
        };
        match names.iter().map(|name| quote(name)).collect::<Vec<_>>().as_slice() {
            [] => String::new(),
            [only] => format!(" {preposition} fault {only}{caveat}"),
            several => format!(" {preposition} the faults {}{caveat}", several.join(", ")),
        }
    }
}
