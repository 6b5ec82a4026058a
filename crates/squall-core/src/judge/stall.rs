//! Detects stalls of Squall's own process that may have decided the verdict.

use std::time::Duration;

use super::hypothesis::{self, in_doubt};
use super::record::Record;
use super::side_effect;
use super::span::{Span, covered, length};
use crate::outline::Phase;
use crate::result::{Finding, HypothesisResult};
use crate::words::quote;

/// The runner looks at the clock at least this often, and records any delay that is longer.
pub const STALL_PRECISION: Duration = Duration::from_millis(100);
/// The shortest stall that can put a run in doubt by itself. Shorter ones occur on any busy machine.
const LEAST: Duration = Duration::from_secs(1);

/// Describes the first fault that went unwatched for most of its time.
pub(super) fn unwatched_fault(record: &Record) -> Option<String> {
    record.outline().faults.iter().zip(&record.faults).find_map(|(fault, seen)| {
        let acted = seen.acted?;
        let confirmed = seen.confirmed?;
        // No longer than was planned: a stall also keeps a fault on.
        let planned_end = confirmed.saturating_add(fault.duration.unwrap_or(Duration::MAX));
        let on = confirmed..planned_end.min(seen.ended.unwrap_or(Duration::MAX));
        // A restart, say, may be over by the time that it is confirmed.
        let acting = fault.reversal.is_final().then_some(acted..confirmed);
        let lost = [on].into_iter().chain(acting).find_map(|window| lost_over(&window, &record.stalls))?;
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
    let untouched = std::cell::LazyCell::new(|| side_effect::without(record, &record.stalls));
    let (eased, _) = record.outline().hypotheses.iter().zip(judged).find(|(hypothesis, judged)| {
        let condition = &hypothesis.condition;
        let unstalled = |place: usize, seen: f64| match condition.metric.is_latency() {
            // A sample that was held up may be shorter than the stall, whose end a busy machine notices late. So this
            // takes the figure of the samples that were under way in no stall.
            true if seen < shortest.as_secs_f64() * 1e3 => {
                hypothesis::judge(hypothesis, &untouched).findings[place].baseline.unwrap_or(0.0)
            }
            true => (seen - at_most * 1e3).max(0.0),
            false => seen / (1.0 - at_most / length(&baseline).as_secs_f64()).max(f64::EPSILON),
        };
        let would_fail = |(place, finding): (usize, &Finding)| {
            let limit =
                finding.baseline.and_then(|seen| condition.limit.threshold(Some(unstalled(place, seen))));
            finding.value.zip(limit).is_some_and(|(value, limit)| !condition.operator.holds(value, limit))
        };
        judged.findings.iter().enumerate().filter(|(_, finding)| finding.passed).any(would_fail)
    })?;
    Some(describe(
        lost,
        &format!("in the baseline, and {} may hold only because of that", quote(&eased.name)),
    ))
}

/// Marks as inconclusive each failure that disappears once the samples delayed by stalls are left out. Returns a
/// description of the first.
pub(super) fn excuse_failures(record: &Record, judged: &mut [HypothesisResult]) -> Option<String> {
    if record.stalls.is_empty() || !judged.iter().any(|each| each.worst.has_failed()) {
        return None;
    }
    let lost = record.stalls.iter().map(length).fold(Duration::ZERO, Duration::saturating_add);
    let unstalled = hypothesis::judge_all(&without_stalls(record));
    let mut first = None;
    for ((judged, unstalled), planned) in judged.iter_mut().zip(unstalled).zip(&record.outline().hypotheses) {
        let findings = judged.findings.iter_mut().zip(unstalled.findings);
        for (finding, _) in findings.filter(|(seen, unstalled)| seen.has_failed() && !unstalled.has_failed())
        {
            let why = describe(lost, &format!("and {} may fail only because of that", quote(&judged.name)));
            first.get_or_insert_with(|| why.clone());
            *finding = in_doubt(finding.clone(), why);
        }
        judged.worst = hypothesis::worst(planned, &judged.findings);
    }
    first
}

/// The run without the samples that spent most of their time in a stall, and with the stalls taken off the others.
pub(super) fn without_stalls<'a>(record: &Record<'a>) -> Record<'a> {
    let mut unstalled = record.clone();
    unstalled.discounts_stalls = true;
    for ticks in &mut unstalled.ticks {
        ticks.retain_mut(|tick| {
            let lost = covered(&(tick.sample.started..tick.sample.finished()), &record.stalls);
            tick.latency = tick.latency.saturating_sub(lost);
            lost <= tick.latency
        });
    }
    // A bucket does not tell which of its requests were held up, so it is left out if its slowest may have been.
    unstalled.load.buckets.retain(|bucket| {
        let slowest = bucket.demand.all().latencies.slowest().unwrap_or_default();
        let lost = covered(&(bucket.from..bucket.to.saturating_add(slowest)), &record.stalls);
        slowest < STALL_PRECISION || lost <= slowest / 2
    });
    unstalled
}

/// Whether a stall that was long enough to fail samples by itself came just before an abort.
pub(super) fn may_have_caused_the_abort(record: &Record) -> bool {
    let Some((at, _)) = record.aborted else { return false };
    let widest = record.outline().abort.iter().map(|rule| rule.window).max().unwrap_or_default();
    let mut recent =
        record.stalls.iter().filter(|stall| stall.start < at && stall.end.saturating_add(widest) > at);
    recent.any(|stall| length(stall) >= LEAST)
}

/// Describes a stall that may be why the command failed, since its connections stood still too.
pub(super) fn beside_failed_command(record: &Record) -> Option<String> {
    record.command?.symptom?;
    let lost = record.stalls.iter().map(length).max().filter(|lost| *lost >= LEAST)?;
    Some(describe(lost, "and the command may have failed only because of that"))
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

/// The whole length of the stalls that touch `window`, if they cover most of it.
fn lost_over(window: &Span, stalls: &[Span]) -> Option<Duration> {
    let touching = stalls.iter().filter(|stall| stall.start < window.end && stall.end > window.start);
    let lost = touching.map(length).fold(Duration::ZERO, Duration::saturating_add);
    (lost >= LEAST && covered(window, stalls) > length(window) / 2).then_some(lost)
}
