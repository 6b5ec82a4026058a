//! What each shaping kind asks of its queue, and what it makes of the counters.

use std::time::Duration;

use squall_core::fault::{Effect, Slowdown};
use squall_core::units::ByteRate;
use squall_core::words::{count, number};

use super::gauge::Totals;
use super::qdisc::Qdisc;
use crate::linux::net::dropping::NO_PACKET;
use crate::params::shape::{HIGHEST_RATE, Shape, Wait};

impl Shape {
    /// The qdisc for this shape. `mtu` is the largest MTU among the interfaces.
    pub(super) fn qdisc(self, mtu: u32) -> Qdisc {
        match self {
            Self::Delay(wait) => Qdisc::netem(wait, false, false),
            Self::Duplicate { .. } => Qdisc::netem(Wait::default(), true, false),
            Self::Corrupt { .. } => Qdisc::netem(Wait::default(), false, true),
            Self::Reorder { delay, .. } => Qdisc::netem(Wait { delay, ..Wait::default() }, false, false),
            Self::Bandwidth { rate } => Qdisc::tbf(rate.min(HIGHEST_RATE) as u32, mtu),
        }
    }

    /// How often the queue's length is read.
    pub(super) fn sampling(self) -> Duration {
        let [least, most] = [2, 50].map(Duration::from_millis);
        match self {
            Self::Delay(wait) => (wait.mean() / 20).clamp(least, most),
            Self::Bandwidth { .. } => Duration::from_millis(20),
            _ => Duration::from_millis(250),
        }
    }

    pub(super) fn effect(self, totals: &Totals) -> Effect {
        let rules = totals.rules;
        let packets = count(totals.rules.seen, "packet");
        let share = |part: u64, whole: u64| part as f64 * 100.0 / whole.max(part).max(1) as f64;
        let queued = totals.delivered + totals.waiting;
        let (touched, requested, measured, unit, mut detail) = match self {
            Self::Delay(wait) => {
                // Those that still wait are halfway through, on average.
                let mean =
                    totals.waited * 1e3 / (totals.delivered as f64 + totals.waiting as f64 / 2.0).max(1.0);
                let detail = format!(
                    "delayed {queued} of {packets}, by about {}ms going by the queue's length",
                    number(mean)
                );
                (queued, wait.mean().as_secs_f64() * 1e3, mean, "ms", detail)
            }
            Self::Duplicate { share: asked } => {
                let copies = queued.saturating_sub(rules.drawn).min(rules.drawn);
                (
                    copies,
                    asked.percent,
                    share(copies, rules.seen),
                    "%",
                    format!("duplicated {copies} of {packets}"),
                )
            }
            Self::Corrupt { share: asked } => {
                let damaged = queued.min(rules.drawn);
                (
                    damaged,
                    asked.percent,
                    share(damaged, rules.seen),
                    "%",
                    format!("corrupted {damaged} of {packets}"),
                )
            }
            Self::Reorder { share: asked, .. } => {
                let ahead = if queued > 0 { rules.drawn } else { 0 };
                let detail = format!(
                    "{} of {packets} came while another waited, and {ahead} went ahead",
                    rules.eligible
                );
                (ahead, asked.overall(), share(ahead, rules.eligible), "%", detail)
            }
            Self::Bandwidth { rate } => {
                let measured = if totals.busy_seconds > 0.0 {
                    totals.busy_bytes as f64 / totals.busy_seconds
                } else {
                    0.0
                };
                let detail = match (totals.throttled, totals.busy_bytes) {
                    (0, _) => format!("{packets} stayed below the rate"),
                    (_, 0) => format!("slowed {packets}, too briefly to measure the rate"),
                    _ => format!("slowed {packets} to {} while some were waiting", ByteRate(measured as u64)),
                };
                (if totals.throttled > 0 { rules.seen } else { 0 }, rate as f64, measured, "B/s", detail)
            }
        };
        if rules.seen == 0 {
            detail = NO_PACKET.to_owned();
        }
        if totals.dropped > 0 {
            detail += &format!("; its queue was full and dropped {}", totals.dropped);
        }
        if totals.has_ended && totals.waiting > 0 {
            detail += &format!("; {} still waited at the end and may be lost", totals.waiting);
        }
        let slowdown = matches!(self, Self::Delay(_)).then_some(Slowdown::Delay);
        Effect {
            slowdown,
            touched: Some(touched),
            ..Effect::measured(touched > 0, requested, measured, unit, detail)
        }
    }
}
