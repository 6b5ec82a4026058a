//! Notices that Squall itself stood still where that may have decided the verdict.

use std::ops::Range;
use std::time::Duration;

use super::record::Record;
use crate::fault::Reversal;
use crate::outline::Phase;
use crate::result::{Finding, HypothesisResult};
use crate::words::quote;

/// The runner looks at the clock at least this often, and records any delay that is longer.
pub const STALL_PRECISION: Duration = Duration::from_millis(100);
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
        Some(describe(lost, &format!("and missed most of fault {}", quote(&fault.name))))
    })
}

/// Describes the first relative limit that may hold only because a stall made the baseline look worse.
pub(super) fn eased_limit(record: &Record, judged: &[HypothesisResult]) -> Option<String> {
    let baseline = record.window(Phase::Steady)?;
    // Its last samples are waited for after its end.
    let drained = record.window(Phase::Inject)?.start;
    let lengths = record.stalls.iter().filter(|stall| stall.start < drained).map(length);
    let shortest = lengths.clone().min()?;
    let lost = lengths.clone().fold(Duration::ZERO, Duration::saturating_add);
    let at_most = lost.as_secs_f64() + STALL_PRECISION.as_secs_f64() * lengths.count() as f64;
    let (eased, _) = record.outline().hypotheses.iter().zip(judged).find(|(hypothesis, judged)| {
        let condition = &hypothesis.condition;
        let unstalled = |seen: f64| match condition.metric.is_latency() {
            // A sample that was held up took at least as long as the stall.
            true if seen < shortest.as_secs_f64() * 1e3 => seen,
            true => (seen - at_most * 1e3).max(0.0),
            false => seen / (1.0 - at_most / length(&baseline).as_secs_f64()).max(f64::EPSILON),
        };
        let would_fail = |finding: &Finding| {
            let limit = finding.baseline.and_then(|seen| condition.limit.threshold(Some(unstalled(seen))));
            finding.value.zip(limit).is_some_and(|(value, limit)| !condition.operator.holds(value, limit))
        };
        judged.findings.iter().filter(|finding| finding.passed).any(would_fail)
    })?;
    Some(describe(
        lost,
        &format!("in the baseline, and {} may hold only because of that", quote(&eased.name)),
    ))
}

/// Describes a stall that was long enough to fail samples by itself.
pub(super) fn longest(record: &Record) -> Option<String> {
    let lost = record.stalls.iter().map(length).max().filter(|lost| *lost >= LEAST)?;
    Some(describe(lost, "and may have held up samples"))
}

fn describe(lost: Duration, harm: &str) -> String {
    format!(
        "Squall itself stood still for {:.1}s {harm}; give it more CPU, or lower the rate of the probes and the load",
        lost.as_secs_f64()
    )
}

fn length(span: &Range<Duration>) -> Duration {
    span.end.saturating_sub(span.start)
}

/// The whole length of the stalls that touch `window`, if they cover most of it.
fn lost_over(window: &Range<Duration>, stalls: &[Range<Duration>]) -> Option<Duration> {
    let (mut covered, mut lost) = (Duration::ZERO, Duration::ZERO);
    for stall in stalls.iter().filter(|stall| stall.start < window.end && stall.end > window.start) {
        let overlap = stall.end.min(window.end).saturating_sub(stall.start.max(window.start));
        covered = covered.saturating_add(overlap);
        lost = lost.saturating_add(length(stall));
    }
    (lost >= LEAST && covered > length(window) / 2).then_some(lost)
}
