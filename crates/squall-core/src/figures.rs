//! The figures that sum up a set of samples or requests.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::units::nanos;

/// Statistics over a set of samples, all zero if there are none. A timed-out sample counts as its elapsed time.
///
/// If a tick was skipped or a request not sent because an earlier one was still in flight, it counts with that one's
/// outcome in the error rate, the availability and the percentiles. The counts and `rps` leave it out.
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
