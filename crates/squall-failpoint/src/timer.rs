//! A sleep that needs no runtime. One thread, started by the first delay that fires, wakes them all.

use std::collections::BTreeMap;
use std::pin::Pin;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Condvar, Mutex, MutexGuard, PoisonError};
use std::task::{Context, Poll, Waker};
use std::thread;
use std::time::{Duration, Instant};

/// When a sleep ends, and a number that tells it from others that end then.
type Key = (Instant, u64);

struct Timer {
    /// One entry for each sleep that is alive. Waking or dropping a waker can drop another sleep, so
    /// neither is done under the lock.
    sleepers: BTreeMap<Key, Waker>,
    has_thread: bool,
}

static TIMER: Mutex<Timer> = Mutex::new(Timer { sleepers: BTreeMap::new(), has_thread: false });
static CHANGED: Condvar = Condvar::new();

fn timer() -> MutexGuard<'static, Timer> {
    TIMER.lock().unwrap_or_else(PoisonError::into_inner)
}

/// A future that ends at an instant. It has no key if its end is too far off for the clock.
pub(crate) struct Sleep(Option<Key>);

impl Sleep {
    pub(crate) fn new(time: Duration) -> Self {
        static NEXT: AtomicU64 = AtomicU64::new(0);
        Self(Instant::now().checked_add(time).map(|end| (end, NEXT.fetch_add(1, Ordering::Relaxed))))
    }
}

impl Future for Sleep {
    type Output = ();

    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<()> {
        let Some(key @ (end, _)) = self.0 else { return Poll::Pending };
        if Instant::now() >= end {
            return Poll::Ready(());
        }
        let waker = cx.waker().clone();
        let mut timer = timer();
        let has_thread = timer.has_thread
            || thread::Builder::new().name("failpoint-timer".into()).spawn(wake_sleepers).is_ok();
        timer.has_thread = has_thread;
        let _replaced = timer.sleepers.insert(key, waker);
        drop(timer);
        if has_thread {
            CHANGED.notify_one();
        } else {
            // Being polled over and over is wasteful, but the delay still ends on time.
            cx.waker().wake_by_ref();
        }
        Poll::Pending
    }
}

impl Drop for Sleep {
    fn drop(&mut self) {
        let _removed = self.0.and_then(|key| timer().sleepers.remove(&key));
    }
}

fn wake_sleepers() {
    loop {
        let mut timer = timer();
        let now = Instant::now();
        match timer.sleepers.first_entry() {
            Some(next) if next.key().0 <= now => {
                let waker = next.remove();
                drop(timer);
                waker.wake();
            }
            Some(next) => {
                let left = next.key().0 - now;
                drop(CHANGED.wait_timeout(timer, left));
            }
            None => drop(CHANGED.wait(timer)),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_cancelled_sleep_leaves_nothing_behind() {
        let mut sleep = Sleep::new(Duration::from_secs(3600));
        assert!(Pin::new(&mut sleep).poll(&mut Context::from_waker(Waker::noop())).is_pending());
        assert_eq!(timer().sleepers.len(), 1);
        drop(sleep);
        assert!(timer().sleepers.is_empty());
    }
}
