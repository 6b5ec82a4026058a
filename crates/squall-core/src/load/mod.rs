//! What is kept of a load's requests. There are too many to keep each, so they are counted in buckets.
//!
//! These types are stored with a run's events. Buckets add up, so two may cover the same time.

mod histogram;
pub mod remote;
mod route;
mod tool;

use std::time::Duration;

use serde::{Deserialize, Serialize};

pub use self::histogram::Histogram;
pub use self::route::Route;
pub use self::tool::Tool;
use crate::condition::Metric;
use crate::figures::Figures;
use crate::outline::Phase;
use crate::units::nanos;

/// The name by which hypotheses refer to the load.
pub const NAME: &str = "load";

/// The requests that were due in one stretch of one phase.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Bucket {
    /// The phase in which the requests were due. `None` between the baseline's end and inject.
    pub phase: Option<Phase>,
    #[serde(with = "nanos")]
    pub from: Duration,
    #[serde(with = "nanos")]
    pub to: Duration,
    #[serde(flatten)]
    pub demand: Demand,
}

/// The requests that the load sent, and those that its users would have sent had they not been waiting.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Demand {
    #[serde(rename = "tally")]
    pub sent: Tally,
    /// The requests that waiting users did not send. Each has the outcome of the request that its user was waiting for.
    #[serde(default, skip_serializing_if = "Tally::is_empty")]
    pub unsent: Tally,
}

/// The larger of two failure ratios, each given as `(failed, total)`.
///
/// Counting missed samples gives a hang its due weight. But it must not let one slow success outweigh quick errors, so
/// the ratio among the samples really taken is a lower bound.
pub(crate) fn worse_share(with_missed: (u64, u64), taken: (u64, u64)) -> (u64, u64) {
    let cross = |one: (u64, u64), other: (u64, u64)| u128::from(one.0) * u128::from(other.1);
    if cross(taken, with_missed) > cross(with_missed, taken) { taken } else { with_missed }
}

impl Demand {
    pub fn add(&mut self, other: &Self) {
        self.sent.add(&other.sent);
        self.unsent.add(&other.unsent);
    }

    pub fn sum<'a>(parts: impl IntoIterator<Item = &'a Self>) -> Self {
        let mut sum = Self::default();
        parts.into_iter().for_each(|part| sum.add(part));
        sum
    }

    /// Sent and unsent requests together.
    pub fn all(&self) -> Tally {
        let mut all = self.sent.clone();
        all.add(&self.unsent);
        all
    }

    /// The metric in its own unit, over `span`. `None` if nothing tells it.
    pub(crate) fn value(&self, metric: Metric, span: Duration) -> Option<f64> {
        let all = self.all();
        let (failed, requests) = self.failed_share();
        let percent = |part: u64| part as f64 * 100.0 / requests as f64;
        match metric {
            _ if all.is_empty() => None,
            Metric::ErrorRate => Some(percent(failed)),
            Metric::Availability => Some(percent(requests.saturating_sub(failed))),
            Metric::Rps => Some(self.rps(span)),
            _ => all.latency_at(metric.rank_among(all.latencies.count())?),
        }
    }

    /// The number of failed requests and the total that make up the error rate.
    pub(crate) fn failed_share(&self) -> (u64, u64) {
        let sent = &self.sent;
        let unsent = &self.unsent;
        worse_share(
            (sent.failed + unsent.failed, sent.requests + unsent.requests),
            (sent.failed, sent.requests),
        )
    }

    /// The rate of requests that were sent and succeeded, per second.
    fn rps(&self, span: Duration) -> f64 {
        if span.is_zero() { 0.0 } else { self.sent.succeeded() as f64 / span.as_secs_f64() }
    }

    pub fn figures(&self, span: Duration) -> Figures {
        let all = self.all();
        if all.is_empty() {
            return Figures::default();
        }
        let percentile = |metric: Metric| {
            let rank = metric.rank_among(all.latencies.count());
            rank.and_then(|rank| all.latencies.at_rank(rank)).unwrap_or_default()
        };
        let (failed, requests) = self.failed_share();
        Figures {
            error_rate: failed as f64 / requests as f64,
            availability: requests.saturating_sub(failed) as f64 / requests as f64,
            p50: percentile(Metric::P50),
            p95: percentile(Metric::P95),
            p99: percentile(Metric::P99),
            rps: self.rps(span),
            samples: self.sent.requests,
            failed: self.sent.failed,
            timed_out: self.sent.timed_out,
            skipped: self.unsent.requests,
        }
    }
}

/// The counts and the latency histogram of a set of requests.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct Tally {
    pub requests: u64,
    /// The number of failed requests, including timeouts.
    pub failed: u64,
    pub timed_out: u64,
    /// The number of requests that were sent well after they were due, or never.
    pub late: u64,
    /// Answers by the class of their status, from 1xx to 5xx. Only the built-in generator tells them.
    pub answers: [u64; 5],
    /// Empty if the tool tells no latencies. A timeout is in it with the time waited.
    pub latencies: Histogram,
}

impl Tally {
    pub fn add(&mut self, other: &Self) {
        self.requests += other.requests;
        self.failed += other.failed;
        self.timed_out += other.timed_out;
        self.late += other.late;
        self.answers.iter_mut().zip(other.answers).for_each(|(own, more)| *own += more);
        self.latencies.add(&other.latencies);
    }

    pub fn is_empty(&self) -> bool {
        self.requests == 0
    }

    fn succeeded(&self) -> u64 {
        self.requests.saturating_sub(self.failed)
    }

    /// The latency at a rank in milliseconds, where rank 1 is the quickest. It is infinite for a timeout.
    pub(crate) fn latency_at(&self, rank: u64) -> Option<f64> {
        let latency = self.latencies.at_rank(rank)?;
        let is_timeout = rank > self.latencies.count().saturating_sub(self.timed_out);
        Some(if is_timeout { f64::INFINITY } else { latency.as_nanos() as f64 / 1e6 })
    }
}

/// How the load ended.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct LoadEnd {
    /// Why it did not run to its end.
    pub error: Option<String>,
    /// The version that an external tool reports.
    pub version: Option<String>,
    /// The commonest reasons for which requests failed.
    pub failures: Vec<FailureCount>,
    /// Whether the load ended before it was told to stop.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub is_early: bool,
    /// How long one point lasts, for a program that gives a series.
    #[serde(with = "crate::units::optional_nanos", skip_serializing_if = "Option::is_none")]
    pub series_step: Option<Duration>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct FailureCount {
    pub reason: String,
    pub requests: u64,
}
