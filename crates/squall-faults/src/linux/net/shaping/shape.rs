//! What each shaping kind asks of its queue, and what it makes of the counters.

use std::time::Duration;

use squall_core::diagnostic::Problem;
use squall_core::fault::{Effect, Slowdown};
use squall_core::units::{ByteRate, Dur};
use squall_core::words::{count, number};

use super::gauge::Tally;
use super::qdisc::Qdisc;

const LONGEST_DELAY: Duration = Duration::from_secs(3600);
/// netem keeps half of it in 31 bits of nanoseconds.
const LONGEST_JITTER: Duration = Duration::from_secs(4);
const HIGHEST_RATE: u64 = 3 << 30;

#[derive(Clone, Copy)]
pub(in crate::linux::net) enum Shape {
    Delay { delay: Duration, jitter: Duration },
    Duplicate { percent: f64 },
    Corrupt { percent: f64 },
    Reorder { percent: f64, delay: Duration },
    Bandwidth { rate: u64 },
}

impl Shape {
    pub(in crate::linux::net) fn check(self) -> Vec<Problem> {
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

    /// `mtu` is the largest among the interfaces.
    pub(super) fn qdisc(self, mtu: u32) -> Qdisc {
        let none = Duration::ZERO;
        match self {
            Self::Delay { delay, jitter } => Qdisc::netem(delay, jitter, false, false),
            Self::Duplicate { .. } => Qdisc::netem(none, none, true, false),
            Self::Corrupt { .. } => Qdisc::netem(none, none, false, true),
            Self::Reorder { delay, .. } => Qdisc::netem(delay, none, false, false),
            Self::Bandwidth { rate } => Qdisc::tbf(rate.min(HIGHEST_RATE) as u32, mtu),
        }
    }

    /// How often the queue's length is read.
    pub(super) fn sampling(self) -> Duration {
        let [least, most] = [2, 50].map(Duration::from_millis);
        match self {
            Self::Delay { delay, jitter } => ((delay + jitter / 2) / 20).clamp(least, most),
            Self::Bandwidth { .. } => Duration::from_millis(20),
            _ => Duration::from_millis(250),
        }
    }

    pub(super) fn effect(self, tally: &Tally) -> Effect {
        let rules = tally.rules;
        let packets = count(tally.rules.seen, "packet");
        let share = |part: u64, whole: u64| part as f64 * 100.0 / whole.max(part).max(1) as f64;
        let queued = tally.delivered + tally.waiting;
        let (touched, requested, measured, unit, mut detail) = match self {
            Self::Delay { delay, jitter } => {
                // Those that still wait are halfway through, on average.
                let mean =
                    tally.waited * 1e3 / (tally.delivered as f64 + tally.waiting as f64 / 2.0).max(1.0);
                let detail = format!(
                    "delayed {queued} of {packets}, by about {}ms going by the queue's length",
                    number(mean)
                );
                (queued, (delay + jitter / 2).as_secs_f64() * 1e3, mean, "ms", detail)
            }
            Self::Duplicate { percent } => {
                let copies = queued.saturating_sub(rules.drawn).min(rules.drawn);
                (copies, percent, share(copies, rules.seen), "%", format!("duplicated {copies} of {packets}"))
            }
            Self::Corrupt { percent } => {
                let damaged = queued.min(rules.drawn);
                (
                    damaged,
                    percent,
                    share(damaged, rules.seen),
                    "%",
                    format!("corrupted {damaged} of {packets}"),
                )
            }
            Self::Reorder { percent, .. } => {
                let ahead = if queued > 0 { rules.drawn } else { 0 };
                let detail = format!(
                    "{} of {packets} came while another waited, and {ahead} went ahead",
                    rules.eligible
                );
                (ahead, percent, share(ahead, rules.eligible), "%", detail)
            }
            Self::Bandwidth { rate } => {
                let measured =
                    if tally.busy_seconds > 0.0 { tally.busy_bytes as f64 / tally.busy_seconds } else { 0.0 };
                let detail = match (tally.throttled, tally.busy_bytes) {
                    (0, _) => format!("{packets} stayed below the rate"),
                    (_, 0) => format!("slowed {packets}, too briefly to measure the rate"),
                    _ => format!("slowed {packets} to {} while some were waiting", ByteRate(measured as u64)),
                };
                (if tally.throttled > 0 { rules.seen } else { 0 }, rate as f64, measured, "B/s", detail)
            }
        };
        if rules.seen == 0 {
            detail = "no packet fitted its peers, ports and direction".to_owned();
        }
        if tally.dropped > 0 {
            detail += &format!("; its queue was full and dropped {}", tally.dropped);
        }
        if tally.has_ended && tally.waiting > 0 {
            detail += &format!("; {} still waited at the end and may be lost", tally.waiting);
        }
        let slowdown = matches!(self, Self::Delay { .. }).then_some(Slowdown::Delay);
        Effect {
            slowdown,
            touched: Some(touched),
            ..Effect::measured(touched > 0, requested, measured, unit, detail)
        }
    }
}
