//! What the kinds that send packets through a queue ask of it.

use std::time::Duration;

use squall_core::diagnostic::Problem;
use squall_core::units::{ByteRate, Dur};

const LONGEST_DELAY: Duration = Duration::from_secs(3600);

/// The longest jitter, since netem keeps half of it in 31 bits of nanoseconds.
const LONGEST_JITTER: Duration = Duration::from_secs(4);

pub(crate) const HIGHEST_RATE: u64 = 3 << 30;

#[derive(Clone, Copy)]
pub(crate) enum Shape {
    Delay { delay: Duration, jitter: Duration },
    Duplicate { percent: f64 },
    Corrupt { percent: f64 },
    Reorder { percent: f64, delay: Duration },
    Bandwidth { rate: u64 },
}

impl Shape {
    pub(crate) fn check(self) -> Vec<Problem> {
        let idle = |key, help| Problem::new(key, "no packet would be changed", help);
        let beyond = |key: &'static str, limit: String| {
            Problem::new(key, format!("`{key}` is too large"), format!("the limit is {limit}"))
        };
        let problem = match self {
            Self::Duplicate { percent } | Self::Corrupt { percent } | Self::Reorder { percent, .. }
                if percent == 0.0 =>
            {
                idle("percent", "write a share above 0")
            }
            Self::Delay { delay, jitter } if (delay + jitter).is_zero() => {
                idle("delay", "write a time above 0")
            }
            Self::Reorder { delay, .. } if delay.as_micros() == 0 => {
                idle("delay", "write a time of 1us or more")
            }
            Self::Delay { delay, .. } | Self::Reorder { delay, .. } if delay > LONGEST_DELAY => {
                beyond("delay", Dur(LONGEST_DELAY).to_string())
            }
            Self::Delay { jitter, .. } if jitter > LONGEST_JITTER => {
                beyond("jitter", Dur(LONGEST_JITTER).to_string())
            }
            Self::Bandwidth { rate } if rate > HIGHEST_RATE => {
                beyond("rate", ByteRate(HIGHEST_RATE).to_string())
            }
            _ => return Vec::new(),
        };
        vec![problem]
    }
}
