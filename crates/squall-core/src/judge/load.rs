//! The load's part of a result.

use std::collections::BTreeMap;
use std::time::Duration;

use super::confidence::Block;
use super::population::Population;
use super::record::Record;
use super::recovery::STREAK;
use super::span::{Span, intersection, length, overlap};
use crate::condition::Metric;
use crate::load::{Bucket, Demand, Tally, Tool};
use crate::outline::Phase;
use crate::result::{LoadPoint, LoadResult};
use crate::words::{count, number, quote};

/// The share of late or unsent requests that is tolerated as scheduling noise, without a warning.
const TOLERATED_LATE: f64 = 0.01;

/// The shortest gap at the end of a load that suggests hanging requests. A shorter gap is an ordinary pause.
const LEAST_SILENCE: Duration = Duration::from_secs(2);

/// How early an external tool's series may always end, however short its steps, since the tool needs time to start and
/// stop.
const SHORTEST_STEP: Duration = Duration::from_secs(1);

/// The load's requests in one phase, or in a part of it.
pub(super) struct Requests<'a> {
    buckets: Vec<&'a Bucket>,
    demand: Demand,
    /// How long the load ran within that period.
    span: Duration,
}

impl<'a> Requests<'a> {
    pub(super) fn of(record: &'a Record, phase: Phase) -> Self {
        let buckets = record.load.buckets.iter().filter(|each| each.phase == Some(phase));
        Self::new(record, buckets.collect(), &record.window(phase).unwrap_or_default())
    }

    /// The requests in a part of the inject phase. A bucket counts in full if its midpoint is inside `span`, and
    /// otherwise not at all. Most buckets are already split where a fault begins and ends.
    pub(super) fn during(record: &'a Record, span: &Span) -> Self {
        let is_inside = |bucket: &&Bucket| {
            let middle = bucket.from.saturating_add(bucket.to.saturating_sub(bucket.from) / 2);
            bucket.phase == Some(Phase::Inject) && span.contains(&middle)
        };
        let (buckets, outside): (Vec<&Bucket>, Vec<&Bucket>) =
            record.load.buckets.iter().partition(is_inside);
        let across = |edge: Duration| outside.iter().find(|bucket| bucket.from < edge && edge < bucket.to);
        let start = across(span.start).map_or(span.start, |bucket| bucket.to);
        let trimmed = start..across(span.end).map_or(span.end, |bucket| bucket.from).max(start);
        let reach = |span: Span, bucket: &&Bucket| span.start.min(bucket.from)..span.end.max(bucket.to);
        let span = buckets.iter().fold(trimmed, reach);
        Self::new(record, buckets, &span)
    }

    fn new(record: &Record, buckets: Vec<&'a Bucket>, span: &Span) -> Self {
        let span = record.length_of(&intersection(span, &record.load.window()));
        Self { demand: Demand::sum(buckets.iter().map(|bucket| &bucket.demand)), buckets, span }
    }

    fn blocks(&self, count: impl Fn(&Tally) -> Block) -> Vec<Block> {
        self.buckets.iter().map(|bucket| count(&bucket.demand.all())).collect()
    }
}

impl Population for Requests<'_> {
    fn count(&self) -> u64 {
        self.demand.sent.requests + self.demand.unsent.requests
    }

    fn taken(&self) -> u64 {
        self.demand.sent.requests
    }

    fn value(&self, metric: Metric) -> Option<f64> {
        self.demand.value(metric, self.span)
    }

    fn latency_at(&self, rank: u64) -> f64 {
        self.demand.all().latency_at(rank).unwrap_or(f64::INFINITY)
    }

    fn failures(&self) -> Vec<Block> {
        let block = |tally: &Tally| Block { samples: tally.requests, marked: tally.failed };
        if self.demand.failed_share().1 == self.count() {
            return self.blocks(block);
        }
        self.buckets.iter().map(|bucket| block(&bucket.demand.sent)).collect()
    }

    fn slower_than(&self, milliseconds: f64) -> Vec<Block> {
        self.blocks(|tally| Block {
            samples: tally.latencies.count(),
            marked: tally.latencies.count_above(milliseconds).max(tally.timed_out),
        })
    }

    fn pace(&self) -> (f64, bool) {
        (if self.span.is_zero() { 0.0 } else { self.taken() as f64 / self.span.as_secs_f64() }, true)
    }
}

/// Merges the buckets that have the same start and phase, and sorts them by time.
pub(super) fn merged(parts: &[&Bucket]) -> Vec<Bucket> {
    let mut merged = BTreeMap::<_, Bucket>::new();
    for part in parts {
        let add = |bucket: &mut Bucket| {
            bucket.demand.add(&part.demand);
            bucket.to = bucket.to.max(part.to);
        };
        merged.entry((part.from, part.phase)).and_modify(add).or_insert_with(|| (*part).clone());
    }
    merged.into_values().collect()
}

/// How many of the requests that `count` picks were due in a window. A bucket at its edge counts in proportion.
pub(super) fn requests_in(record: &Record, window: &Span, count: fn(&Demand) -> u64) -> f64 {
    let inside = record.load.buckets.iter().filter(|bucket| bucket.to > bucket.from).map(|bucket| {
        let share = overlap(window, &(bucket.from..bucket.to)).div_duration_f64(bucket.to - bucket.from);
        count(&bucket.demand) as f64 * share
    });
    inside.sum()
}

pub(super) fn result(record: &Record) -> Option<LoadResult> {
    let outline = record.outline().load.as_ref()?;
    let seen = &record.load;
    let all = Demand::sum(seen.buckets.iter().map(|bucket| &bucket.demand)).sent;
    let phases = Phase::ALL.into_iter().filter(|phase| *phase >= outline.start).filter_map(|phase| {
        let requests = Requests::of(record, phase);
        record.phase_result(phase, requests.demand.figures(requests.span))
    });
    let points = seen.buckets.iter().map(|Bucket { phase, from, to, demand }| LoadPoint {
        offset_s: from.as_secs_f64(),
        end_s: to.as_secs_f64(),
        phase: *phase,
        slowest: demand.sent.latencies.slowest().unwrap_or_default(),
        figures: demand.figures(to.saturating_sub(*from)),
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
    let outline = record.outline();
    let seen = &record.load;
    let is_builtin = outline.load.as_ref()?.tool == Tool::Builtin.name();
    if seen.started.is_none() {
        return Some("it never started".to_owned());
    }
    // An external tool that reports no requests may still have sent its traffic.
    if all.requests == 0 && !is_builtin {
        return None;
    }
    let mut windows =
        outline.faults.iter().zip(&record.faults).filter_map(|(fault, seen)| Some((fault, seen.window()?)));
    let due = |demand: &Demand| demand.sent.requests + demand.unsent.requests;
    if let Some((fault, _)) = windows.find(|(_, window)| requests_in(record, window, due) == 0.0) {
        return Some(format!("it sent no request while fault {} was on", quote(&fault.name)));
    }
    let is_judged = outline.hypotheses.iter().any(|hypothesis| hypothesis.condition.load)
        || outline.abort.iter().any(|rule| rule.condition.load);
    if is_judged
        && !is_builtin
        && let Some(fault) = outlasting_fault(record)
    {
        let name = quote(&outline.faults[fault].name);
        return Some(format!(
            "its requests ended while fault {name} was still on; make it run for longer, or give it a \
             `duration` that it keeps"
        ));
    }
    // A tool that reports individual requests reports only those that have finished.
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

/// The index of the first fault of which an external tool's load missed more than a tenth by ending too soon.
fn outlasting_fault(record: &Record) -> Option<usize> {
    let seen = &record.load;
    let window = record.load.window();
    let planned_end = record.outline().load.as_ref()?.duration.map(|time| window.start.saturating_add(time));
    let is_early = seen.ended.is_some_and(|(_, end)| end.is_early);
    let wanted_end = if is_early { planned_end.unwrap_or(Duration::MAX) } else { window.end };
    // A program may live on after its series has ended. It may also leave out the step that was under way.
    let step = seen.ended.and_then(|(_, end)| end.series_step);
    let series_end = seen.buckets.iter().rfind(|bucket| !bucket.demand.sent.is_empty()).map(|last| last.to);
    let misses = |span: Span| {
        let allowance = step.map(|step| step.min(length(&span) / 4).max(SHORTEST_STEP));
        let is_short = |end: &Duration| {
            allowance.is_some_and(|most| wanted_end.min(window.end).saturating_sub(*end) > most)
        };
        let end = series_end.filter(is_short).unwrap_or(window.end);
        span.end.min(wanted_end).saturating_sub(end) > length(&span) / 10
    };
    (0..record.faults.len()).find(|fault| record.time_under(*fault).is_some_and(misses))
}

/// Whether most of the load's last requests in the recover phase failed.
pub(super) fn ends_failing(record: &Record) -> bool {
    let mut last = Demand::default();
    for bucket in record.load.buckets.iter().rev().take_while(|bucket| bucket.phase == Some(Phase::Recover)) {
        last.add(&bucket.demand);
        let (failed, requests) = last.failed_share();
        if requests >= STREAK as u64 {
            return failed * 2 > requests;
        }
    }
    false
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
    let unsent: u64 = record.load.buckets.iter().map(|bucket| bucket.demand.unsent.requests).sum();
    if unsent as f64 > load.requests as f64 * TOLERATED_LATE {
        warnings.push(format!(
            "the load's users missed {} while they waited for answers, and each counts as the request that was in its way",
            count(unsent, "turn")
        ));
    }
    if load.requests == 0 && load.error.is_none() {
        warnings.push("the load tool told of no request, so nothing shows that it sent any".to_owned());
    }
    let inject_end = record.window(Phase::Inject).map(|inject| inject.end);
    if let Some(early) = inject_end.and_then(|end| end.checked_sub(record.load.window().end)) {
        warnings.push(format!("the load ended {}s before the inject phase did", number(early.as_secs_f64())));
    }
    warnings
}
