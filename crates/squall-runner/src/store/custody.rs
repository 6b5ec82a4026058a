//! A run's open leases as its runner holds them, with a watchdog that holds a copy of each.
//!
//! One lock covers both, so a watchdog that replaces another misses no change to them.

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
/// Keeps a watchdog that cannot run from being started over and over.
const RESTART_PAUSE: Duration = Duration::from_secs(1);

pub(super) struct Custody {
    home: Home,
    id: String,
    run: RunKey,
    runner: ProcessId,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    /// The oldest first.
    leases: Vec<Held>,
    /// Started ahead of the first lease.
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

impl Custody {
    pub(super) fn new(home: Home, id: String, run: RunKey, runner: ProcessId) -> Self {
        Self { home, id, run, runner, state: Mutex::default() }
    }

    /// Returns once a watchdog is running, and every lease has reached its pipe. The kernel keeps that for it if we die.
    pub(super) async fn secure(&self) -> io::Result<()> {
        let ready = self.ensure_watchdog(&mut locked(&self.state))?.ready();
        let (ready, sent) = tokio::join!(timeout(ANSWER_LIMIT, ready), self.send_all());
        ready?.and(sent)
    }

    async fn send_all(&self) -> io::Result<()> {
        let send = || locked(&self.state).watchdog.as_mut().map_or(Ok(true), Link::send);
        wait_until(ANSWER_LIMIT, send).await?.then_some(()).ok_or(io::ErrorKind::TimedOut.into())
    }

    /// One that is merely slow is never replaced: it would take the closing of its pipe for our death.
    fn ensure_watchdog<'a>(&self, state: &'a mut State) -> io::Result<&'a mut Link> {
        if state.watchdog.as_ref().is_none_or(Link::is_gone) {
            let watchdog = state.watchdog.insert(Link::start(&self.home, &self.id)?);
            watchdog.tell(&Message::Watch { run: self.run, runner: self.runner.clone() });
            // If we die part of the way through, it still undoes the newest first, and finds the rest in the journal.
            state.leases.iter().rev().for_each(|held| watchdog.tell(&Message::taken(&held.lease)));
        }
        state.watchdog.as_mut().ok_or(io::ErrorKind::NotFound.into())
    }

    /// Tells the watchdog that we are responsive, and replaces it if it has been killed.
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

    /// The newest first.
    pub(super) fn leases_of(&self, holder: Holder) -> Vec<Held> {
        locked(&self.state).leases.iter().rev().filter(|held| held.lease.holder == holder).cloned().collect()
    }

    /// Leaves the leases that are still open to the watchdog. If there are none, it waits for the watchdog to exit.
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
