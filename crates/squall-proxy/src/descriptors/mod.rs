//! Shares the descriptors of the process among its proxies, so that a connection waits where it would fail.
//!
//! Every wait is recorded as a [`Shortage`], because a caller cannot tell it from a slow upstream.

mod budget;
mod reclaim;
mod spares;

use std::io;
use std::pin::pin;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Instant;

use tokio::net::TcpStream;
use tokio::sync::Notify;
use tokio::time::{sleep, timeout};

pub(crate) use self::budget::Purpose;
use self::budget::Usage;
pub(crate) use self::reclaim::ReclaimListener;
use crate::address::Destination;
use crate::intercepted::Intercepted;
use crate::memory::StreamAccounts;
use crate::shortage::{Resource, descriptor_limit};
use crate::{Shortage, limits, socket};

/// The descriptors that all proxies of the process hold.
static ALL: Mutex<Usage> = Mutex::new(Usage::NONE);
static FREED: Notify = Notify::const_new();
/// How many upstream connections the system has turned down, and that are being tried again.
static STARVED: AtomicUsize = AtomicUsize::new(0);

/// One proxy's part of the descriptors and of the memory, and its record of shortages.
#[derive(Debug)]
pub(crate) struct Quota {
    budget: usize,
    /// Two descriptors for each listener: its own socket, and one for a client that waits to be let in.
    for_listeners: usize,
    /// The descriptors that this proxy holds. It is locked after `ALL`.
    held: Mutex<Usage>,
    /// Upstream connections queue here, so that the one which has waited longest goes first.
    turn: tokio::sync::Mutex<()>,
    shortage: Mutex<Option<Shortage>>,
    pub(crate) streams: StreamAccounts,
}

/// The right to hold a connection's descriptors. It is to be dropped with them.
pub(crate) struct Permit {
    quota: Arc<Quota>,
    purpose: Purpose,
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

impl Quota {
    pub(crate) fn new(listeners: usize) -> Arc<Self> {
        let for_listeners = 2 * listeners;
        lock(&ALL).clients += for_listeners;
        // If this fails, it is tried again before each client is let in.
        let _ = spares::refill();
        Arc::new(Self {
            budget: budget::size(descriptor_limit()),
            for_listeners,
            held: Mutex::new(Usage::NONE),
            turn: tokio::sync::Mutex::default(),
            shortage: Mutex::default(),
            streams: StreamAccounts::default(),
        })
    }

    pub(crate) fn shortage(&self) -> Option<Shortage> {
        *lock(&self.shortage)
    }

    pub(crate) fn record(&self, resource: Resource) {
        let mut latest = lock(&self.shortage);
        if latest.is_none() {
            tracing::debug!(?resource, "a proxy has its first shortage");
        }
        *latest = Some(Shortage { count: latest.map_or(0, |latest| latest.count) + 1, resource });
    }

    /// Records the error if it shows a shortage, and then asks idle connections to make room.
    pub(crate) fn record_error(&self, error: &io::Error) -> Option<Shortage> {
        Shortage::of(error).inspect(|shortage| {
            self.record(shortage.resource);
            reclaim::request(shortage.resource != Resource::Ports);
        })
    }

    /// Waits until there is room for a new client.
    pub(crate) async fn admit(self: &Arc<Self>, purpose: Purpose) -> Permit {
        let mut waiting_since = None;
        loop {
            let freed = pin!(FREED.notified());
            // Clients that are already in come first.
            let starved = (STARVED.load(SeqCst) > 0).then(Resource::descriptors);
            let lacking = starved.or_else(|| spares::refill().err().map(|shortage| shortage.resource));
            if lacking.is_none()
                && let Some(permit) = self.try_take(purpose)
            {
                if waiting_since.is_some() {
                    reclaim::withdraw();
                }
                return permit;
            }
            self.record(lacking.unwrap_or_else(Resource::descriptors));
            let is_overdue = waiting_since.get_or_insert_with(Instant::now).elapsed() >= limits::ADMISSION;
            reclaim::request(is_overdue || lacking.is_some());
            let _ = timeout(limits::SHORTAGE_PAUSE, freed).await;
        }
    }

    /// Waits until there is room for an upstream connection that is opened on demand.
    pub(crate) async fn permit_upstream(self: &Arc<Self>) -> Permit {
        let _turn = self.turn.lock().await;
        loop {
            let freed = pin!(FREED.notified());
            if let Some(permit) = self.try_take(Purpose::Upstream) {
                return permit;
            }
            self.record(Resource::descriptors());
            reclaim::request(false);
            let _ = timeout(limits::SHORTAGE_PAUSE, freed).await;
        }
    }

    /// Connects, and keeps trying for a while if the system has no descriptor, port or memory to give.
    pub(crate) async fn connect(&self, destination: &Destination) -> io::Result<TcpStream> {
        if let Some(dialled) = destination.intercepted.as_ref().and_then(Intercepted::take_upstream) {
            dialled.set_nonblocking(true)?;
            return TcpStream::from_std(dialled).inspect(socket::tune);
        }
        let mut waiting_since = None;
        let mut starved = None;
        loop {
            let error = match socket::connect(destination).await {
                Ok(stream) => return Ok(stream),
                Err(error) => error,
            };
            let Some(shortage) = self.record_error(&error) else { return Err(error) };
            if waiting_since.get_or_insert_with(Instant::now).elapsed() >= limits::STARVATION {
                return Err(error);
            }
            if matches!(shortage.resource, Resource::Descriptors { .. }) {
                starved.get_or_insert_with(Starved::begin);
                if spares::spend() {
                    continue;
                }
            }
            sleep(limits::SHORTAGE_PAUSE).await;
        }
    }

    fn try_take(self: &Arc<Self>, purpose: Purpose) -> Option<Permit> {
        let mut all = lock(&ALL);
        let mut own = lock(&self.held);
        budget::allows(self.budget, *all, *own, purpose).then(|| {
            all.add(purpose);
            own.add(purpose);
            Permit { quota: self.clone(), purpose }
        })
    }
}

impl Drop for Quota {
    fn drop(&mut self) {
        lock(&ALL).clients -= self.for_listeners;
    }
}

impl Drop for Permit {
    fn drop(&mut self) {
        {
            let mut all = lock(&ALL);
            let mut own = lock(&self.quota.held);
            all.remove(self.purpose);
            own.remove(self.purpose);
        }
        FREED.notify_waiters();
    }
}

/// Keeps new clients out for as long as it lives.
struct Starved;

impl Starved {
    fn begin() -> Self {
        STARVED.fetch_add(1, SeqCst);
        Self
    }
}

impl Drop for Starved {
    fn drop(&mut self) {
        STARVED.fetch_sub(1, SeqCst);
    }
}
