//! One run, as the process that owns it keeps it on record: its lock, its leases and its watchdog.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use async_trait::async_trait;
use jiff::Timestamp;
use squall_core::event::Outcome as Ended;
use squall_core::fault::{FaultError, Holder, Injecting, Ledger, Leftover, Made, Undo};
use squall_core::words::quote;
use squall_journal::{Ending, Error, Lease, Lock, NewRun, RunKey, RunType, Stop};
use squall_os::{ProcessId, plain};
use tokio::sync::watch;

use super::Store;
use super::watchdog::{FROZEN, Watchdog};
use crate::failure::{Failure, Outcome};
use crate::output;

/// How often requests are looked for, and the watchdog is told that we are not frozen.
const TICK: Duration = Duration::from_millis(50);

pub(crate) struct Session {
    pub(crate) id: String,
    pub(crate) key: RunKey,
    pub(crate) run_type: RunType,
    store: Arc<Store>,
    lock: Mutex<Option<Lock>>,
    /// Our own copy, so that we can undo even if the journal is lost.
    leases: Mutex<Vec<Lease>>,
    /// Started ahead of the first lease.
    watchdog: tokio::sync::Mutex<Option<Watchdog>>,
    stop: watch::Sender<Option<Ended>>,
}

impl Session {
    /// Records the run, and from then on turns signals and other processes' requests into a stop.
    pub(crate) fn begin(
        store: &Arc<Store>,
        run: &NewRun,
        signal: watch::Receiver<Option<String>>,
    ) -> Outcome<Arc<Self>> {
        let owner = ProcessId::own()
            .map_err(|error| Failure::error(format!("cannot identify this process: {}", plain(&error))))?;
        let (key, lock) =
            store.with(|journal| journal.begin_run(run, &owner)).map_err(|error| match error {
                Error::Taken(id) if id == run.id => {
                    Failure::error(format!("the id {} is already in use", quote(&id)))
                        .help("choose another --uid")
                }
                Error::Taken(id) => {
                    Failure::refused(format!("the proxy {} is already prepared, as {id}", quote(&run.name)))
                        .help(&format!("choose another --name, or run `squall revoke {id}`"))
                }
                error => error.into(),
            })?;
        let session = Arc::new(Self {
            id: run.id.clone(),
            key,
            run_type: run.run_type,
            store: store.clone(),
            lock: Mutex::new(Some(lock)),
            leases: Mutex::default(),
            watchdog: tokio::sync::Mutex::default(),
            stop: watch::Sender::new(None),
        });
        // Only now that it is on record: a `halt` has either seen this run, or is seen by it.
        session.heed(&signal);
        tokio::spawn(session.clone().attend(signal));
        Ok(session)
    }

    pub(crate) fn stop_requests(&self) -> watch::Receiver<Option<Ended>> {
        self.stop.subscribe()
    }

    /// The first request counts.
    pub(crate) fn stop(&self, outcome: Ended) {
        self.stop.send_modify(|stop| _ = stop.get_or_insert(outcome));
    }

    async fn attend(self: Arc<Self>, mut signal: watch::Receiver<Option<String>>) {
        while locked(&self.lock).is_some() {
            self.heed(&signal);
            if let Some(watchdog) = &mut *self.watchdog.lock().await {
                watchdog.keep_alive().await;
            }
            let _ = tokio::time::timeout(TICK, signal.changed()).await;
        }
    }

    fn heed(&self, signal: &watch::Receiver<Option<String>>) {
        if let Some(reason) = signal.borrow().clone() {
            self.stop(Ended::Interrupted { reason });
        }
        self.take_requests();
    }

    fn take_requests(&self) {
        let control = &self.store.control;
        let is_halted = || self.run_type != RunType::Prepare && control.is_halted();
        let reason = match control.take_request(self.key).or_else(|| is_halted().then_some(Stop::Halt)) {
            None => return,
            Some(Stop::Destroy) if self.run_type != RunType::Run => return self.stop(Ended::Completed),
            Some(Stop::Destroy) => "by `squall destroy`",
            Some(Stop::Halt) => "by `squall halt`",
            Some(Stop::Expired) => FROZEN,
        };
        self.stop(Ended::Interrupted { reason: reason.to_owned() });
    }

    /// `term` is how long it is meant to stay so.
    pub(crate) fn mark_active(&self, term: Option<Duration>) -> Outcome<()> {
        Ok(self.store.with(|journal| journal.mark_active(self.key, deadline(term)))?)
    }

    /// Ends the record. The watchdog stays only to try failed undos again.
    pub(crate) async fn end(&self, ending: &Ending) {
        if let Err(error) = self.store.with(|journal| journal.end_run(self.key, ending)) {
            output::warning(&format!("the end of the run could not be recorded: {error}"));
        }
        locked(&self.lock).take();
        let is_clean = locked(&self.leases).is_empty();
        if let Some(watchdog) = self.watchdog.lock().await.take().filter(|_| is_clean) {
            watchdog.dismiss().await;
        }
    }
}

#[async_trait]
impl Ledger for Session {
    async fn record(
        &self,
        holder: Holder,
        undo: Undo,
        term: Option<Duration>,
    ) -> Result<Injecting, FaultError> {
        let unsaved = |why: String| {
            FaultError::Failed(format!("its undo could not be put on record, so nothing was changed: {why}"))
        };
        {
            let mut watchdog = self.watchdog.lock().await;
            if watchdog.is_none() {
                *watchdog = Some(Watchdog::start(&self.store.home, &self.id).await.map_err(unsaved)?);
            }
        }
        self.take_requests();
        if self.stop.borrow().is_some() {
            return Err(FaultError::Failed("the run is ending".to_owned()));
        }
        let recorded =
            self.store.with(|journal| journal.record_lease(self.key, holder, undo, deadline(term)));
        let (lease, lock) = recorded.map_err(|error| match error {
            Error::Taken(id) => FaultError::Refused(held_by(&id)),
            error => unsaved(error.to_string()),
        })?;
        let (store, key) = (self.store.clone(), lease.key);
        locked(&self.leases).push(lease);
        Ok(Injecting::new(move |made| {
            // Without this note the undo only takes more care.
            let _ = store.with(|journal| match made {
                Made::Possibly => journal.finish_injection(key),
                Made::Nothing => journal.close_lease(key),
            });
            drop(lock);
        }))
    }

    async fn release(&self, holder: Holder) -> Vec<Leftover> {
        // If we were frozen, the run must learn of it before it can come to a verdict.
        self.take_requests();
        let held: Vec<Lease> =
            locked(&self.leases).iter().rev().filter(|lease| lease.holder == holder).cloned().collect();
        let mut leftovers = Vec::new();
        for lease in held {
            match self.store.carry_out(&lease).await {
                Ok(_) => locked(&self.leases).retain(|open| open.key != lease.key),
                Err(leftover) => leftovers.push(leftover),
            }
        }
        leftovers
    }
}

/// The refusal for a target that another run has claimed.
pub(crate) fn held_by(id: &str) -> String {
    format!(
        "its target is already held by run {id}\nhelp: wait for that to end, or run `squall destroy {id}`"
    )
}

fn deadline(term: Option<Duration>) -> Option<Timestamp> {
    Timestamp::now().checked_add(term?).ok()
}

fn locked<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
