//! Statistics over exact samples.

use std::time::Duration;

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

impl Samples<'_> {
    /// The metric in its own unit; infinite for a percentile that falls on a timeout; `None` without samples.
    pub(super) fn value(&self, metric: Metric) -> Option<f64> {
        if self.samples.is_empty() {
            return None;
        }
        // Multiplying first keeps 7 of 100 at exactly 7.
        let percent = |part: u64| part as f64 * 100.0 / self.count() as f64;
        let milliseconds = |rank| match self.percentile(rank, !self.rules.timeout_is_elapsed) {
            Duration::MAX => f64::INFINITY,
            latency => latency.as_nanos() as f64 / 1e6,
        };
        match metric {
            Metric::ErrorRate => Some(percent(self.failed())),
            Metric::Availability => Some(percent(self.count() - self.failed())),
            Metric::P50 => Some(milliseconds(50)),
            Metric::P95 => Some(milliseconds(95)),
            Metric::P99 => Some(milliseconds(99)),
            Metric::Rps => Some(self.rate()),
            Metric::Recovery => None,
        }
    }

    pub(super) fn figures(&self) -> Figures {
        if self.samples.is_empty() {
            return Figures::default();
        }
        let (samples, failed) = (self.count(), self.failed());
        Figures {
            error_rate: failed as f64 / samples as f64,
            availability: (samples - failed) as f64 / samples as f64,
            p50: self.percentile(50, false),
            p95: self.percentile(95, false),
            p99: self.percentile(99, false),
            rps: self.rate(),
            samples,
            failed,
            timed_out: self.samples.iter().filter(|sample| sample.timed_out).count() as u64,
        }
    }

    pub(super) fn count(&self) -> u64 {
        self.samples.len() as u64
    }

    fn failed(&self) -> u64 {
        self.samples.iter().filter(|sample| !sample.ok()).count() as u64
    }

    fn rate(&self) -> f64 {
        let counted =
            if self.rules.rps_counts_failures { self.count() } else { self.count() - self.failed() };
        if self.span.is_zero() { 0.0 } else { counted as f64 / self.span.as_secs_f64() }
    }

    /// Nearest rank, failures included. There must be a sample.
    fn percentile(&self, rank: usize, timeouts_are_endless: bool) -> Duration {
        let mut latencies: Vec<Duration> = (self.samples.iter())
            .map(
                |sample| {
                    if sample.timed_out && timeouts_are_endless { Duration::MAX } else { sample.latency }
                },
            )
            .collect();
        let place = (latencies.len() * rank).div_ceil(100) - 1;
        *latencies.select_nth_unstable(place).1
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
