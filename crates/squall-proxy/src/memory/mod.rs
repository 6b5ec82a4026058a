//! Shares the memory of the process among its proxies, so that senders wait long before it runs out.
//!
//! Bytes that a delay holds are counted as they come, since the proxy can stop reading them at any time. HTTP/2 cannot
//! stop reading one stream, nor take back a window, so the memory that a stream may come to need is reserved in advance.

mod limit;

use std::pin::pin;
use std::sync::LazyLock;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use tokio::sync::{Semaphore, SemaphorePermit};
use tokio::time::timeout;

use crate::descriptors::Quota;
use crate::limits;
use crate::shortage::Resource;

/// Reservations are counted in units of this many bytes.
const UNIT: usize = 1024;
/// Delays may always hold this much, so that light traffic never has to look the limit up.
const ALWAYS_FREE: usize = 1 << 20;

static LIMIT: LazyLock<usize> = LazyLock::new(limit::find);
static DELAYED: AtomicUsize = AtomicUsize::new(0);
// Uploads and responses have separate shares, or streams that hold the one could wait for the other for ever.
static UPLOADS: LazyLock<Semaphore> = LazyLock::new(|| Semaphore::new(*LIMIT / 4 / UNIT));
static RESPONSES: LazyLock<Semaphore> = LazyLock::new(|| Semaphore::new(*LIMIT / 4 / UNIT));

/// Bytes that are held for a delay. They count against the share of delays until this is dropped.
#[derive(Default)]
pub(crate) struct Delayed(usize);

/// Memory that is set aside for one direction of an HTTP/2 stream, until this is dropped.
pub(crate) type Reservation = SemaphorePermit<'static>;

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

/// Reserves room for what a client may send on a stream unasked. It cannot wait, since the bytes are on their way.
pub(crate) fn reserve_upload(length: Option<u64>, quota: &Quota) -> Option<Reservation> {
    let size = length.unwrap_or(u64::MAX).min(limits::STREAM_WINDOW.into());
    let reserved = UPLOADS.try_acquire_many(size.div_ceil(UNIT as u64) as u32);
    reserved.inspect_err(|_| quota.record(Resource::StreamBuffers { limit: *LIMIT })).ok()
}

/// Waits in line for room for a stream's response.
pub(crate) async fn reserve_response(quota: &Quota) -> Option<Reservation> {
    const UNITS: u32 = (limits::RESPONSE_MEMORY / UNIT) as u32;
    if let Ok(reserved) = RESPONSES.try_acquire_many(UNITS) {
        return Some(reserved);
    }
    let mut turn = pin!(RESPONSES.acquire_many(UNITS));
    loop {
        quota.record(Resource::StreamBuffers { limit: *LIMIT });
        if let Ok(reserved) = timeout(limits::MEMORY_PAUSE, &mut turn).await {
            return reserved.ok();
        }
    }
}
