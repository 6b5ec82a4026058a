//! Latencies counted in a bounded number of steps.
//!
//! The steps are round decimal numbers, at most 1% apart from 1 ms on, and a latency is rounded up. So
//! rounding never lets a latency slip under a limit, and a limit such as `500ms` is itself a step.

use std::time::Duration;

use serde::{Deserialize, Serialize};

/// Pairs of microseconds and count, the quickest first.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Histogram(Vec<(u32, u64)>);

impl Histogram {
    pub fn record(&mut self, latency: Duration, times: u64) {
        self.raise(step_above(latency), times);
    }

    pub fn add(&mut self, other: &Self) {
        other.0.iter().for_each(|&(step, count)| self.raise(step, count));
    }

    fn raise(&mut self, step: u32, count: u64) {
        match self.0.binary_search_by_key(&step, |(step, _)| *step) {
            Ok(place) => self.0[place].1 += count,
            Err(place) => self.0.insert(place, (step, count)),
        }
    }

    pub fn count(&self) -> u64 {
        self.0.iter().map(|(_, count)| count).sum()
    }

    pub fn slowest(&self) -> Option<Duration> {
        self.0.last().map(|(step, _)| Duration::from_micros((*step).into()))
    }

    /// Each latency, rounded up, with how often it occurred.
    pub fn bins(&self) -> impl Iterator<Item = (Duration, u64)> {
        self.0.iter().map(|&(step, count)| (Duration::from_micros(step.into()), count))
    }

    /// The latency at a rank, where rank 1 is the quickest.
    pub(crate) fn at_rank(&self, rank: u64) -> Option<Duration> {
        let mut passed = 0;
        let found = self.0.iter().find(|(_, count)| {
            passed += count;
            passed >= rank
        });
        found.map(|(step, _)| Duration::from_micros((*step).into()))
    }

    pub(crate) fn count_above(&self, milliseconds: f64) -> u64 {
        self.0.iter().filter(|(step, _)| f64::from(*step) / 1e3 > milliseconds).map(|(_, count)| count).sum()
    }
}

fn step_above(latency: Duration) -> u32 {
    let micros = u32::try_from(latency.as_nanos().div_ceil(1000)).unwrap_or(u32::MAX).max(1);
    let unit = 10u32.pow(micros.ilog10().saturating_sub(2));
    let width = match micros / unit {
        _ if micros < 1000 => 10,
        ..200 => unit,
        200..500 => 2 * unit,
        _ => 5 * unit,
    };
    micros.checked_next_multiple_of(width).unwrap_or(u32::MAX)
}
