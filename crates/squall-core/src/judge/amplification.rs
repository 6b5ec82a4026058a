//! How many more calls a service makes for each request while a fault is on: its retries, as the proxy saw them.

use std::ops::Range;
use std::time::Duration;

use super::hypothesis::{in_doubt, no_data};
use super::load;
use super::record::{FaultRecord, Record};
use crate::condition::Metric;
use crate::event::WriteTally;
use crate::outline::{Hypothesis, Phase};
use crate::result::{DoubleWrite, Finding};

/// How far the number of different writes may be from that of the requests, as a share, and still be one for each.
const ONE_EACH: f64 = 0.15;

/// Judges a hypothesis on `amplification` or `double_writes` by the fault under which the value was highest.
pub(super) fn finding(hypothesis: &Hypothesis, record: &Record) -> Finding {
    let condition = &hypothesis.condition;
    let is_factor = condition.metric == Metric::Amplification;
    let values = record.faults.iter().filter_map(|fault| match is_factor {
        true => of(record, fault).or_else(|| of_fallback(record, fault)),
        false => (!fault.writes.is_empty())
            .then(|| double_writes(record, fault).iter().map(|write| write.times).sum::<u64>() as f64),
    });
    let blank = no_data(hypothesis);
    let found = match values.reduce(f64::max).zip(blank.threshold) {
        Some((value, limit)) => Finding {
            observed: condition.metric.format(value),
            passed: condition.operator.holds(value, limit),
            no_data: false,
            value: Some(value),
            ..blank
        },
        None if blank.passed => blank,
        None if is_factor => in_doubt(
            blank,
            "it needs a fault on requests or statements, and calls in the baseline to compare with"
                .to_owned(),
        ),
        None => in_doubt(blank, "no fault withheld the answer to a write".to_owned()),
    };
    // Calls that no proxy saw may hide a repeated write, and can move the factor either way.
    match super::interception::uncounted_calls(record) {
        Some(why) if found.passed || is_factor => in_doubt(found, why),
        _ => found,
    }
}

/// How many requests the probes and the load made before inject, and while the fault was on, if they made any.
fn requests(record: &Record, fault: &FaultRecord) -> Option<(f64, f64)> {
    let before = record.window(Phase::Steady)?.start..record.window(Phase::Inject)?.start;
    let (before, during) = (requests_in(record, &before), requests_in(record, &fault.window()?));
    (before >= 1.0 && during >= 1.0).then_some((before, during))
}

fn rounded(ratio: f64) -> f64 {
    (ratio * 100.0).round() / 100.0
}

/// The calls during the fault, and how many there would have been at the baseline's calls per request.
fn calls(record: &Record, fault: &FaultRecord) -> Option<(f64, f64)> {
    let (before, during) = fault.calls.filter(|(before, _)| *before > 0)?;
    let (requests_before, requests_during) = requests(record, fault)?;
    Some((during as f64, before as f64 / requests_before * requests_during))
}

/// The factor by which calls per request rose during the fault.
pub(super) fn of(record: &Record, fault: &FaultRecord) -> Option<f64> {
    calls(record, fault).map(|(made, expected)| rounded(made / expected))
}

/// A fallback has no calls in the baseline. Each request that the other faults sent its way is taken to need one.
fn of_fallback(record: &Record, fault: &FaultRecord) -> Option<f64> {
    let (_, made) = fault.calls.filter(|(before, during)| *before == 0 && *during > 0)?;
    let (_, all) = requests(record, fault)?;
    let diverted = record.faults.iter().filter_map(|other| {
        let touched = other.effect?.touched.filter(|touched| *touched > 0)? as f64;
        let ((made, expected), (_, requests)) = (calls(record, other)?, requests(record, other)?);
        Some(expected * (touched / made).min(1.0) / requests * all)
    });
    // Nothing tells which fault diverted them, and one that touched little may have nothing to do with this fallback.
    let most = diverted.reduce(f64::max).unwrap_or(all);
    Some(rounded(made as f64 / most.clamp(1.0, all)))
}

/// The extra calls for each one that the fault touched, if there were any. Unlike the factor, this does not shrink
/// with `percent`.
pub(super) fn retries_per_call(record: &Record, fault: &FaultRecord) -> Option<f64> {
    let touched = fault.effect?.touched.filter(|touched| *touched > 0)? as f64;
    let (made, expected) = calls(record, fault).filter(|(made, expected)| made - expected >= 1.0)?;
    // A retry may be touched too. Only a first attempt can be retried for the first time.
    Some(rounded((made - expected) / (touched * expected / made)))
}

/// The writes that seem to have been carried out again after the fault withheld their answers.
pub(super) fn double_writes(record: &Record, fault: &FaultRecord) -> Vec<DoubleWrite> {
    let suspects = fault.writes.iter().filter_map(|tally| {
        let times = match tally.repeated {
            1.. if is_explained_by_requests(tally, record, fault) => return None,
            0 => surplus(tally, record, fault)?,
            repeated => repeated,
        };
        Some(DoubleWrite { call: tally.call.clone(), times, new_key: tally.has_keys })
    });
    suspects.collect()
}

/// Whether the equal writes come from separate requests, which a short baseline, or none, could not show to be usual.
/// If most answers were withheld, a caller that retries makes more writes than its requests would.
fn is_explained_by_requests(tally: &WriteTally, record: &Record, fault: &FaultRecord) -> bool {
    requests(record, fault).is_some_and(|(before, during)| {
        let per_request = (tally.before as f64 / before).max(1.0);
        let expected = per_request * (during + under_way_at_start(record, fault));
        // The late retries of an earlier fault can swell the baseline, but not the number of different writes.
        let different = (tally.during - tally.repeated) as f64;
        let each_was_repeated =
            (different / during - 1.0).abs() <= ONE_EACH && tally.repeated as f64 >= during / 2.0;
        !each_was_repeated
            && tally.withheld * 2 > tally.during
            && (expected / 2.0..=expected).contains(&(tally.during as f64))
    })
}

/// A sample that was under way when the fault began may have written after that.
fn under_way_at_start(record: &Record, fault: &FaultRecord) -> f64 {
    let start = fault.window().map(|window| window.start).unwrap_or_default();
    record.samples.iter().filter(|each| each.started < start && start < each.finished()).count() as f64
}

/// If every request makes the same write, or a retry changes it, only the number of writes shows a repeat.
fn surplus(tally: &WriteTally, record: &Record, fault: &FaultRecord) -> Option<u64> {
    let (requests_before, begun) = requests(record, fault)?;
    let requests_during = begun + under_way_at_start(record, fault);
    let per_request = Some(tally.before as f64 / requests_before).filter(|share| *share > 0.0)?;
    let expected = per_request * requests_during;
    // Unless each request makes a fixed number of these writes, their number varies by chance. So does that
    // of a load, whose requests are counted only by the bucket.
    let is_fixed = record.outline().load.is_none()
        && per_request.round() >= 1.0
        && (per_request - per_request.round()).abs() < 0.02;
    let chance =
        if is_fixed { 0.0 } else { 3.0 * (expected * (1.0 + requests_during / requests_before)).sqrt() };
    let surplus = (tally.during as f64 - expected).round();
    (tally.withheld > 0 && surplus >= chance.max(1.0).max(tally.withheld as f64 / 4.0))
        .then_some((surplus as u64).min(tally.withheld))
}

fn requests_in(record: &Record, window: &Range<Duration>) -> f64 {
    let makes_requests = |probe: usize| !record.outline().probes[probe].is_passive;
    let samples =
        record.samples.iter().filter(|each| window.contains(&each.started) && makes_requests(each.probe));
    samples.count() as f64 + load::requests_in(record, window, |demand| demand.sent.requests)
}
