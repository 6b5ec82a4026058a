//! What the report says of the probes, beside their charts.

use squall_core::outline::Mode;
use squall_core::result::ProbeSummary;
use squall_core::units::format_duration;
use squall_core::words::count;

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
