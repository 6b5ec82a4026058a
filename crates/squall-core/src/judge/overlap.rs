//! Finds faults that were meant to act together and did not, because one of them was slow to take effect.

use std::time::Duration;

use super::record::Record;
use super::span::{Span, intersection, length};
use super::window::planned;
use crate::fault::{Impact, Reversal};
use crate::words::quote;

/// How far apart two faults may start on a busy machine, although neither is slow.
const USUAL_SKEW: Duration = Duration::from_millis(250);

/// How far apart two faults may be whose planned overlap is itself too brief to survive the usual skew.
const BRIEF_SLACK: Duration = Duration::from_secs(2);

/// Explains why the run cannot hold, if it has missed such an overlap.
pub(super) fn doubt(record: &Record) -> Option<String> {
    missed_removal(record).or_else(|| missed_overlap(record))
}

/// Explains why the run cannot hold if a fault that was meant to act during a gradual kill ended before that was complete.
fn missed_removal(record: &Record) -> Option<String> {
    let all = || record.outline().faults.iter().zip(&record.faults);
    let mut removals = all().filter(|(plan, _)| plan.impact == Impact::Kills);
    removals.find_map(|(removal, seen)| {
        let stopped = seen.underway.and(seen.confirmed)?;
        let (other, _) = all().find(|(plan, seen)| {
            !intersection(&planned(plan), &planned(removal)).is_empty()
                && plan.reversal != Reversal::Irreversible
                && seen.ended.is_some_and(|ended| ended < stopped)
        })?;
        Some(format!(
            "The run cannot hold, because fault {} ended before {} had done its work; \
             make it last longer, or shorten the grace period of the pods",
            quote(&other.name),
            quote(&removal.name)
        ))
    })
}

/// Explains why the run cannot hold if two faults started so far apart that they could share less than half of the time
/// that they were planned to share.
fn missed_overlap(record: &Record) -> Option<String> {
    let faults = &record.outline().faults;
    let mut pairs = (0..faults.len()).flat_map(|later| (0..later).map(move |earlier| [earlier, later]));
    let pair = pairs.find(|pair| started_too_far_apart(record, *pair))?;
    let [one, other] = pair.map(|fault| quote(&faults[fault].name));
    Some(format!(
        "The run cannot hold, because faults {one} and {other} were on together for too little of the planned time; \
         one was slow to start, so make them last longer"
    ))
}

fn started_too_far_apart(record: &Record, pair: [usize; 2]) -> bool {
    let [one, other] = pair.map(|fault| planned(&record.outline().faults[fault]));
    let meant = length(&intersection(&one, &other));
    let [Some((first_confirmed, first)), Some((second_confirmed, second))] =
        pair.map(|fault| until_due(record, fault))
    else {
        return false;
    };
    let least = (meant / 2).saturating_sub(USUAL_SKEW);
    let is_short = length(&intersection(&first, &second)) < least;
    // A fault that acts once is counted from when it was begun, but may have acted only just before it was confirmed.
    let slack = if least.is_zero() { BRIEF_SLACK } else { Duration::ZERO };
    let is_late = first_confirmed >= second.end.saturating_add(slack)
        || second_confirmed >= first.end.saturating_add(slack);
    !meant.is_zero() && (is_short || is_late)
}

/// When a fault was confirmed, and its time up to when it was due to end. A command or a quick trial may cut it short.
fn until_due(record: &Record, fault: usize) -> Option<(Duration, Span)> {
    let confirmed = record.faults[fault].confirmed?;
    let duration = record.outline().faults[fault].duration;
    let due = duration.map_or(Duration::MAX, |duration| confirmed.saturating_add(duration));
    Some((confirmed, record.time_under(fault)?.start..due))
}
