//! The share of the chosen packets that a fault acts on, and how those packets are spread.

use std::fmt;

use squall_core::diagnostic::Problem;
use squall_core::units::Percent;

const WIDEST_GAP: u32 = 10_000;

#[derive(Clone, Copy)]
pub(crate) struct Share {
    pub(crate) percent: f64,
    /// The percentage of draws that only repeat the one before.
    pub(crate) correlation: f64,
    /// The least distance from one picked packet to the next. No draw is made for the packets in between.
    pub(crate) gap: u32,
}

impl Share {
    pub(crate) const ALL: Self = Self { percent: 100.0, correlation: 0.0, gap: 1 };

    pub(crate) fn new(percent: Percent, correlation: Option<Percent>) -> Self {
        Self { percent: percent.0, correlation: correlation.map_or(0.0, |share| share.0), gap: 1 }
    }

    pub(crate) fn check(self) -> Vec<Problem> {
        let gap = (!(1..=WIDEST_GAP).contains(&self.gap))
            .then(|| Problem::new("gap", "`gap` is out of range", format!("write 1 to {WIDEST_GAP}")));
        let correlation = check_correlation(self.correlation).filter(|_| self.percent < 100.0);
        gap.into_iter().chain(correlation).collect()
    }

    /// The percentage of packets that are picked, allowing for the gap.
    pub(crate) fn overall(self) -> f64 {
        self.percent / (1.0 + f64::from(self.gap.saturating_sub(1)) * self.percent / 100.0)
    }

    /// Words to follow a fault's summary. They are empty if each packet is drawn on its own.
    pub(crate) fn spread(self) -> impl fmt::Display {
        let gap = (self.gap > 1).then(|| format!(", at least {} packets apart", self.gap));
        describe_correlation(self.correlation) + &gap.unwrap_or_default()
    }
}

pub(crate) fn check_correlation(correlation: f64) -> Option<Problem> {
    let message = "with a `correlation` of 100%, every packet would fare as the first one did";
    (correlation >= 100.0).then(|| Problem::new("correlation", message, "write a share below 100"))
}

pub(crate) fn describe_correlation(correlation: f64) -> String {
    if correlation > 0.0 { format!(", with a correlation of {correlation}%") } else { String::new() }
}
