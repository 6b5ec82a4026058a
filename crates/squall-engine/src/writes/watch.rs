//! Decides how long to go on listing.
//!
//! Finding every write once proves little, because a queue may deliver a second copy later. So the listing is watched
//! for all of `within`, and after that until it has stopped changing.

use std::time::Duration;

use squall_core::Error;
use squall_core::scenario::ReadBack;
use tokio::time::{Instant, sleep_until};

const PAUSE: Duration = Duration::from_millis(500);

/// How soon a watch may end before its time is up.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Patience {
    Full,
    /// For a run that was aborted, and so has its verdict already.
    UntilFoundAndQuiet,
    /// For a quick trial, which leaves late copies to the ordinary trials of its search.
    UntilFound,
}

/// What a watch saw.
pub(super) struct Watched {
    /// The number of copies of each write.
    pub(super) copies: Vec<u32>,
    /// Whether the numbers are final. If not, they can show a failure but not a pass.
    pub(super) is_settled: bool,
}

impl Watched {
    /// A write that was `overdue` stays lost. If it has come twice since, the numbers leave out a duplicate.
    fn new(mut copies: Vec<u32>, overdue: &[bool], mut is_settled: bool) -> Self {
        for (copies, _) in copies.iter_mut().zip(overdue).filter(|(_, is_overdue)| **is_overdue) {
            is_settled &= std::mem::take(copies) < 2;
        }
        Self { copies, is_settled }
    }
}

/// How many copies of each write the system holds in the end. A second copy counts even if it went away again.
///
/// `list` counts the copies at one moment.
pub(super) async fn until_settled<F: Future<Output = Result<Vec<u32>, Error>>>(
    list: impl Fn() -> F,
    acknowledged: &[bool],
    within: Duration,
    patience: Patience,
) -> Result<Watched, Error> {
    let deadline = Instant::now() + within;
    let mut known = vec![0; acknowledged.len()];
    let mut overdue = vec![false; acknowledged.len()];
    let mut changed = None;
    loop {
        let began = Instant::now();
        let is_due = began >= deadline;
        match list().await {
            // The system may still be coming back.
            Err(_) if !is_due => {}
            Err(_) if overdue.contains(&true) => return Ok(Watched::new(known, &overdue, false)),
            Err(error) => return Err(error),
            Ok(listed) => {
                let merged = known
                    .iter()
                    .zip(listed)
                    .map(|(known, now)| if *known > 1 { now.max(*known) } else { now });
                let merged: Vec<u32> = merged.collect();
                let since = changed.filter(|_| merged == known).unwrap_or_else(Instant::now);
                (known, changed) = (merged, Some(since));
                let is_quiet = began >= since + ReadBack::QUIET;
                let mut lacks_some = false;
                for ((copies, acknowledged), is_overdue) in known.iter().zip(acknowledged).zip(&mut overdue) {
                    let is_missing = *acknowledged && *copies == 0;
                    lacks_some |= is_missing;
                    // A write that is missing when its time is up is lost, however the rest turns out.
                    *is_overdue |= is_due && is_missing;
                }
                let is_settled = match patience {
                    Patience::Full => is_quiet && is_due,
                    Patience::UntilFoundAndQuiet => is_quiet && (is_due || !lacks_some),
                    Patience::UntilFound => is_due || !lacks_some,
                };
                if is_settled || began >= deadline + ReadBack::OVERTIME {
                    return Ok(Watched::new(known, &overdue, is_settled));
                }
            }
        }
        let next = Instant::now() + PAUSE;
        sleep_until(if is_due { next } else { next.min(deadline) }).await;
    }
}

#[cfg(test)]
mod tests {
    use squall_core::failed;

    use super::*;

    /// Watches one acknowledged write for 10s. `copies` gets the milliseconds since the watch began.
    async fn watch(is_aborted: bool, copies: impl Fn(u128) -> Option<u32>) -> (Option<u32>, u64) {
        let start = Instant::now();
        let list = || async {
            copies(start.elapsed().as_millis()).map(|copies| vec![copies]).ok_or(failed!("down"))
        };
        let found = until_settled(
            list,
            &[true],
            Duration::from_secs(10),
            if is_aborted { Patience::UntilFoundAndQuiet } else { Patience::Full },
        )
        .await;
        (found.ok().map(|watched| watched.copies[0]), start.elapsed().as_secs())
    }

    #[tokio::test(start_paused = true)]
    async fn a_late_first_or_second_copy_is_seen() {
        assert_eq!(watch(false, |at| Some(u32::from(at > 6_000))).await, (Some(1), 10));
        assert_eq!(watch(false, |at| Some(1 + u32::from(at > 9_000))).await.0, Some(2));
        assert_eq!(watch(false, |at| Some(u32::from(at > 9_900) + u32::from(at > 10_700))).await.0, Some(2));
        assert_eq!(watch(false, |at| Some(u32::from(at > 10_200))).await, (Some(0), 10));
    }

    #[tokio::test(start_paused = true)]
    async fn a_write_that_goes_away_is_lost_and_a_second_copy_that_does_still_counts() {
        assert_eq!(watch(false, |at| Some(u32::from(at < 5_000))).await.0, Some(0));
        assert_eq!(watch(false, |at| Some(1 + u32::from(at < 5_000))).await.0, Some(2));
    }

    #[tokio::test(start_paused = true)]
    async fn only_the_last_listing_must_succeed() {
        assert_eq!(watch(false, |at| (at > 5_000).then_some(1)).await.0, Some(1));
        assert_eq!(watch(false, |at| (at < 9_000).then_some(1)).await.0, None);
    }

    #[tokio::test(start_paused = true)]
    async fn an_aborted_run_waits_only_for_what_is_missing() {
        assert_eq!(watch(true, |_| Some(1)).await, (Some(1), 1));
        assert_eq!(watch(true, |at| Some(u32::from(at > 4_900))).await, (Some(1), 6));
    }

    #[tokio::test(start_paused = true)]
    async fn a_missing_write_stays_lost_and_does_not_end_the_watch_while_copies_arrive() {
        for (late, is_settled) in [(0, true), (1, true), (2, false)] {
            let start = Instant::now();
            let list = || async {
                let listings = (start.elapsed().as_millis() / 500) as u32;
                Ok(vec![if listings > 2 { late } else { 0 }, listings.clamp(1, 6)])
            };
            let watched =
                until_settled(list, &[true; 2], Duration::from_secs(1), Patience::Full).await.unwrap();
            assert_eq!((watched.copies, watched.is_settled), (vec![0, 6], is_settled));
        }
    }

    #[tokio::test(start_paused = true)]
    async fn a_listing_that_never_settles_says_so_even_if_it_has_duplicates() {
        let start = Instant::now();
        let list = || async { Ok(vec![(start.elapsed().as_millis() / 500) as u32]) };
        assert!(!until_settled(list, &[false], Duration::ZERO, Patience::Full).await.unwrap().is_settled);
    }
}
