//! How many more calls a service makes for each request while a fault is on: its retries, as the proxy saw them.

use std::ops::Range;
use std::time::Duration;

use super::load;
use super::record::{FaultRecord, Record};
use crate::outline::Phase;

/// The factor by which calls per request rose during the fault. `None` unless there were requests both in the baseline
/// and during the fault, and calls in the baseline.
pub(super) fn of(record: &Record, fault: &FaultRecord) -> Option<f64> {
    let (calls_before, calls_during) = fault.calls?;
    let before = record.window(Phase::Steady)?.start..record.window(Phase::Inject)?.start;
    let before = requests_in(record, &before);
    let during = requests_in(record, &fault.window()?);
    (calls_before > 0 && before >= 1.0 && during >= 1.0)
        .then(|| (calls_during as f64 / during) / (calls_before as f64 / before))
        .map(|ratio| (ratio * 100.0).round() / 100.0)
}

fn requests_in(record: &Record, window: &Range<Duration>) -> f64 {
    let makes_requests = |probe: usize| !record.outline().probes[probe].is_passive;
    let samples =
        record.samples.iter().filter(|each| window.contains(&each.started) && makes_requests(each.probe));
    samples.count() as f64 + load::requests_in(record, window, |demand| demand.sent.requests)
}
