//! Shares the memory of the process among its proxies, so that senders wait long before it runs out.
//!
//! Delays have one share, which is counted here. Each direction of HTTP/2 streams has another, in [`streams`].

mod limit;
mod streams;

use std::sync::LazyLock;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

pub(crate) use self::streams::{Account, Charge, StreamAccounts};
use crate::descriptors::Quota;
use crate::limits;
use crate::shortage::Resource;

/// A share always holds this much, so that light traffic never has to look the limit up.
const ALWAYS_FREE: usize = 1 << 20;

static LIMIT: LazyLock<usize> = LazyLock::new(limit::find);
static DELAYED: AtomicUsize = AtomicUsize::new(0);

/// Bytes that are held for a delay. They count against the share of delays until this is dropped.
#[derive(Default)]
pub(crate) struct Delayed(usize);

impl Delayed {
    pub(crate) fn bytes(&self) -> usize {
        self.0
    }

    pub(crate) fn add(&mut self, bytes: usize) {
        self.0 += bytes;
        DELAYED.fetch_add(bytes, Relaxed);
    }

    pub(crate) fn remove(&mut self, bytes: usize) {
        self.0 -= bytes;
        DELAYED.fetch_sub(bytes, Relaxed);
    }
}

impl Drop for Delayed {
    fn drop(&mut self) {
        if self.0 > 0 {
            self.remove(self.0);
        }
    }
}

fn share_of_delays() -> usize {
    limits::ALL_DELAY_BUFFERS.min(*LIMIT / 8)
}

/// Whether the delays of the process may hold more than they do.
pub(crate) fn delays_have_room() -> bool {
    let held = DELAYED.load(Relaxed);
    held < ALWAYS_FREE || held < share_of_delays()
}

/// Like [`delays_have_room`], for a sender that has to wait if they have none. That is recorded as a shortage.
pub(crate) fn may_delay_more(quota: &Quota) -> bool {
    let has_room = delays_have_room();
    if !has_room {
        quota.record(Resource::DelayBuffers { limit: share_of_delays() });
    }
    has_room
}
