//! Watches the API server while a sample waits for an answer that comes through it.
//!
//! A sample cannot tell who made it wait. Without this, the API server's delay would count as the Service's.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use squall_core::cluster::ClusterView;
use squall_core::judge::STALL_PRECISION;
use squall_core::units::format_duration;
use squall_core::{Error, failed};
use tokio::time::{Instant, sleep, timeout};
use tokio_util::sync::CancellationToken;

use crate::load::{LONGEST_STALL, PING_EVERY, is_stall};

/// What the probes of one run have seen of the API server. Its clones share that.
#[derive(Clone, Default)]
pub(super) struct ApiWatch(Arc<Mutex<Seen>>);

#[derive(Default)]
struct Seen {
    /// The shortest time in which it has answered.
    quickest: Option<Duration>,
    /// The start of the earliest stall that has yet to be logged.
    stalled_since: Option<Instant>,
}

impl ApiWatch {
    fn seen(&self) -> MutexGuard<'_, Seen> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// The start of a stall that has ended since this was last asked.
    pub(super) fn take_stall(&self) -> Option<Instant> {
        self.seen().stalled_since.take()
    }

    /// Notes that an answer took this long, and returns the shortest time so far.
    pub(super) fn note_answer(&self, took: Duration) -> Duration {
        let quickest = &mut self.seen().quickest;
        *quickest.insert(quickest.map_or(took, |known| known.min(took)))
    }

    /// Asks the API server for a trifle until the sample is `over`, unless that is soon. `patience` is the probe's
    /// timeout. It fails for a stall so long that it may have made the sample time out.
    pub(super) async fn keep(
        &self,
        view: &dyn ClusterView,
        patience: Duration,
        over: &CancellationToken,
    ) -> Result<(), Error> {
        let longest = LONGEST_STALL.min(patience / 2);
        // The stall may have begun with the sample, before the first question.
        let mut last_heard = Instant::now();
        let mut pause = (STALL_PRECISION / 2).min(patience / 4);
        while over.run_until_cancelled(sleep(pause)).await.is_some() {
            let asked = Instant::now();
            let silence = |_| Err(failed!("it gave no answer for {}", format_duration(longest)));
            timeout(longest, view.ping()).await.unwrap_or_else(silence)?;
            let took = asked.elapsed();
            if is_stall(took, self.note_answer(took)) {
                let since = &mut self.seen().stalled_since;
                *since = Some(since.map_or(last_heard, |known| known.min(last_heard)));
            }
            (last_heard, pause) = (Instant::now(), PING_EVERY.min(patience / 4));
        }
        Ok(())
    }
}
