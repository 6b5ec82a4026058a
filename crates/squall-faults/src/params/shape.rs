//! What the kinds that send packets through a queue ask of it.

use std::time::Duration;

use squall_core::diagnostic::Problem;
use squall_core::units::{ByteRate, Dur};

use super::share::{Share, check_correlation};

const LONGEST_DELAY: Duration = Duration::from_secs(3600);

/// The longest jitter, since netem keeps half of it in 31 bits of nanoseconds.
const LONGEST_JITTER: Duration = Duration::from_secs(4);

pub(crate) const HIGHEST_RATE: u64 = 3 << 30;

/// How long each packet is held.
#[derive(Clone, Copy, Default)]
pub(crate) struct Wait {
    pub(crate) delay: Duration,
    pub(crate) jitter: Duration,
    /// The percentage of each packet's jitter that is taken over from the packet before.
    pub(crate) correlation: f64,
}

impl Wait {
    pub(crate) fn mean(self) -> Duration {
        self.delay + self.jitter / 2
    }
}

#[derive(Clone, Copy)]
pub(crate) enum Shape {
    Delay(Wait),
    Duplicate { share: Share },
    Corrupt { share: Share },
    Reorder { share: Share, delay: Duration },
    Bandwidth { rate: u64 },
}

impl Shape {
    pub(crate) fn check(self) -> Vec<Problem> {
        let idle = |key, help| Problem::new(key, "no packet would be changed", help);
        let beyond = |key: &'static str, limit: String| {
            Problem::new(key, format!("`{key}` is too large"), format!("the limit is {limit}"))
        };
        let problem = match self {
            Self::Duplicate { share } | Self::Corrupt { share } | Self::Reorder { share, .. }
                if share.percent == 0.0 =>
            {
                idle("percent", "write a share above 0")
            }
            Self::Delay(Wait { delay, jitter, .. }) if (delay + jitter).is_zero() => {
                idle("delay", "write a time above 0")
            }
            Self::Reorder { delay, .. } if delay.as_micros() == 0 => {
                idle("delay", "write a time of 1us or more")
            }
            Self::Delay(Wait { delay, .. }) | Self::Reorder { delay, .. } if delay > LONGEST_DELAY => {
                beyond("delay", Dur(LONGEST_DELAY).to_string())
            }
            Self::Delay(Wait { jitter, .. }) if jitter > LONGEST_JITTER => {
                beyond("jitter", Dur(LONGEST_JITTER).to_string())
            }
            Self::Bandwidth { rate } if rate > HIGHEST_RATE => {
                beyond("rate", ByteRate(HIGHEST_RATE).to_string())
            }
            Self::Delay(Wait { jitter, correlation, .. }) if jitter.is_zero() && correlation > 0.0 => {
                Problem::new(
                    "correlation",
                    "`correlation` has no effect without `jitter`",
                    "add `jitter`, or remove it",
                )
            }
            Self::Delay(wait) => return check_correlation(wait.correlation).into_iter().collect(),
            Self::Duplicate { share } | Self::Corrupt { share } | Self::Reorder { share, .. } => {
                return share.check();
            }
            Self::Bandwidth { .. } => return Vec::new(),
        };
        vec![problem]
    }
}
