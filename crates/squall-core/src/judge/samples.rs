//! Statistics over exact samples.

use std::time::Duration;

use super::confidence::Block;
use super::population::Population;
use crate::condition::Metric;
use crate::event::Sample;
use crate::load::worse_share;
use crate::outline::{Phase, ProbeOutline, Rules};
use crate::percentile::at_rank;
use crate::result::Figures;
use crate::words::quote;

/// One moment at which a probe was due, with the sample that represents it.
///
/// A skipped tick shares the outcome of the sample that blocked it, so a hang counts for as long as it lasts.
#[derive(Clone, Copy)]
pub(super) struct Tick<'a> {
    pub(super) at: Duration,
    pub(super) phase: Option<Phase>,
    pub(super) latency: Duration,
    pub(super) sample: &'a Sample,
    pub(super) was_skipped: bool,
}

impl<'a> Tick<'a> {
    /// The sample's own tick, and then those that were skipped behind it.
    pub(super) fn all_of(sample: &'a Sample) -> impl Iterator<Item = Self> {
        let own = Self::own(sample);
        let skipped = sample.skipped_ticks.iter().map(move |at| Self { at: *at, was_skipped: true, ..own });
        std::iter::once(own).chain(skipped)
    }

    pub(super) fn own(sample: &'a Sample) -> Self {
        Self { at: sample.started, phase: sample.phase, latency: sample.latency, sample, was_skipped: false }
    }

    pub(super) fn ok(&self) -> bool {
        self.sample.ok()
    }

    /// The latency in milliseconds. It is infinite for a timeout, so that it exceeds any limit.
    fn judged_latency(&self) -> f64 {
        if self.sample.timed_out { f64::INFINITY } else { self.latency.as_nanos() as f64 / 1e6 }
    }
}

/// The ticks of one stretch of time.
pub(super) struct Samples<'a> {
    pub(super) ticks: Vec<Tick<'a>>,
    pub(super) span: Duration,
    pub(super) rules: Rules,
}

impl Population for Samples<'_> {
    fn count(&self) -> u64 {
        self.ticks.len() as u64
    }

    fn taken(&self) -> u64 {
        self.count_of(|tick| !tick.was_skipped)
    }

    fn value(&self, metric: Metric) -> Option<f64> {
        let (failed, all) = self.failed_share();
        // Multiplying first keeps 7 of 100 at exactly 7.
        let percent = |part: u64| part as f64 * 100.0 / all as f64;
        match metric {
            _ if self.ticks.is_empty() => None,
            Metric::ErrorRate => Some(percent(failed)),
            Metric::Availability => Some(percent(all - failed)),
            Metric::Rps => Some(self.rate()),
            _ => metric.rank_among(self.count()).map(|rank| self.latency_at(rank)),
        }
    }

    fn numbers(&self) -> Vec<Option<f64>> {
        self.ticks.iter().map(|tick| tick.sample.value).collect()
    }

    fn latency_at(&self, rank: u64) -> f64 {
        at_rank(self.ticks.iter().map(Tick::judged_latency), rank).unwrap_or(f64::INFINITY)
    }

    fn failures(&self) -> Vec<Block> {
        let weighs_skipped = self.failed_share().1 == self.count();
        let ticks = self.ticks.iter().filter(|tick| weighs_skipped || !tick.was_skipped);
        ticks.map(|tick| Block { samples: 1, marked: (!tick.ok()).into() }).collect()
    }

    fn slower_than(&self, milliseconds: f64) -> Vec<Block> {
        self.ticks
            .iter()
            .map(|tick| Block { samples: 1, marked: (tick.judged_latency() > milliseconds).into() })
            .collect()
    }

    fn pace(&self) -> (f64, bool) {
        (self.per_second(self.taken()), !self.rules.rps_counts_failures)
    }
}

impl Samples<'_> {
    pub(super) fn figures(&self) -> Figures {
        if self.ticks.is_empty() {
            return Figures::default();
        }
        let taken =
            |is_counted: fn(&Tick) -> bool| self.count_of(|tick| !tick.was_skipped && is_counted(tick));
        let (failed, all) = self.failed_share();
        Figures {
            error_rate: failed as f64 / all as f64,
            availability: (all - failed) as f64 / all as f64,
            p50: self.elapsed_at(Metric::P50),
            p95: self.elapsed_at(Metric::P95),
            p99: self.elapsed_at(Metric::P99),
            rps: self.rate(),
            samples: self.taken(),
            failed: taken(|tick| !tick.ok()),
            timed_out: taken(|tick| tick.sample.timed_out),
            skipped: self.count() - self.taken(),
        }
    }

    /// The number of failed samples and the total that make up the error rate.
    fn failed_share(&self) -> (u64, u64) {
        let failed_and_taken = self.count_of(|tick| !tick.ok() && !tick.was_skipped);
        worse_share((self.count_of(|tick| !tick.ok()), self.count()), (failed_and_taken, self.taken()))
    }

    fn count_of(&self, is_counted: impl Fn(&Tick) -> bool) -> u64 {
        self.ticks.iter().filter(|tick| is_counted(tick)).count() as u64
    }

    fn rate(&self) -> f64 {
        self.per_second(
            self.count_of(|tick| !tick.was_skipped && (tick.ok() || self.rules.rps_counts_failures)),
        )
    }

    fn per_second(&self, count: u64) -> f64 {
        if self.span.is_zero() { 0.0 } else { count as f64 / self.span.as_secs_f64() }
    }

    /// A percentile of the time that the samples took, with the failed ones included.
    fn elapsed_at(&self, percentile: Metric) -> Duration {
        let nanos = self.ticks.iter().map(|tick| tick.latency.as_nanos() as f64);
        let found = percentile.rank_among(self.count()).and_then(|rank| at_rank(nanos, rank));
        Duration::from_nanos(found.unwrap_or_default() as u64)
    }
}

/// A metric's value as a report shows it.
pub(super) fn observed(metric: Metric, value: f64) -> String {
    if value.is_finite() { metric.format(value) } else { "timed out".to_owned() }
}

/// Describes the failure if most of a probe's baseline samples failed.
pub fn unhealthy_baseline<'a>(
    probe: &ProbeOutline,
    samples: impl Iterator<Item = &'a Sample>,
) -> Option<String> {
    let ticks: Vec<Tick> =
        samples.filter(|sample| sample.phase == Some(Phase::Steady)).flat_map(Tick::all_of).collect();
    let errors: Vec<&str> = ticks.iter().filter_map(|tick| tick.sample.error.as_deref()).collect();
    let last = errors.last().filter(|_| errors.len() * 2 > ticks.len())?;
    Some(format!(
        "probe {} ({}) failed {} of its {} baseline samples: {last}",
        quote(&probe.name),
        probe.target,
        errors.len(),
        ticks.len()
    ))
}
