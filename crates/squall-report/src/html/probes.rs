//! What the report says of the probes, beside their charts.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use squall_core::outline::Mode;
use squall_core::result::{ProbeSummary, RunResult};
use squall_core::units::format_duration;
use squall_core::words::count;

use crate::wording::shorten;

const MOST_REASONS: usize = 10;
const REASON_WIDTH: usize = 300;

pub(super) struct FailureReasons<'a> {
    /// The most frequent first.
    pub(super) listed: Vec<FailureReason<'a>>,
    /// Samples that failed for a reason that is not listed.
    pub(super) others: u64,
}

pub(super) struct FailureReason<'a> {
    pub(super) probe: &'a str,
    pub(super) text: String,
    pub(super) samples: u64,
    pub(super) first_s: f64,
}

impl<'a> FailureReasons<'a> {
    pub(super) fn of(result: &'a RunResult) -> Self {
        let mut seen = BTreeMap::<(&str, &str), (u64, f64)>::new();
        for sample in &result.probes {
            if let Some(error) = &sample.error {
                seen.entry((&sample.name, error)).or_insert((0, sample.offset_s)).0 += 1;
            }
        }
        let mut all: Vec<_> = seen.into_iter().collect();
        all.sort_by_key(|(_, (samples, _))| Reverse(*samples));
        let listed = all.iter().take(MOST_REASONS).map(|&((probe, text), (samples, first_s))| {
            FailureReason { probe, text: shorten(text, REASON_WIDTH), samples, first_s }
        });
        Self {
            listed: listed.collect(),
            others: all.iter().skip(MOST_REASONS).map(|(_, (samples, _))| samples).sum(),
        }
    }
}

/// When a probe samples, in words.
pub(super) fn schedule(probe: &ProbeSummary) -> String {
    let (interval, timeout) = (format_duration(probe.interval), format_duration(probe.timeout));
    match probe.mode {
        Mode::Continuous => format!("every {interval}, timeout {timeout}"),
        Mode::OnChaos => format!("every {interval} during inject, timeout {timeout}"),
        Mode::Start => "before the baseline".to_owned(),
        Mode::End => "after recovery".to_owned(),
    }
}

/// How a probe fared that has no figures by phase.
pub(super) fn outcome(probe: &ProbeSummary) -> String {
    match (probe.samples, probe.failed) {
        (0, _) => "It never ran.".to_owned(),
        (1, 0) => "It passed.".to_owned(),
        (1, _) => "It failed.".to_owned(),
        (samples, failed) => format!("It failed {failed} of {samples} tries."),
    }
}

/// A hypothesis may take a timeout as endless, so its percentile can differ from the table's.
pub(super) fn timeout_note(probe: &ProbeSummary) -> Option<String> {
    let timeouts: u64 = probe.phases.iter().map(|phase| phase.figures.timed_out).sum();
    (timeouts > 0).then(|| {
        format!("{} timed out. In this table a timeout counts as the time waited.", count(timeouts, "sample"))
    })
}
