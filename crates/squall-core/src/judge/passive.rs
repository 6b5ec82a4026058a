//! Probes that read a metric. Their failures are about the system, but their speed is only the metric server's.

use super::record::Record;
use super::samples::Samples;
use crate::condition::{Condition, Metric};
use crate::outline::{Phase, ProbeOutline};
use crate::words::{count, quote};

fn is_speed(metric: Metric) -> bool {
    metric.is_latency() || metric == Metric::Rps
}

/// Whether a condition is about the probe at `index`.
pub(crate) fn is_about(condition: &Condition, index: usize, probe: &ProbeOutline) -> bool {
    match condition.probe {
        Some(named) => named == index,
        None => !(condition.load || (probe.is_passive && is_speed(condition.metric))),
    }
}

/// Whether a condition looks at which samples of the probe at `index` failed.
pub(crate) fn reads_failures(condition: &Condition, index: usize) -> bool {
    !condition.load && !is_speed(condition.metric) && condition.probe.is_none_or(|named| named == index)
}

/// One probe's samples, or those of all, in which passive probes count only if there are no others.
pub(super) fn samples_of<'a>(record: &Record<'a>, phase: Phase, probe: Option<usize>) -> Samples<'a> {
    let (mut all, probes) = (record.samples_in(phase, probe), &record.outline().probes);
    if probe.is_none() && probes.iter().any(|probe| probe.mode.repeats() && !probe.is_passive) {
        all.samples.retain(|sample| !probes[sample.probe].is_passive);
    }
    all
}

/// Tells of failures that no hypothesis looks at. A metric lags, so they may come only after the fault.
pub(super) fn unjudged_failures(record: &Record, index: usize) -> Vec<String> {
    let (hypotheses, probe) = (&record.outline().hypotheses, &record.outline().probes[index]);
    let is_judged = |phase: Phase| {
        (hypotheses.iter().filter(|each| reads_failures(&each.condition, index)))
            .any(|each| each.phase == phase || each.condition.metric == Metric::Recovery)
    };
    let warning = |phase: Phase| {
        let samples = record.samples_in(phase, Some(index)).samples;
        let errors: Vec<&str> = samples.iter().filter_map(|sample| sample.error.as_deref()).collect();
        let last = errors.last()?;
        let (name, failed) = (quote(&probe.name), count(errors.len() as u64, "sample"));
        Some(format!(
            "probe {name} failed {failed} in {}, where no hypothesis judges it: {last}",
            phase.label()
        ))
    };
    let phases = [Phase::Inject, Phase::Recover].into_iter();
    phases.filter(|phase| probe.is_passive && !is_judged(*phase)).filter_map(warning).collect()
}
