//! One run's record, lock, leases and watchdog, as managed by the process that owns the run.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use async_trait::async_trait;
use jiff::Timestamp;
use squall_core::Cause;
use squall_core::event::RunEnd;
use squall_core::fault::{Holder, Injecting, Ledger, Leftover, Made, Undo};
use squall_core::words::quote;
use squall_core::{Error, failed};
use squall_journal::{Lock, NewRun, RecordedEnd, RunKey, RunType, Stop};
use squall_os::{ProcessId, error_text};
use tokio::sync::watch;

use super::guarded::GuardedLeases;
use super::undoer::{Held, Undone};
use super::watchdog::FROZEN;
use super::{Store, locked};
use crate::failure::{Failure, Result};
use crate::notice::Notice;

/// How often the session checks for stop requests and sends the watchdog a heartbeat.
const TICK: Duration = Duration::from_millis(50);

/// A run in progress, as its owning process holds it: its journal record, lock, leases and watchdog.
pub struct Session {
    pub id: String,
    pub key: RunKey,
    pub run_type: RunType,
    store: Arc<Store>,
    lock: Mutex<Option<Lock>>,
    leases: Arc<GuardedLeases>,
    stop: watch::Sender<Option<RunEnd>>,
}

impl Session {
    /// Records the run, and from then on turns signals and other processes' requests into a stop.
    pub fn begin(
        store: &Arc<Store>,
        run: &NewRun,
        signal: watch::Receiver<Option<String>>,
    ) -> Result<Arc<Self>> {
        let owner = ProcessId::own().map_err(|error| {
            Failure::error(format!("cannot identify this process: {}", error_text(&error)))
        })?;
        let (key, lock) =
            store.with(|journal| journal.begin_run(run, &owner)).map_err(|error| match error {
                squall_journal::Error::Taken(id) if id == run.id => {
                    Failure::error(format!("the id {} is already in use", quote(&id)))
                        .because(Cause::IdInUse)
                        .help("choose another --uid")
                }
                squall_journal::Error::Taken(id) => {
                    Failure::refused(format!("the proxy {} is already prepared, as {id}", quote(&run.name)))
                        .help(format!("choose another --name, or run `squall revoke {id}`"))
                }
                error => error.into(),
            })?;
        let session = Arc::new(Self {
            id: run.id.clone(),
            key,
            run_type: run.run_type,
            store: store.clone(),
            lock: Mutex::new(Some(lock)),
            leases: Arc::new(GuardedLeases::new(store.home.clone(), run.id.clone(), key, owner)),
            stop: watch::Sender::new(None),
        });
        // Checking only after the run is recorded ensures that a concurrent `halt` either sees the run or is seen by
        // it.
        session.heed(&signal);
        tokio::spawn(session.clone().attend(signal));
        Ok(session)
    }

    pub fn stop_requests(&self) -> watch::Receiver<Option<RunEnd>> {
        self.stop.subscribe()
    }

    /// Asks the run to end early. Only the first request counts.
    pub fn stop(&self, end: RunEnd) {
        self.stop.send_modify(|stop| _ = stop.get_or_insert(end));
    }

    async fn attend(self: Arc<Self>, mut signal: watch::Receiver<Option<String>>) {
        while locked(&self.lock).is_some() {
            self.heed(&signal);
            self.leases.keep_alive().await;
            let _ = tokio::time::timeout(TICK, signal.changed()).await;
        }
    }

    fn heed(&self, signal: &watch::Receiver<Option<String>>) {
        if let Some(reason) = signal.borrow().clone() {
            self.stop(RunEnd::Interrupted { reason });
        }
        self.take_requests();
    }

    fn take_requests(&self) {
        let control = &self.store.control;
        let is_halted = || self.run_type != RunType::Prepare && control.is_halted();
        let reason = match control.take_request(self.key).or_else(|| is_halted().then_some(Stop::Halt)) {
            None => return,
            Some(Stop::Destroy) if self.run_type != RunType::Run => return self.stop(RunEnd::Completed),
            Some(Stop::Destroy) => "by `squall destroy`",
            Some(Stop::Halt) => "by `squall halt`",
            Some(Stop::Expired) => FROZEN,
        };
        self.stop(RunEnd::Interrupted { reason: reason.to_owned() });
    }

    /// Records that the run is active. `term` is how long it is meant to stay active.
    pub fn mark_active(&self, term: Option<Duration>) -> Result<()> {
        Ok(self.store.with(|journal| journal.mark_active(self.key, deadline(term)))?)
    }

    /// Records the end of the run. The watchdog stays only to retry failed undos.
    pub async fn end(&self, ending: &RecordedEnd) {
        let recorded = self.store.with(|journal| journal.end_run(self.key, ending));
        if let Err(error) = &recorded {
            self.store
                .invocation
                .notify(Notice::Warning(failed!("the end of the run could not be recorded: {error}")));
        }
        locked(&self.lock).take();
        self.leases.end(recorded.is_ok()).await;
    }
}

#[async_trait]
impl Ledger for Session {
    async fn record(&self, holder: Holder, undo: Undo, term: Option<Duration>) -> Result<Injecting, Error> {
        let unsaved = |why: String| {
            Error::failed(format!("its undo could not be put on record, so nothing was changed: {why}"))
        };
        let unwatched = |error| unsaved(format!("the watchdog could not start: {}", error_text(&error)));
        self.leases.secure().await.map_err(unwatched)?;
        self.take_requests();
        if self.stop.borrow().is_some() {
            return Err(Error::failed("the run is ending"));
        }
        let recorded =
            self.store.with(|journal| journal.record_lease(self.key, holder, undo, deadline(term)));
        let (lease, lock) = recorded.map_err(|error| match error {
            squall_journal::Error::Taken(id) => held_by(&id),
            error => unsaved(error.to_string()),
        })?;
        let store = self.store.clone();
        let leases = self.leases.clone();
        let key = lease.key;
        tracing::debug!(?holder, action = lease.undo.action, "lease {key} is on record");
        leases.add(Held::new(lease, &store.control));
        let injecting = Injecting::new(move |made| {
            match made {
                Made::Possibly => {
                    leases.finish_injection(key);
                    // If this write fails, the undo merely assumes that the injection was broken off.
                    let _ = store.with(|journal| journal.finish_injection(key));
                }
                Made::Nothing => {
                    leases.close(key);
                    store.record_undo(key, None);
                }
            }
            drop(lock);
        });
        if let Err(error) = self.leases.secure().await {
            injecting.withdraw();
            return Err(unsaved(format!("the watchdog did not take it: {}", error_text(&error))));
        }
        Ok(injecting)
    }

    async fn release(&self, holder: Holder) -> Vec<Leftover> {
        // If this process was frozen, the run must learn of it before it can come to a verdict.
        self.take_requests();
        let mut leftovers = Vec::new();
        for held in self.leases.leases_of(holder) {
            let undone = self.store.undoer.carry_out_held(&held).await;
            if undone == Ok(Undone::ByAnother) {
                // Only the watchdog undoes a living run's lease, and its stop request may have been deleted.
                self.stop(RunEnd::Interrupted { reason: FROZEN.to_owned() });
            }
            let leftover = undone.err();
            if leftover.is_none() {
                self.leases.close(held.lease.key);
            }
            self.store.record_undo(held.lease.key, leftover.as_ref().map(|left| left.error.as_str()));
            leftovers.extend(leftover);
        }
        leftovers
    }
}

/// The refusal for a target that another run has claimed.
pub(crate) fn held_by(id: &str) -> Error {
    Error::refused(format!("its target is already held by run {id}"))
        .with_help(format!("wait for that to end, or run `squall destroy {id}`"))
}

fn deadline(term: Option<Duration>) -> Option<Timestamp> {
    Timestamp::now().checked_add(term?).ok()
}
