//! Lets a connection that waits for a descriptor ask idle connections to give theirs up.

use std::pin::Pin;
use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering::SeqCst};
use std::sync::{Mutex, PoisonError};
use std::task::Context;
use std::time::{Duration, Instant};

use tokio::sync::Notify;
use tokio::sync::futures::Notified;

use crate::limits;

/// How many idle clients one request closes: few enough that a pool is not emptied for the sake of one new client.
const CLOSES_PER_REQUEST: usize = 16;

static REQUESTS: AtomicU64 = AtomicU64::new(0);
static REQUESTED: Notify = Notify::const_new();
static CLOSES_WANTED: AtomicUsize = AtomicUsize::new(0);

/// Asks every proxy to close its idle upstream connections, and with `for_clients` a few idle clients too.
pub(super) fn request(for_clients: bool) {
    static LATEST: Mutex<Option<Instant>> = Mutex::new(None);
    if for_clients {
        CLOSES_WANTED.store(CLOSES_PER_REQUEST, SeqCst);
    }
    // A request wakes every connection, so those who wait share one.
    let mut latest = LATEST.lock().unwrap_or_else(PoisonError::into_inner);
    if latest.is_none_or(|latest| latest.elapsed() >= limits::SHORTAGE_PAUSE) {
        *latest = Some(Instant::now());
        REQUESTS.fetch_add(1, SeqCst);
        REQUESTED.notify_waiters();
    }
}

/// Spares the idle clients that have not been closed yet.
pub(super) fn withdraw() {
    CLOSES_WANTED.store(0, SeqCst);
}

/// Tells one connection of requests to give descriptors back. While there are none, that costs one atomic read.
#[derive(Default)]
pub(crate) struct ReclaimListener {
    heard: u64,
    /// Polled once for each request: its only job is to wake this task.
    wake_on_request: Option<Pin<Box<Notified<'static>>>>,
    /// When the connection first heard a request since it was last in use.
    idle_since: Option<Instant>,
}

impl ReclaimListener {
    /// Says whether there was a request since the last call. The next one wakes the task.
    pub(crate) fn poll_request(&mut self, cx: &mut Context<'_>) -> bool {
        let was_listening = self.wake_on_request.is_some();
        if was_listening && self.heard == REQUESTS.load(SeqCst) {
            return false;
        }
        loop {
            let mut next = Box::pin(REQUESTED.notified());
            self.heard = REQUESTS.load(SeqCst);
            if next.as_mut().poll(cx).is_pending() {
                self.wake_on_request = Some(next);
                return was_listening;
            }
        }
    }

    pub(crate) fn note_use(&mut self) {
        self.idle_since = None;
    }

    /// After a request, says whether this client is to be closed. It must have been idle for `grace`.
    pub(crate) fn must_close(&mut self, grace: Duration) -> bool {
        self.idle_since.get_or_insert_with(Instant::now).elapsed() >= grace
            && CLOSES_WANTED.fetch_update(SeqCst, SeqCst, |wanted| wanted.checked_sub(1)).is_ok()
    }
}
