//! Notices that Squall itself stood still while a fault was on, so that the samples say little about it.

use std::time::Duration;

use super::record::Record;
use crate::units::format_duration;
use crate::words::quote;

/// Any busy machine loses less than this now and then.
const LEAST: Duration = Duration::from_secs(1);

/// Describes the first fault that went unwatched for most of its planned time.
pub(super) fn unwatched_fault(record: &Record) -> Option<String> {
    record.outline().faults.iter().zip(&record.faults).find_map(|(fault, seen)| {
        // Not until it ended: a stall also keeps a fault on for longer than was planned.
        let (from, duration) = (seen.confirmed?, fault.duration?);
        let until = from.saturating_add(duration);
        let overlaps =
            record.stalls.iter().map(|stall| stall.end.min(until).saturating_sub(stall.start.max(from)));
        let lost = overlaps.fold(Duration::ZERO, Duration::saturating_add);
        (lost >= LEAST && lost > duration / 2).then(|| {
            format!(
                "Squall itself stood still for {:.1}s of the {} of fault {}, and took no samples then; \
                 give it more CPU, or lower the rate of the probes and the load",
                lost.as_secs_f64(),
                format_duration(duration),
                quote(&fault.name)
            )
        })
    })
}
