//! Notices that Squall itself stood still while a fault was on, so that the samples say little about it.

use std::ops::Range;
use std::time::Duration;

use super::record::Record;
use crate::fault::Reversal;
use crate::words::quote;

/// Any busy machine loses less than this now and then.
const LEAST: Duration = Duration::from_secs(1);

/// Describes the first fault that went unwatched for most of its time.
pub(super) fn unwatched_fault(record: &Record) -> Option<String> {
    record.outline().faults.iter().zip(&record.faults).find_map(|(fault, seen)| {
        let (acted, confirmed) = (seen.acted?, seen.confirmed?);
        // No longer than was planned: a stall also keeps a fault on.
        let on = fault.duration.map(|duration| {
            confirmed..confirmed.saturating_add(duration).min(seen.ended.unwrap_or(Duration::MAX))
        });
        // A restart, say, may be over by the time that it is confirmed.
        let acting = (fault.reversal == Reversal::Irreversible).then_some(acted..confirmed);
        let lost = on.into_iter().chain(acting).find_map(|window| lost_over(&window, &record.stalls))?;
        Some(format!(
            "Squall itself stood still for {:.1}s and missed most of fault {}; \
             give it more CPU, or lower the rate of the probes and the load",
            lost.as_secs_f64(),
            quote(&fault.name)
        ))
    })
}

/// The whole length of the stalls that touch `window`, if they cover most of it.
fn lost_over(window: &Range<Duration>, stalls: &[Range<Duration>]) -> Option<Duration> {
    let (mut covered, mut lost) = (Duration::ZERO, Duration::ZERO);
    for stall in stalls.iter().filter(|stall| stall.start < window.end && stall.end > window.start) {
        let overlap = stall.end.min(window.end).saturating_sub(stall.start.max(window.start));
        covered = covered.saturating_add(overlap);
        lost = lost.saturating_add(stall.end.saturating_sub(stall.start));
    }
    (lost >= LEAST && covered > window.end.saturating_sub(window.start) / 2).then_some(lost)
}
