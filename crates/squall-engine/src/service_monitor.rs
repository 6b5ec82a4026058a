//! The state that service supervisors share with the current run, through which they report exits and restarts.
//!
//! A search keeps its services up across trials, so the monitor is a resource that each trial borrows.

use std::collections::{BTreeMap, VecDeque};
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use squall_core::address::HostPort;
use squall_core::event::EventKind;
use tokio::sync::watch;
use tokio::time::Instant;

/// Further warnings are dropped after this many, since a service in a crash loop never stops giving them.
const MOST_WARNINGS: usize = 64;
/// How long after a fault's command an exit may still be its doing. A command such as `kill` returns before the process
/// that it has signalled is gone.
const TIME_TO_SHUT_DOWN: Duration = Duration::from_secs(2);

#[derive(Default)]
pub(crate) struct ServiceMonitor {
    state: Mutex<State>,
    /// Has one receiver for each restart that the end of the run waits for.
    restarts: watch::Sender<()>,
}

/// A guard that keeps the run from ending, and so from being judged, until it is dropped.
pub(crate) type HeldEnd = watch::Receiver<()>;

#[derive(Default)]
struct State {
    has_services: bool,
    has_seen_a_fault: bool,
    /// The `ready` address of each service whose command is still running.
    addresses: BTreeMap<String, HostPort>,
    pending_events: VecDeque<EventKind>,
    warnings: usize,
    /// Describes the first service that is gone for good although no fault killed it.
    dead_service: Option<String>,
    /// The faults that run commands, each with the time at which it was in place. That is `None` until it is.
    commands: BTreeMap<usize, Option<Instant>>,
}

impl ServiceMonitor {
    fn lock(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Clears all state, because the services are about to be started afresh.
    pub(crate) fn reset(&self, has_services: bool) {
        *self.lock() = State { has_services, ..State::default() };
    }

    pub(crate) fn has_services(&self) -> bool {
        self.lock().has_services
    }

    pub(crate) fn hold_the_end(&self) -> HeldEnd {
        self.restarts.subscribe()
    }

    /// Waits until each service that is being restarted is ready again, or has failed to be.
    pub(crate) async fn await_restarts(&self) {
        self.restarts.closed().await;
    }

    /// Sets a service's `ready` address, or removes it with `None` once the service's command has ended.
    pub(crate) fn set_address(&self, service: &str, address: Option<&HostPort>) {
        let addresses = &mut self.lock().addresses;
        addresses.remove(service);
        addresses.extend(address.map(|address| (service.to_owned(), address.clone())));
    }

    pub(crate) fn addresses(&self) -> BTreeMap<String, HostPort> {
        self.lock().addresses.clone()
    }

    pub(crate) fn has_run_commands(&self) -> bool {
        !self.lock().commands.is_empty()
    }

    pub(crate) fn post(&self, kind: EventKind) {
        self.lock().pending_events.push_back(kind);
    }

    pub(crate) fn warn(&self, message: String) {
        let mut state = self.lock();
        state.warnings += 1;
        if state.warnings <= MOST_WARNINGS {
            state.pending_events.push_back(EventKind::Warning { message });
        }
    }

    pub(crate) fn take_events(&self) -> VecDeque<EventKind> {
        std::mem::take(&mut self.lock().pending_events)
    }

    /// Records that a service is gone for good, unless it exited with status 0 before any fault and so only finished
    /// its job.
    pub(crate) fn note_gone(&self, description: String, is_clean: bool) {
        let mut state = self.lock();
        if !is_clean || state.has_seen_a_fault {
            state.dead_service.get_or_insert(description);
        }
    }

    pub(crate) fn dead_service(&self) -> Option<String> {
        self.lock().dead_service.clone()
    }

    pub(crate) fn inject_begins(&self) {
        let mut state = self.lock();
        state.has_seen_a_fault = true;
        state.commands.clear();
    }

    pub(crate) fn commands_begin(&self, fault: usize) {
        self.lock().commands.insert(fault, None);
    }

    pub(crate) fn commands_end(&self, fault: usize) {
        self.lock().commands.entry(fault).and_modify(|ended| *ended = Some(Instant::now()));
    }

    /// Whether a fault's commands are running or have just finished. There is no way to know which processes they
    /// signal.
    pub(crate) fn may_be_the_work_of_a_command(&self) -> bool {
        self.lock()
            .commands
            .values()
            .any(|ended| ended.is_none_or(|ended| ended.elapsed() < TIME_TO_SHUT_DOWN))
    }
}
