//! The runner's in-memory copy of a run's open leases, and the watchdog that holds another copy of each.
//!
//! One lock covers both, so a replacement watchdog misses no change to the leases.

use std::io;
use std::sync::Mutex;
use std::time::Duration;

use squall_core::fault::{Holder, Injection};
use squall_journal::RunKey;
use squall_os::{ProcessId, wait_until};
use tokio::time::{Instant, timeout};

use super::locked;
use super::undoer::Held;
use super::watchdog::{Link, Message};
use crate::home::Home;

/// How long a watchdog may take to start, and then to make room in its pipe.
const ANSWER_LIMIT: Duration = Duration::from_secs(30);
/// The least time between two restarts, so that a watchdog that cannot run is not started over and over.
const RESTART_PAUSE: Duration = Duration::from_secs(1);

pub(super) struct GuardedLeases {
    home: Home,
    id: String,
    run: RunKey,
    runner: ProcessId,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    /// The open leases, the oldest first.
    leases: Vec<Held>,
    /// The link to the watchdog, which is started before the first lease is taken.
    watchdog: Option<Link>,
    restarted: Option<Instant>,
}

impl State {
    fn tell(&mut self, message: &Message) {
        if let Some(watchdog) = &mut self.watchdog {
            watchdog.tell(message);
        }
    }
}

impl GuardedLeases {
    pub(super) fn new(home: Home, id: String, run: RunKey, runner: ProcessId) -> Self {
        Self { home, id, run, runner, state: Mutex::default() }
    }

    /// Returns once a watchdog is running and every lease is in its pipe. The kernel keeps the pipe's contents if the
    /// runner dies.
    pub(super) async fn secure(&self) -> io::Result<()> {
        let ready = self.ensure_watchdog(&mut locked(&self.state))?.ready();
        let (ready, sent) = tokio::join!(timeout(ANSWER_LIMIT, ready), self.send_all());
        ready?.and(sent)
    }

    async fn send_all(&self) -> io::Result<()> {
        let send = || locked(&self.state).watchdog.as_mut().map_or(Ok(true), Link::send);
        wait_until(ANSWER_LIMIT, send).await?.then_some(()).ok_or(io::ErrorKind::TimedOut.into())
    }

    /// Starts a watchdog unless one is running. A slow one is never replaced, because it would take the closing of its
    /// pipe for the runner's death.
    fn ensure_watchdog<'a>(&self, state: &'a mut State) -> io::Result<&'a mut Link> {
        if state.watchdog.as_ref().is_none_or(Link::is_gone) {
            let watchdog = state.watchdog.insert(Link::start(&self.home, &self.id)?);
            watchdog.tell(&Message::Watch { run: self.run, runner: self.runner.clone() });
            // Newest first: if the runner dies midway, the watchdog still undoes in order and finds the rest in the
            // journal.
            state.leases.iter().rev().for_each(|held| watchdog.tell(&Message::taken(&held.lease)));
        }
        state.watchdog.as_mut().ok_or(io::ErrorKind::NotFound.into())
    }

    /// Sends the watchdog a heartbeat, and replaces it if it has been killed.
    pub(super) async fn keep_alive(&self) {
        let is_replaced = {
            let mut state = locked(&self.state);
            let may_restart = state.restarted.is_none_or(|at| at.elapsed() >= RESTART_PAUSE);
            match &mut state.watchdog {
                Some(watchdog) if watchdog.is_gone() && may_restart => {
                    state.restarted = Some(Instant::now());
                    self.ensure_watchdog(&mut state).is_ok()
                }
                Some(watchdog) => return watchdog.beat(),
                None => return,
            }
        };
        if is_replaced {
            let _ = self.send_all().await;
        }
    }

    pub(super) fn add(&self, held: Held) {
        let mut state = locked(&self.state);
        state.tell(&Message::taken(&held.lease));
        state.leases.push(held);
    }

    pub(super) fn finish_injection(&self, key: i64) {
        let mut state = locked(&self.state);
        state.tell(&Message::Injected(key));
        if let Some(held) = state.leases.iter_mut().find(|held| held.lease.key == key) {
            held.lease.injection = Injection::Finished;
        }
    }

    pub(super) fn close(&self, key: i64) {
        let mut state = locked(&self.state);
        state.tell(&Message::Closed(key));
        state.leases.retain(|held| held.lease.key != key);
    }

    /// The open leases of `holder`, the newest first.
    pub(super) fn leases_of(&self, holder: Holder) -> Vec<Held> {
        locked(&self.state).leases.iter().rev().filter(|held| held.lease.holder == holder).cloned().collect()
    }

    /// Leaves the leases that are still open to the watchdog. If there are none, waits for the watchdog to exit.
    /// `is_on_record` says that the run's end is in the journal.
    pub(super) async fn end(&self, is_on_record: bool) {
        let is_clean = locked(&self.state).leases.is_empty();
        if !is_clean {
            let _ = self.secure().await;
        }
        let State { watchdog, .. } = std::mem::take(&mut *locked(&self.state));
        if let Some(mut watchdog) = watchdog.filter(|_| is_clean) {
            if is_on_record {
                watchdog.tell(&Message::Dismissed);
            }
            watchdog.close().await;
        }
    }
}
