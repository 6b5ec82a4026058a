//! One timerfd per worker thread, set no later than the earliest of that thread's deadlines.

use std::cell::{Cell, OnceCell, RefCell};
use std::collections::BTreeMap;
use std::future::poll_fn;
use std::io;
use std::os::fd::OwnedFd;
use std::rc::Rc;
use std::task::{Context, Poll, Waker};
use std::time::{Duration, Instant};

use rustix::time::{
    Itimerspec, TimerfdClockId, TimerfdFlags, TimerfdTimerFlags, Timespec, timerfd_create, timerfd_settime,
};
use tokio::io::Interest;
use tokio::io::unix::AsyncFd;

thread_local! {
    static TIMER: OnceCell<Rc<Timer>> = const { OnceCell::new() };
}

/// Gives the calling worker its timer.
pub(crate) fn install() -> io::Result<()> {
    let fd = timerfd_create(TimerfdClockId::Monotonic, TimerfdFlags::NONBLOCK | TimerfdFlags::CLOEXEC)?;
    // SAFETY: an `OwnedFd` always gives the same descriptor, and keeps it open until the `AsyncFd` drops it.
    let fd = unsafe { AsyncFd::register_with_interest(fd, Interest::READABLE) }?;
    let timer = Rc::new(Timer { fd, sleepers: RefCell::default(), next_id: Cell::new(0) });
    tokio::task::spawn_local(TIMER.with(|slot| slot.get_or_init(|| timer).clone()).run());
    Ok(())
}

/// Never ends before `deadline`. Dropping the future frees its place in the queue.
pub async fn sleep_until(deadline: Instant) {
    let timer = TIMER.with(|slot| slot.get().cloned()).expect("delays run on worker threads");
    let id = timer.next_id.replace(timer.next_id.get() + 1);
    let sleeper = Sleeper { timer, key: (deadline, id) };
    poll_fn(|cx| sleeper.poll(cx)).await;
}

/// A deadline, and a number that tells equal deadlines apart.
type Key = (Instant, u64);

struct Timer {
    fd: AsyncFd<OwnedFd>,
    /// A map serves as the heap, because a heap cannot give up an abandoned wait from its middle.
    sleepers: RefCell<BTreeMap<Key, Waker>>,
    next_id: Cell<u64>,
}

impl Timer {
    async fn run(self: Rc<Self>) {
        while let Ok(mut expiry) = self.fd.readable().await {
            // No read is needed: setting the timer clears it, and each expiry is a new event.
            expiry.clear_ready();
            self.wake_those_due();
        }
    }

    fn wake_those_due(&self) {
        let now = Instant::now();
        let mut sleepers = self.sleepers.borrow_mut();
        while let Some(earliest) = sleepers.first_entry() {
            let (deadline, _) = *earliest.key();
            if deadline > now {
                return self.set(deadline);
            }
            earliest.remove().wake();
        }
    }

    fn set(&self, deadline: Instant) {
        // Zero would switch the timer off.
        let left = deadline.saturating_duration_since(Instant::now()).max(Duration::from_nanos(1));
        let setting = Itimerspec {
            it_interval: Timespec::default(),
            it_value: Timespec::try_from(left).expect("delays are capped"),
        };
        timerfd_settime(&self.fd, TimerfdTimerFlags::empty(), &setting)
            .expect("the descriptor is a timer and the time is valid");
    }
}

struct Sleeper {
    timer: Rc<Timer>,
    key: Key,
}

impl Sleeper {
    fn poll(&self, cx: &mut Context<'_>) -> Poll<()> {
        let (deadline, _) = self.key;
        if Instant::now() >= deadline {
            return Poll::Ready(());
        }
        let mut sleepers = self.timer.sleepers.borrow_mut();
        let is_new = sleepers.insert(self.key, cx.waker().clone()).is_none();
        if is_new && sleepers.keys().next() == Some(&self.key) {
            self.timer.set(deadline);
        }
        Poll::Pending
    }
}

impl Drop for Sleeper {
    fn drop(&mut self) {
        self.timer.sleepers.borrow_mut().remove(&self.key);
    }
}
