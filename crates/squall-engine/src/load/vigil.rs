//! Watches for delays that are Squall's own, but that the runner's watch on its own process cannot see.
//!
//! A request cannot tell who made it wait. Without this, such a delay would count as the service's latency.

use std::cell::Cell;
use std::time::Duration;

use squall_core::failed;
use squall_core::judge::STALL_PRECISION;
use tokio::runtime::Handle;
use tokio::time::{Instant, sleep, timeout};

use super::relay::ApiServer;
use super::{Entry, Feed};

const PING_EVERY: Duration = Duration::from_millis(200);
const PING_LIMIT: Duration = Duration::from_secs(5);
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
    /// Reports to `feed` until the load `is_done`, or until there is trouble.
    pub(super) async fn keep(&self, feed: &Feed, is_done: &Cell<bool>) {
        let kept = match self {
            Self::ApiServer(server) => watch_server(server, feed, is_done).await,
            Self::Thread => watch_thread(feed, is_done).await,
        };
        if let Err(reason) = kept {
            feed.report(Entry::Trouble(reason)).await;
        }
    }
}

async fn watch_server(server: &ApiServer, feed: &Feed, is_done: &Cell<bool>) -> Result<(), String> {
    let mut quickest = Duration::MAX;
    while !is_done.get() {
        let since = Instant::now();
        let silence = |_| Err(failed!("it gave no answer for {}s", PING_LIMIT.as_secs()));
        let answer = timeout(PING_LIMIT, server.ping()).await.unwrap_or_else(silence);
        answer.map_err(|error| ApiServer::trouble(&error))?;
        let took = since.elapsed();
        quickest = quickest.min(took);
        // A new connection takes up to three round trips.
        if took > quickest * 3 + STALL_PRECISION {
            feed.report(Entry::Stalled { since }).await;
        } else {
            sleep(PING_EVERY).await;
        }
    }
    Ok(())
}

async fn watch_thread(feed: &Feed, is_done: &Cell<bool>) -> Result<(), String> {
    let busy = || Handle::current().metrics().worker_total_busy_duration(0);
    while !is_done.get() {
        let (began, busy_before) = (Instant::now(), busy());
        let mut late = Duration::ZERO;
        while began.elapsed() < WINDOW && !is_done.get() {
            let due = Instant::now() + TICK;
            sleep(TICK).await;
            let delay = due.elapsed();
            late += delay;
            if delay > STALL_PRECISION {
                feed.report(Entry::Stalled { since: due }).await;
            }
        }
        let share = |time: Duration| time.div_duration_f64(began.elapsed().max(WINDOW));
        if share(late) > MOST_LATE || share(busy().saturating_sub(busy_before)) > MOST_BUSY {
            return Err("had too little CPU; lower the load, or make room on the node".to_owned());
        }
    }
    Ok(())
}
