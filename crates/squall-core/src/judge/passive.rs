//! Probes that read a metric. Their failures are about the system, but their speed is only the metric server's.

use crate::condition::{Condition, Metric};
use crate::outline::{Outline, ProbeOutline};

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

/// The probes whose samples make up the figures of a whole run. Passive ones count only if there are no others.
pub(super) fn counted_together(outline: &Outline) -> Vec<usize> {
    let has_active = outline.probes.iter().any(|probe| probe.mode.repeats() && !probe.is_passive);
    (0..outline.probes.len()).filter(|probe| !(has_active && outline.probes[*probe].is_passive)).collect()
}
