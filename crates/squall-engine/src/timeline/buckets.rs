//! Sorts the load's requests into buckets of time, none of which reaches from one phase into the next.

use std::collections::BTreeMap;
use std::time::Duration;

use squall_core::load::{Bucket, Tally};
use squall_core::outline::Phase;

/// Buckets widen with the run, so that a longer one takes no more memory.
const MOST_BUCKETS: u32 = 600;
const NARROWEST: Duration = Duration::from_millis(500);

pub(super) struct Buckets {
    pub(super) width: Duration,
    /// Where each stretch of the load begins, with its phase.
    stretches: Vec<(Duration, Option<Phase>)>,
    /// Requests that are due from here on are not counted.
    end: Option<Duration>,
    /// By where they begin.
    open: BTreeMap<Duration, Tally>,
}

impl Buckets {
    pub(super) fn new(run_length: Duration) -> Self {
        Self {
            width: NARROWEST.max(run_length / MOST_BUCKETS),
            stretches: Vec::new(),
            end: None,
            open: BTreeMap::new(),
        }
    }

    pub(super) fn enter(&mut self, phase: Option<Phase>, now: Duration) {
        self.stretches.push((now, phase));
    }

    pub(super) fn end(&mut self, now: Duration) {
        self.end.get_or_insert(now);
    }

    /// The empty bucket that holds a moment, as far as its end is known.
    fn around(&self, moment: Duration) -> Option<Bucket> {
        let place = self.stretches.iter().rposition(|(since, _)| *since <= moment)?;
        let (since, phase) = self.stretches[place];
        let before = u32::try_from((moment - since).as_nanos() / self.width.as_nanos()).ok()?;
        let from = since + self.width * before;
        let limits = self.stretches.get(place + 1).map(|(next, _)| *next).into_iter().chain(self.end);
        let to = limits.fold(from + self.width, Duration::min);
        (moment < to).then_some(Bucket { phase, from, to, tally: Tally::default() })
    }

    pub(super) fn tally_at(&mut self, moment: Duration) -> Option<&mut Tally> {
        let from = self.around(moment)?.from;
        Some(self.open.entry(from).or_default())
    }

    /// Spreads counts evenly over their time.
    pub(super) fn spread(&mut self, from: Duration, to: Duration, requests: u64, failed: u64) {
        let until = |moment: Duration| {
            let part = |all: u64| (all as f64 * (moment - from).div_duration_f64(to - from)).round() as u64;
            (part(requests.saturating_sub(failed)), part(failed))
        };
        let mut moment = self.stretches.first().map_or(from, |(start, _)| from.max(*start));
        while let Some(bucket) = self.around(moment).filter(|_| moment < to) {
            let (before, after) = (until(moment), until(bucket.to.min(to)));
            let (succeeded, failed) = (after.0 - before.0, after.1 - before.1);
            self.open.entry(bucket.from).or_default().add(&Tally {
                requests: succeeded + failed,
                failed,
                ..Tally::default()
            });
            moment = bucket.to;
        }
    }

    /// Takes the oldest bucket, if it ends by `horizon`.
    pub(super) fn close_one(&mut self, horizon: Duration) -> Option<Bucket> {
        let bucket = self.around(*self.open.keys().next()?)?;
        (bucket.to <= horizon)
            .then(|| Bucket { tally: self.open.remove(&bucket.from).unwrap_or_default(), ..bucket })
    }
}
