//! Sorts the load's requests into time buckets. No bucket crosses a phase boundary, or the start or end of a fault.

use std::collections::BTreeMap;
use std::time::Duration;

use squall_core::load::{Bucket, Demand, Tally};
use squall_core::outline::Phase;

/// The number of buckets for a long run. Buckets widen with the run, so that a longer one takes no more memory.
const MOST_BUCKETS: u32 = 600;
const NARROWEST: Duration = Duration::from_millis(500);

pub(super) struct Buckets {
    pub(super) width: Duration,
    /// Where each stretch of the load begins, with its phase.
    stretches: Vec<(Duration, Option<Phase>)>,
    /// Requests that are due from here on are not counted.
    end: Option<Duration>,
    /// The buckets that are not yet logged, keyed by their start time.
    open: BTreeMap<Duration, Demand>,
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

    /// Begins a new bucket, in the same phase.
    pub(super) fn cut(&mut self, now: Duration) {
        self.stretches.extend(self.stretches.last().map(|(_, phase)| (now, *phase)));
    }

    pub(super) fn end(&mut self, now: Duration) {
        self.end.get_or_insert(now);
    }

    /// An empty bucket with the bounds that contain `moment`. Its end may still move earlier.
    fn around(&self, moment: Duration) -> Option<Bucket> {
        let place = self.stretches.iter().rposition(|(since, _)| *since <= moment)?;
        let (since, phase) = self.stretches[place];
        let before = u32::try_from((moment - since).as_nanos() / self.width.as_nanos()).ok()?;
        let from = since + self.width * before;
        let limits = self.stretches.get(place + 1).map(|(next, _)| *next).into_iter().chain(self.end);
        let to = limits.fold(from + self.width, Duration::min);
        (moment < to).then_some(Bucket { phase, from, to, demand: Demand::default() })
    }

    pub(super) fn is_in_the_baseline(&self, moment: Duration) -> bool {
        self.around(moment).is_some_and(|bucket| bucket.phase == Some(Phase::Steady))
    }

    pub(super) fn tally_at(&mut self, moment: Duration) -> Option<&mut Tally> {
        let from = self.around(moment)?.from;
        Some(&mut self.open.entry(from).or_default().sent)
    }

    /// Distributes the requests that a blocked user did not send, one for every `pace` after `from` until `to`.
    ///
    /// `count` is called with each bucket's tally of unsent requests, and the number that were due in that bucket.
    pub(super) fn spread_unsent(
        &mut self,
        from: Duration,
        to: Duration,
        pace: Duration,
        mut count: impl FnMut(&mut Tally, u64),
    ) {
        let due_before =
            |moment: Duration| ((moment - from).as_nanos().saturating_sub(1) / pace.as_nanos()) as u64;
        let mut moment = from + pace;
        while moment < to
            && let Some(bucket) = self.around(moment)
        {
            let unsent = due_before(bucket.to.min(to)) - due_before(moment);
            if unsent > 0 {
                count(&mut self.open.entry(bucket.from).or_default().unsent, unsent);
            }
            moment = bucket.to;
        }
    }

    /// Spreads a tool's totals evenly over the buckets between `from` and `to`.
    pub(super) fn spread(&mut self, from: Duration, to: Duration, requests: u64, failed: u64) {
        let until = |moment: Duration| {
            let part = |all: u64| (all as f64 * (moment - from).div_duration_f64(to - from)).round() as u64;
            (part(requests.saturating_sub(failed)), part(failed))
        };
        let mut moment = self.stretches.first().map_or(from, |(start, _)| from.max(*start));
        while let Some(bucket) = self.around(moment).filter(|_| moment < to) {
            let before = until(moment);
            let after = until(bucket.to.min(to));
            let succeeded = after.0 - before.0;
            let failed = after.1 - before.1;
            self.open.entry(bucket.from).or_default().sent.add(&Tally {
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
            .then(|| Bucket { demand: self.open.remove(&bucket.from).unwrap_or_default(), ..bucket })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn unsent_requests_fall_into_the_buckets_in_which_they_were_due() {
        let ms = Duration::from_millis;
        let mut buckets = Buckets::new(ms(10_000));
        buckets.enter(Some(Phase::Inject), ms(0));
        buckets.cut(ms(700));
        buckets.end(ms(1_150));
        buckets.spread_unsent(ms(200), ms(2_000), ms(100), |tally, unsent| tally.requests += unsent);
        let all = std::iter::from_fn(|| buckets.close_one(Duration::MAX));
        let counts: Vec<_> = all.map(|bucket| (bucket.from, bucket.demand.unsent.requests)).collect();
        assert_eq!(counts, [(ms(0), 2), (ms(500), 2), (ms(700), 5)]);
    }
}
