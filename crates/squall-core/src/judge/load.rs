//! The load's part of a result.

use std::collections::BTreeMap;
use std::ops::Range;
use std::time::Duration;

use super::confidence::Block;
use super::population::Population;
use super::record::Record;
use crate::condition::Metric;
use crate::load::{Bucket, NAME, Tally};
use crate::outline::Phase;
use crate::result::{LoadPoint, LoadResult};
use crate::scenario::Tool;
use crate::words::{count, number, quote};

/// A smaller share of late requests is the machine's noise.
const TOLERATED_LATE: f64 = 0.01;

/// A shorter one at the end of a load is a pause like any other.
const LEAST_SILENCE: Duration = Duration::from_secs(2);

/// The load's requests in one phase.
pub(super) struct Requests<'a> {
    buckets: Vec<&'a Bucket>,
    all: Tally,
    /// The part of the phase in which the load ran.
    span: Duration,
}

impl<'a> Requests<'a> {
    pub(super) fn of(record: &'a Record, phase: Phase) -> Self {
        let buckets: Vec<_> = record.load.buckets.iter().filter(|each| each.phase == Some(phase)).collect();
        let span =
            record.window(phase).map(|window| overlap(&window, &record.load.window())).unwrap_or_default();
        Self { all: Tally::sum(buckets.iter().map(|bucket| &bucket.tally)), buckets, span }
    }

    fn blocks(&self, count: impl Fn(&Tally) -> Block) -> Vec<Block> {
        self.buckets.iter().map(|bucket| count(&bucket.tally)).collect()
    }
}

impl Population for Requests<'_> {
    fn count(&self) -> u64 {
        self.all.requests
    }

    fn value(&self, metric: Metric) -> Option<f64> {
        self.all.value(metric, self.span)
    }

    fn latency_at(&self, rank: u64) -> f64 {
        self.all.latency_at(rank).unwrap_or(f64::INFINITY)
    }

    fn failures(&self) -> Vec<Block> {
        self.blocks(|tally| Block { samples: tally.requests, marked: tally.failed })
    }

    fn slower_than(&self, milliseconds: f64) -> Vec<Block> {
        self.blocks(|tally| Block {
            samples: tally.latencies.count(),
            marked: tally.latencies.count_above(milliseconds).max(tally.timed_out),
        })
    }

    fn pace(&self) -> (f64, bool) {
        (if self.span.is_zero() { 0.0 } else { self.count() as f64 / self.span.as_secs_f64() }, true)
    }
}

fn overlap(one: &Range<Duration>, other: &Range<Duration>) -> Duration {
    one.end.min(other.end).saturating_sub(one.start.max(other.start))
}

/// One bucket for each stretch, in order of time.
pub(super) fn merged(parts: &[&Bucket]) -> Vec<Bucket> {
    let mut merged = BTreeMap::<_, Bucket>::new();
    for part in parts {
        let add = |bucket: &mut Bucket| {
            bucket.tally.add(&part.tally);
            bucket.to = bucket.to.max(part.to);
        };
        merged.entry((part.from, part.phase)).and_modify(add).or_insert_with(|| (*part).clone());
    }
    merged.into_values().collect()
}

/// How many requests were due in a window. A bucket at its edge counts in proportion.
pub(super) fn requests_in(record: &Record, window: &Range<Duration>) -> f64 {
    let inside = record.load.buckets.iter().filter(|bucket| bucket.to > bucket.from).map(|bucket| {
        let share = overlap(window, &(bucket.from..bucket.to)).div_duration_f64(bucket.to - bucket.from);
        bucket.tally.requests as f64 * share
    });
    inside.sum()
}

pub(super) fn result(record: &Record) -> Option<LoadResult> {
    let (outline, seen) = (record.outline().load.as_ref()?, &record.load);
    let all = Tally::sum(seen.buckets.iter().map(|bucket| &bucket.tally));
    let phases = Phase::ALL.into_iter().filter(|phase| *phase >= outline.start).filter_map(|phase| {
        let requests = Requests::of(record, phase);
        record.phase_result(phase, requests.all.figures(requests.span))
    });
    let points = seen.buckets.iter().map(|Bucket { phase, from, to, tally }| LoadPoint {
        offset_s: from.as_secs_f64(),
        end_s: to.as_secs_f64(),
        phase: *phase,
        slowest: tally.latencies.slowest().unwrap_or_default(),
        figures: tally.figures(to.saturating_sub(*from)),
    });
    let end = seen.ended.map(|(_, end)| end.clone()).unwrap_or_default();
    Some(LoadResult {
        tool: outline.tool.clone(),
        summary: outline.summary.clone(),
        version: end.version,
        rate: outline.rate,
        start_s: seen.started.map(|at| at.as_secs_f64()),
        end_s: seen.ended.map(|(at, _)| at.as_secs_f64()),
        error: end.error.or_else(|| shortfall(record, &all)),
        requests: all.requests,
        failed: all.failed,
        late: all.late,
        has_latencies: all.latencies.count() > 0,
        failures: end.failures,
        phases: phases.collect(),
        series: points.collect(),
    })
}

/// Why a load that did not fail still shows nothing about the faults.
fn shortfall(record: &Record, all: &Tally) -> Option<String> {
    let (outline, seen) = (record.outline(), &record.load);
    let is_builtin = outline.load.as_ref()?.tool == Tool::Builtin.name();
    if seen.started.is_none() {
        return Some("it never started".to_owned());
    }
    // A program that tells nothing may still have sent its traffic.
    if all.requests == 0 && !is_builtin {
        return None;
    }
    let mut windows =
        outline.faults.iter().zip(&record.faults).filter_map(|(fault, seen)| Some((fault, seen.window()?)));
    if let Some((fault, _)) = windows.find(|(_, window)| requests_in(record, window) == 0.0) {
        return Some(format!("it sent no request while fault {} was on", quote(&fault.name)));
    }
    // A program that tells of single requests tells only of those that have ended.
    let slowest = all.latencies.slowest().filter(|_| !is_builtin)?;
    let pauses = seen.buckets.windows(2).map(|pair| pair[1].from.saturating_sub(pair[0].to));
    let silence = seen.window().end.min(record.last).saturating_sub(seen.buckets.last()?.to);
    (silence > (2 * pauses.fold(slowest, Duration::max)).max(LEAST_SILENCE)).then(|| {
        format!(
            "it told of no request in its last {}s; those that hang need a timeout to be counted",
            silence.as_secs()
        )
    })
}

pub(super) fn warnings(record: &Record, load: &LoadResult) -> Vec<String> {
    let mut warnings = Vec::new();
    if let Some(rate) = load.rate.filter(|_| load.late as f64 > load.requests as f64 * TOLERATED_LATE) {
        warnings.push(format!(
            "the load could not keep its rate of {} a second: {} of {} went out late or not at all, \
             and the wait counts as latency; raise its `maxInFlight`, or lower its `rate`",
            number(rate),
            load.late,
            count(load.requests, "request"),
        ));
    }
    if load.requests == 0 && load.error.is_none() {
        warnings.push("the load tool told of no request, so nothing shows that it sent any".to_owned());
    }
    let inject_end = record.window(Phase::Inject).map(|inject| inject.end);
    if let Some(early) = inject_end.and_then(|end| end.checked_sub(record.load.window().end)) {
        warnings.push(format!("the load ended {}s before the inject phase did", number(early.as_secs_f64())));
    }
    let mut on_load = record.outline().hypotheses.iter().filter(|each| each.condition.load);
    if load.failed > 0 && on_load.all(|each| each.condition.metric.is_latency()) {
        warnings.push(format!(
            "{} of the load's {} failed, and no hypothesis judges that; add one, such as `{NAME}.error_rate < 1%`",
            load.failed,
            count(load.requests, "request"),
        ));
    }
    warnings
}
