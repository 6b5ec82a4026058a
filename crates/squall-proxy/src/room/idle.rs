//! Lets a connection that waits for a descriptor ask idle connections to give theirs up.

use std::pin::Pin;
use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering::SeqCst};
use std::sync::{Mutex, PoisonError};
use std::task::Context;
use std::time::{Duration, Instant};

use tokio::sync::Notify;
use tokio::sync::futures::Notified;

use crate::limits;

/// Few enough that a pool is not emptied for the sake of one new client.
const CLOSES_PER_APPEAL: usize = 16;

static APPEALS: AtomicU64 = AtomicU64::new(0);
static APPEALED: Notify = Notify::const_new();
static CLOSES_WANTED: AtomicUsize = AtomicUsize::new(0);

/// Asks every proxy to close its idle upstream connections, and with `for_clients` a few idle clients too.
pub(super) fn appeal(for_clients: bool) {
    static LATEST: Mutex<Option<Instant>> = Mutex::new(None);
    if for_clients {
        CLOSES_WANTED.store(CLOSES_PER_APPEAL, SeqCst);
    }
    // An appeal wakes every connection, so those who wait share one.
    let mut latest = LATEST.lock().unwrap_or_else(PoisonError::into_inner);
    if latest.is_none_or(|latest| latest.elapsed() >= limits::SHORTAGE_PAUSE) {
        *latest = Some(Instant::now());
        APPEALS.fetch_add(1, SeqCst);
        APPEALED.notify_waiters();
    }
}

/// Spares the idle clients that have not been closed yet.
pub(super) fn withdraw_appeal() {
    CLOSES_WANTED.store(0, SeqCst);
}

/// One connection's ear for appeals. While there are none, listening costs one atomic read.
#[derive(Default)]
pub(crate) struct Idler {
    heard: u64,
    /// Polled once for each appeal: its only job is to wake this task.
    wake_on_appeal: Option<Pin<Box<Notified<'static>>>>,
    /// When the connection first heard an appeal since it was last in use.
    idle_since: Option<Instant>,
}

impl Idler {
    /// Says whether there was an appeal since the last call. The next one wakes the task.
    pub(crate) fn hears_appeal(&mut self, cx: &mut Context<'_>) -> bool {
        let was_listening = self.wake_on_appeal.is_some();
        if was_listening && self.heard == APPEALS.load(SeqCst) {
            return false;
        }
        loop {
            let mut next = Box::pin(APPEALED.notified());
            self.heard = APPEALS.load(SeqCst);
            if next.as_mut().poll(cx).is_pending() {
                self.wake_on_appeal = Some(next);
                return was_listening;
            }
        }
    }

    pub(crate) fn note_use(&mut self) {
        self.idle_since = None;
    }

    /// After an appeal, says whether this client is to be closed. It must have been idle for `grace`.
    pub(crate) fn must_leave(&mut self, grace: Duration) -> bool {
        self.idle_since.get_or_insert_with(Instant::now).elapsed() >= grace
            && CLOSES_WANTED.fetch_update(SeqCst, SeqCst, |wanted| wanted.checked_sub(1)).is_ok()
    }
}
