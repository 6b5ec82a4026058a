//! Watches for delays that are Squall's own, but that the runner's watch on its own process cannot see.
//!
//! A request cannot tell who made it wait. Without this, such a delay would count as the service's latency.

use std::cell::Cell;
use std::time::Duration;

use squall_core::judge::STALL_PRECISION;
use squall_core::units::format_duration;
use squall_core::{Error, failed};
use tokio::runtime::Handle;
use tokio::time::{Instant, sleep, timeout};

use super::relay::ApiServer;
use super::{Entry, Feed};

pub(crate) const PING_EVERY: Duration = Duration::from_millis(200);
const PING_LIMIT: Duration = Duration::from_secs(5);
/// The longest stall that is left to the judge, which can discount the latency of requests, but not their loss.
pub(crate) const LONGEST_STALL: Duration = Duration::from_secs(1);
const TICK: Duration = Duration::from_millis(10);
/// The time over which a generator's thread must have been short of CPU to count as starved.
const WINDOW: Duration = Duration::from_secs(2);
/// The share of that time for which the thread may be late, and the share for which it may be busy.
const MOST_LATE: f64 = 0.5;
const MOST_BUSY: f64 = 0.95;

pub(super) enum Vigil {
    /// Asks the API server for a trifle, and notes when it is slower to answer than it can be.
    ApiServer(ApiServer),
    /// Notes when the generator's own thread is late to wake, or has no time to spare.
    Thread,
}

impl Vigil {
    /// Reports to `feed` until the load `is_done`, or until there is trouble. `patience` is the load's timeout.
    pub(super) async fn keep(&self, feed: &Feed, patience: Duration, is_done: &Cell<bool>) {
        let stalls = Stalls { feed, longest: LONGEST_STALL.min(patience / 2) };
        let trouble = match self {
            Self::ApiServer(server) => {
                watch_server(server, &stalls, is_done).await.err().map(|error| ApiServer::trouble(&error))
            }
            Self::Thread => watch_thread(&stalls, is_done).await.err().map(|error| error.message),
        };
        if let Some(reason) = trouble {
            feed.report(Entry::Trouble(reason)).await;
        }
    }
}

struct Stalls<'a> {
    feed: &'a Feed,
    longest: Duration,
}

impl Stalls<'_> {
    /// Reports a stall that is ending now. Fails for one so long that requests may have timed out or gone unsent.
    async fn note(&self, since: Instant) -> Result<(), Error> {
        let length = since.elapsed();
        if length > self.longest {
            return Err(failed!("it stood still for {}", format_duration(length)));
        }
        self.feed.report(Entry::Stalled { since }).await;
        Ok(())
    }
}

/// Whether the API server was slower to answer than it can be. A new connection takes up to three round trips.
pub(crate) fn is_stall(took: Duration, quickest: Duration) -> bool {
    took > quickest * 3 + STALL_PRECISION
}

async fn watch_server(server: &ApiServer, stalls: &Stalls<'_>, is_done: &Cell<bool>) -> Result<(), Error> {
    let mut quickest = Duration::MAX;
    while !is_done.get() {
        let since = Instant::now();
        let silence = |_| Err(failed!("it gave no answer for {}s", PING_LIMIT.as_secs()));
        timeout(PING_LIMIT, server.ping()).await.unwrap_or_else(silence)?;
        let took = since.elapsed();
        quickest = quickest.min(took);
        if is_stall(took, quickest) {
            stalls.note(since).await?;
        } else {
            sleep(PING_EVERY).await;
        }
    }
    Ok(())
}

async fn watch_thread(stalls: &Stalls<'_>, is_done: &Cell<bool>) -> Result<(), Error> {
    let busy = || Handle::current().metrics().worker_total_busy_duration(0);
    while !is_done.get() {
        let (began, busy_before) = (Instant::now(), busy());
        let (mut late, mut stalled) = (Duration::ZERO, Duration::ZERO);
        while began.elapsed() < WINDOW && !is_done.get() {
            let due = Instant::now() + TICK;
            sleep(TICK).await;
            let delay = due.elapsed();
            // The judge weighs each stall. Shorter delays are lost on it, and matter only if they add up.
            if delay > STALL_PRECISION {
                stalled += delay;
                stalls.note(due).await?;
            } else {
                late += delay;
            }
        }
        let share = |time: Duration| time.div_duration_f64(began.elapsed().max(WINDOW));
        if share(late) > MOST_LATE || share(busy().saturating_sub(busy_before + stalled)) > MOST_BUSY {
            return Err(failed!("it had too little CPU; lower the load, or make room on the node"));
        }
    }
    Ok(())
}
