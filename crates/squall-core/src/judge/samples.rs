//! Statistics over exact samples.

use std::time::Duration;

use super::confidence::Block;
use super::population::Population;
use crate::condition::Metric;
use crate::event::Sample;
use crate::outline::{ProbeOutline, Rules};
use crate::result::Figures;
use crate::words::quote;

/// The samples of one stretch of time.
pub(super) struct Samples<'a> {
    pub(super) samples: Vec<&'a Sample>,
    pub(super) span: Duration,
    pub(super) rules: Rules,
}

impl Population for Samples<'_> {
    fn count(&self) -> u64 {
        self.samples.len() as u64
    }

    fn value(&self, metric: Metric) -> Option<f64> {
        // Multiplying first keeps 7 of 100 at exactly 7.
        let percent = |part: u64| part as f64 * 100.0 / self.count() as f64;
        match metric {
            _ if self.samples.is_empty() => None,
            Metric::ErrorRate => Some(percent(self.failed())),
            Metric::Availability => Some(percent(self.count() - self.failed())),
            Metric::Rps => Some(self.rate()),
            _ => metric.rank_among(self.count()).map(|rank| self.latency_at(rank)),
        }
    }

    fn latency_at(&self, rank: u64) -> f64 {
        let mut latencies: Vec<f64> = self.samples.iter().map(|sample| self.as_judged(sample)).collect();
        *latencies.select_nth_unstable_by(rank as usize - 1, f64::total_cmp).1
    }

    fn failures(&self) -> Vec<Block> {
        self.blocks(|sample| !sample.ok())
    }

    fn slower_than(&self, milliseconds: f64) -> Vec<Block> {
        self.blocks(|sample| self.as_judged(sample) > milliseconds)
    }

    fn pace(&self) -> (f64, bool) {
        (self.per_second(self.count()), !self.rules.rps_counts_failures)
    }
}

impl Samples<'_> {
    pub(super) fn figures(&self) -> Figures {
        if self.samples.is_empty() {
            return Figures::default();
        }
        let (samples, failed) = (self.count(), self.failed());
        Figures {
            error_rate: failed as f64 / samples as f64,
            availability: (samples - failed) as f64 / samples as f64,
            p50: self.elapsed_at(Metric::P50),
            p95: self.elapsed_at(Metric::P95),
            p99: self.elapsed_at(Metric::P99),
            rps: self.rate(),
            samples,
            failed,
            timed_out: self.samples.iter().filter(|sample| sample.timed_out).count() as u64,
        }
    }

    fn failed(&self) -> u64 {
        self.samples.iter().filter(|sample| !sample.ok()).count() as u64
    }

    fn rate(&self) -> f64 {
        self.per_second(if self.rules.rps_counts_failures {
            self.count()
        } else {
            self.count() - self.failed()
        })
    }

    fn per_second(&self, count: u64) -> f64 {
        if self.span.is_zero() { 0.0 } else { count as f64 / self.span.as_secs_f64() }
    }

    /// Its latency in milliseconds.
    fn as_judged(&self, sample: &Sample) -> f64 {
        let is_endless = sample.timed_out && !self.rules.timeout_is_elapsed;
        if is_endless { f64::INFINITY } else { sample.latency.as_nanos() as f64 / 1e6 }
    }

    /// Nearest rank, failures included. There must be a sample.
    fn elapsed_at(&self, percentile: Metric) -> Duration {
        let mut latencies: Vec<Duration> = self.samples.iter().map(|sample| sample.latency).collect();
        *latencies.select_nth_unstable(percentile.rank_among(self.count()).unwrap_or(1) as usize - 1).1
    }

    fn blocks(&self, is_marked: impl Fn(&Sample) -> bool) -> Vec<Block> {
        self.samples.iter().map(|sample| Block { samples: 1, marked: is_marked(sample).into() }).collect()
    }
}

/// A metric's value as a report shows it.
pub(super) fn observed(metric: Metric, value: f64) -> String {
    if value.is_finite() { metric.format(value) } else { "timed out".to_owned() }
}

/// Says so if most of a probe's baseline samples failed.
pub fn unhealthy_baseline(probe: &ProbeOutline, samples: &[&Sample]) -> Option<String> {
    let errors: Vec<&str> = samples.iter().filter_map(|sample| sample.error.as_deref()).collect();
    let last = errors.last().filter(|_| errors.len() * 2 > samples.len())?;
    Some(format!(
        "probe {} ({}) failed {} of its {} baseline samples: {last}",
        quote(&probe.name),
        probe.target,
        errors.len(),
        samples.len()
    ))
}
