//! The figures that sum up a set of samples or requests.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::units::nanos;

/// Figures over a set of samples; all zero without any. A timed-out sample counts as its elapsed time.
///
/// A tick that was skipped, or a request that was not sent, because an earlier one was still under way weighs as
/// that one does in the error rate, the availability and the percentiles. The counts and `rps` leave those out.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Figures {
    pub error_rate: f64,
    pub availability: f64,
    #[serde(rename = "p50_ns", with = "nanos")]
    pub p50: Duration,
    #[serde(rename = "p95_ns", with = "nanos")]
    pub p95: Duration,
    #[serde(rename = "p99_ns", with = "nanos")]
    pub p99: Duration,
    pub rps: f64,
    pub samples: u64,
    pub failed: u64,
    pub timed_out: u64,
    /// The skipped ticks or unsent requests, besides `samples`.
    #[serde(default, skip_serializing_if = "is_zero")]
    pub skipped: u64,
}

fn is_zero(count: &u64) -> bool {
    *count == 0
}
