//! Names the faults that a violation coincides with.

use super::hypothesis;
use super::record::Record;
use crate::condition::Metric;
use crate::outline::Phase;
use crate::result::{FaultResult, RunResult};
use crate::words::quote;

/// When something went wrong, relative to the faults that had started.
pub(super) enum Suspects<'a> {
    /// No fault had started.
    Before,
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

    /// For harm that was seen this many seconds into the run. It may be the late effect of a fault that has ended.
    pub(super) fn at(result: &'a RunResult, seconds: f64) -> Self {
        let (over, active): (Vec<_>, Vec<_>) = started(result)
            .filter(|fault| fault.start_s <= Some(seconds))
            .partition(|fault| fault.end_s.is_some_and(|end| end < seconds));
        let has_landed = |faults: &[&FaultResult]| faults.iter().any(|fault| fault.effect.landed);
        match (active.is_empty(), over.is_empty()) {
            (true, true) => Self::Before,
            (false, _) if has_landed(&active) || !has_landed(&over) => Self::Under(active),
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
            Phase::Recover => Self::after_all(result),
            Phase::Inject => {
                let failing = hypothesis::failing_faults(&record.outline().hypotheses[index], record);
                if failing.is_empty() {
                    return Self::under_any(result);
                }
                Self::Under(failing.into_iter().map(|fault| &result.fault_log[fault]).collect())
            }
        }
    }

    /// The names of those that landed. A fault that did not land is never blamed.
    pub(super) fn names(&self) -> Vec<String> {
        let landed = self.faults().iter().filter(|fault| fault.effect.landed);
        landed.map(|fault| fault.name.clone()).collect()
    }

    fn faults(&self) -> &[&'a FaultResult] {
        match self {
            Self::Before => &[],
            Self::Under(faults) | Self::After(faults) => faults,
        }
    }

    /// The words that follow what went wrong, with a leading space, as in " under fault `slow`".
    pub(super) fn clause(&self) -> String {
        let preposition = match self {
            Self::Before => return " before any fault".to_owned(),
            Self::Under(_) => "under",
            Self::After(_) => "after",
        };
        let (names, caveat) = match self.names() {
            landed if !landed.is_empty() => (landed, ""),
            _ => (self.faults().iter().map(|fault| fault.name.clone()).collect(), ", which did not land"),
        };
        match names.iter().map(|name| quote(name)).collect::<Vec<_>>().as_slice() {
            [] => String::new(),
            [only] => format!(" {preposition} fault {only}{caveat}"),
            several => format!(" {preposition} the faults {}{caveat}", several.join(", ")),
        }
    }
}
