//! What the report says of the probes, beside their charts.

use squall_core::outline::Mode;
use squall_core::result::{Figures, ProbeSummary};
use squall_core::units::format_duration;
use squall_core::words::count;

/// When a probe samples, in words.
pub(super) fn schedule(probe: &ProbeSummary) -> String {
    let interval = format_duration(probe.interval);
    let timeout = format_duration(probe.timeout);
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

/// What the table of a probe's figures does not show.
pub(super) fn notes(probe: &ProbeSummary) -> Vec<String> {
    let sum = |figure: fn(&Figures) -> u64| {
        Some(probe.phases.iter().map(|phase| figure(&phase.figures)).sum::<u64>()).filter(|sum| *sum > 0)
    };
    // A hypothesis takes a timeout as endless, so its percentile can differ from the table's.
    let timeouts = sum(|figures| figures.timed_out).map(|timeouts| {
        format!("{} timed out. In this table a timeout counts as the time waited.", count(timeouts, "sample"))
    });
    let skipped = sum(|figures| figures.skipped).map(|skipped| {
        format!(
            "The errors and percentiles also weigh {}, each as the sample that was in its way.",
            count(skipped, "skipped tick")
        )
    });
    timeouts.into_iter().chain(skipped).collect()
}
