//! When one schedule is next due. Intervals follow the monotonic clock, and cron the wall clock.

use std::time::Duration;

use jiff::Timestamp;
use squall_core::scenario::{Cron, Recurrence, Schedule};
use tokio::time::Instant;

/// A tick that is later than this, or than half its interval, is missed.
const LATEST: Duration = Duration::from_secs(5);
/// The most missed cron ticks that are counted, which bounds the work after the wall clock has jumped.
const MOST_COUNTED: u64 = 10_000;

#[derive(Clone, Copy)]
pub(crate) struct Now {
    steady: Instant,
    wall: Timestamp,
}

impl Now {
    pub(crate) fn read() -> Self {
        Self { steady: Instant::now(), wall: Timestamp::now() }
    }
}

pub(crate) enum Clock {
    Every { interval: Duration, next: Instant },
    Cron { cron: Box<Cron>, next: Timestamp },
    Once(Instant),
    Over,
}

/// The ticks that have fallen due since the clock was last advanced.
#[derive(Default)]
pub(crate) struct Ticks {
    /// Whether the latest tick is recent enough to run.
    pub(crate) is_due: bool,
    pub(crate) missed: u64,
}

impl Clock {
    pub(crate) fn start(schedule: &Schedule, last_run: Option<Timestamp>, now: Now) -> Self {
        let first = now.steady + first_wait(schedule, last_run, now.wall);
        match &schedule.recurrence {
            Recurrence::Every(interval) => Self::Every { interval: *interval, next: first },
            Recurrence::Once => Self::Once(first),
            Recurrence::Cron(cron) => {
                let next = now.wall.checked_add(schedule.wait).ok().and_then(|from| cron.after(from));
                next.map_or(Self::Over, |next| Self::Cron { cron: cron.clone(), next })
            }
        }
    }

    pub(crate) fn remaining(&self, now: Now) -> Option<Duration> {
        match self {
            Self::Every { next, .. } | Self::Once(next) => Some(next.saturating_duration_since(now.steady)),
            Self::Cron { next, .. } => Some(span(now.wall, *next)),
            Self::Over => None,
        }
    }

    pub(crate) fn next(&self, now: Now) -> Option<Timestamp> {
        now.wall.checked_add(self.remaining(now)?).ok()
    }

    /// Moves on to the first tick that is still to come.
    pub(crate) fn advance(&mut self, now: Now) -> Ticks {
        let (count, is_due) = match self {
            Self::Every { interval, next } if *next <= now.steady => {
                let behind = (now.steady - *next).as_nanos();
                let late = Duration::from_nanos((behind % interval.as_nanos()) as u64);
                *next = now.steady + (*interval - late);
                ((behind / interval.as_nanos()) as u64 + 1, late <= LATEST.min(*interval / 2))
            }
            Self::Cron { cron, next } if *next <= now.wall => {
                let passed = std::iter::successors(Some(*next), |tick| cron.after(*tick));
                let passed = passed.take_while(|tick| *tick <= now.wall).zip(1..=MOST_COUNTED);
                let (last, count) = passed.last().unwrap_or((*next, 1));
                match cron.after(now.wall) {
                    Some(coming) => *next = coming,
                    None => *self = Self::Over,
                }
                (count, span(last, now.wall) <= LATEST)
            }
            // A `once` schedule has no later tick to fall back on, so it is never too late.
            Self::Once(at) if *at <= now.steady => {
                *self = Self::Over;
                (1, true)
            }
            _ => return Ticks::default(),
        };
        Ticks { is_due, missed: count - u64::from(is_due) }
    }
}

/// How long after `now` a schedule begins. An interval runs from the last run, whichever process made that.
pub(crate) fn first_wait(schedule: &Schedule, last_run: Option<Timestamp>, now: Timestamp) -> Duration {
    match (&schedule.recurrence, last_run) {
        (Recurrence::Every(interval), Some(last)) => {
            schedule.wait.max(interval.saturating_sub(span(last, now)))
        }
        _ => schedule.wait,
    }
}

fn span(from: Timestamp, to: Timestamp) -> Duration {
    to.duration_since(from).try_into().unwrap_or_default()
}
