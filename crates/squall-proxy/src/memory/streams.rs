//! Counts the memory of HTTP/2 streams whose data waits for its receiver. An idle stream counts for nothing.
//!
//! A proxy may always hold a small part of a share, however much the others hold. Calls through one proxy often
//! depend on calls through another, so none may starve the rest.

use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::time::{Duration, Instant};

use tokio::sync::{Notify, watch};
use tokio::time::timeout;

use super::{ALWAYS_FREE, LIMIT};
use crate::descriptors::Quota;
use crate::limits;
use crate::shortage::Resource;

// Uploads and responses have separate shares, or streams that hold the one could wait for the other for ever.
static UPLOADS: Share = Share::new();
static RESPONSES: Share = Share::new();

/// What all proxies hold in one direction.
#[derive(Debug)]
struct Share {
    held: AtomicUsize,
    freed: Notify,
}

/// What one proxy holds in each direction.
#[derive(Debug)]
pub(crate) struct StreamAccounts {
    pub(crate) uploads: Arc<Account>,
    pub(crate) responses: Arc<Account>,
}

/// What one proxy holds of a share.
#[derive(Debug)]
pub(crate) struct Account {
    share: &'static Share,
    held: AtomicUsize,
    stalls: watch::Sender<Duration>,
}

/// Bytes that count against an account until this is dropped.
pub(crate) struct Charge {
    account: Arc<Account>,
    bytes: usize,
}

impl Share {
    const fn new() -> Self {
        Self { held: AtomicUsize::new(0), freed: Notify::const_new() }
    }

    /// Whether `held` bytes are within this many eighths of the process's memory.
    fn fits(held: usize, eighths: usize) -> bool {
        held < ALWAYS_FREE || held < *LIMIT / 8 * eighths
    }
}

impl Default for StreamAccounts {
    fn default() -> Self {
        let account =
            |share| Arc::new(Account { share, held: AtomicUsize::new(0), stalls: Default::default() });
        Self { uploads: account(&UPLOADS), responses: account(&RESPONSES) }
    }
}

impl Account {
    pub(crate) fn charge(self: &Arc<Self>, bytes: usize) -> Charge {
        self.held.fetch_add(bytes, SeqCst);
        self.share.held.fetch_add(bytes, SeqCst);
        Charge { account: self.clone(), bytes }
    }

    fn is_within(&self, eighths: usize) -> bool {
        Share::fits(self.share.held.load(SeqCst), eighths) || self.held.load(SeqCst) < *LIMIT / 64
    }

    pub(crate) fn has_room(&self) -> bool {
        self.is_within(2)
    }

    /// Whether a new stream may begin. A refusal is recorded as a shortage.
    pub(crate) fn may_begin(&self, quota: &Quota) -> bool {
        recorded(self.has_room(), quota)
    }

    /// Whether a stream that has been idle may go on. It gets more room than a new one, which can be repeated.
    pub(crate) fn may_resume(&self, quota: &Quota) -> bool {
        recorded(self.is_within(3), quota)
    }

    /// Reports each wait for room that has gone on too long with nothing freed, and for how long.
    pub(crate) fn stalls(&self) -> watch::Receiver<Duration> {
        self.stalls.subscribe()
    }

    /// Returns once there is room. A wait is recorded as a shortage.
    pub(crate) async fn room(&self, quota: &Quota) {
        // What is only passing through this thread's other tasks is no reason to wait.
        tokio::task::yield_now().await;
        let (mut least_held, mut since) = (usize::MAX, Instant::now());
        loop {
            let freed = pin!(self.share.freed.notified());
            if recorded(self.has_room(), quota) {
                return;
            }
            let held = self.held.load(SeqCst);
            if held < least_held {
                (least_held, since) = (held, Instant::now());
            } else if since.elapsed() >= limits::STALLED_STREAMS {
                self.stalls.send_replace(since.elapsed());
            }
            let _ = timeout(limits::MEMORY_PAUSE, freed).await;
        }
    }
}

fn recorded(has_room: bool, quota: &Quota) -> bool {
    if !has_room {
        quota.record(Resource::StreamBuffers { limit: *LIMIT });
    }
    has_room
}

impl Drop for Charge {
    fn drop(&mut self) {
        let Account { share, held, .. } = &*self.account;
        let was_full = !self.account.has_room();
        held.fetch_sub(self.bytes, SeqCst);
        share.held.fetch_sub(self.bytes, SeqCst);
        if was_full && self.account.has_room() {
            share.freed.notify_waiters();
        }
    }
}
