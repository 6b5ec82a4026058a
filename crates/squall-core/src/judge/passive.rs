//! Probes that read a metric. Their failures are about the system, but their speed is only the metric server's.

use crate::condition::{Condition, Metric};
use crate::outline::Outline;

/// Whether a condition looks at which samples of the probe at `index` failed.
pub(crate) fn reads_failures(condition: &Condition, index: usize) -> bool {
    !condition.load
        && !condition.metric.is_speed()
        && condition.metric.is_of_samples()
        && condition.metric != Metric::Value
        && condition.probe.is_none_or(|named| named == index)
}

/// The probes whose samples make up the figures of a whole run. Passive ones count only if there are no others.
pub(super) fn counted_together(outline: &Outline) -> Vec<usize> {
    let has_active = outline.probes.iter().any(|probe| probe.mode.repeats() && !probe.is_passive);
    (0..outline.probes.len()).filter(|probe| !(has_active && outline.probes[*probe].is_passive)).collect()
}
