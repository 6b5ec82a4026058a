//! What a hypothesis is judged on, be it a probe's exact samples or the load's buckets, and how sure that is.

use super::confidence::{Block, Evidence};
use crate::condition::Metric;
use crate::result::Interval;

pub(super) trait Population {
    /// The number of samples, including skipped ticks and unsent requests. Those share the outcome of the sample that
    /// blocked them.
    fn count(&self) -> u64;

    /// How many samples were really taken.
    fn taken(&self) -> u64;

    /// The metric in its own unit; infinite for a percentile that falls on a timeout; `None` without samples.
    fn value(&self, metric: Metric) -> Option<f64>;

    /// The numbers that the samples yielded, with `None` for each sample that yielded none.
    fn numbers(&self) -> Vec<Option<f64>> {
        Vec::new()
    }

    /// Like `value`, but for `Metric::Value` it is the highest or the lowest number of any sample.
    fn value_or_extreme(&self, metric: Metric, wants_highest: bool) -> Option<f64> {
        match metric {
            Metric::Value => {
                self.numbers().into_iter().flatten().reduce(if wants_highest { f64::max } else { f64::min })
            }
            _ => self.value(metric),
        }
    }

    /// The latency at a rank in milliseconds, where rank 1 is the quickest.
    fn latency_at(&self, rank: u64) -> f64;

    /// The samples as blocks in order of time, with the failed ones marked.
    fn failures(&self) -> Vec<Block>;

    /// The samples as blocks in order of time, with those slower than `milliseconds` marked.
    fn slower_than(&self, milliseconds: f64) -> Vec<Block>;

    /// Samples a second, and whether `rps` leaves out those that failed.
    fn pace(&self) -> (f64, bool);
}

/// The interval of a metric that has a value. `samples_needed` says what it would take to tell it from `limit`.
pub(super) fn interval(of: &dyn Population, metric: Metric, limit: f64, confidence: f64) -> Interval {
    let evidence_of = |blocks: Vec<Block>| Evidence::new(&blocks, of.taken(), confidence);
    let (bounds, samples_needed) = match metric.percentile() {
        Some(percentile) => {
            let evidence = evidence_of(of.slower_than(limit));
            let below = percentile as f64 / 100.0;
            let [low, high] = evidence.ranks(below).map(|rank| rank.map(|rank| of.latency_at(rank)));
            ([low.unwrap_or(0.0), high.unwrap_or(f64::INFINITY)], evidence.samples_to_settle(1.0 - below))
        }
        None => {
            // Every other metric is a linear function of the share of samples that failed.
            let (with_none_failed, slope) = match (metric, of.pace()) {
                (Metric::ErrorRate, _) => (0.0, 100.0),
                (Metric::Rps, (pace, true)) => (pace, -pace),
                (Metric::Rps, (pace, false)) => (pace, 0.0),
                _ => (100.0, -100.0),
            };
            let evidence = evidence_of(of.failures());
            let [one, other] = evidence.shares().map(|share| with_none_failed + slope * share);
            ([one.min(other), one.max(other)], evidence.samples_to_settle((limit - with_none_failed) / slope))
        }
    };
    let [low, high] = bounds.map(|bound| Some(bound).filter(|bound| bound.is_finite()));
    Interval { confidence, low, high, samples_needed }
}
