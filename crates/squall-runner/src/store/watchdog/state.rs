//! The leases that a watchdog holds, and how it carries them out.
//!
//! It opens the journal only after it has tried every undo, so no damage to the journal can stop or delay one.

use std::collections::{BTreeMap, BTreeSet};
use std::convert::Infallible;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use squall_core::fault::Injection;
use squall_journal::{Control, Journal, Lease, Run, RunKey, Stop};
use squall_os::{ProcessId, Signal, wait_until};

use super::message::Message;
use crate::invocation::Invocation;
use crate::store::undoer::{Held, Undoer};
use crate::store::{Owner, Store};

/// How long a frozen runner may keep the journal locked.
const WRITE_LOCK_LIMIT: Duration = Duration::from_secs(1);
/// A runner's pipe closes a moment before its lock does.
const LOCK_LAG: Duration = Duration::from_secs(5);

pub(super) struct WatchdogState {
    invocation: Invocation,
    home: PathBuf,
    id: String,
    control: Control,
    undoer: Undoer,
    watched: Option<(RunKey, ProcessId)>,
    /// The open leases by key, which puts the oldest first.
    open: BTreeMap<i64, Held>,
    /// The keys of the leases that are undone, although the journal may still list them.
    closed: BTreeSet<i64>,
}

impl WatchdogState {
    pub(super) fn new(invocation: &Invocation, home: PathBuf, id: &str) -> Self {
        let control = Control::new(&home);
        Self {
            invocation: invocation.clone(),
            home,
            id: id.to_owned(),
            undoer: Undoer::new(control.clone(), invocation.registry.clone()),
            control,
            watched: None,
            open: BTreeMap::new(),
            closed: BTreeSet::new(),
        }
    }

    pub(super) fn hear(&mut self, message: Message) {
        match message {
            Message::Watch { run, runner } => self.watched = Some((run, runner)),
            Message::Taken(lease) => self.hold((*lease).into()),
            Message::Injected(key) => {
                self.open.entry(key).and_modify(|held| held.lease.injection = Injection::Finished);
            }
            Message::Closed(key) => self.close(key),
            Message::Beat | Message::Dismissed => {}
        }
    }

    fn hold(&mut self, lease: Lease) {
        self.open.insert(lease.key, Held::new(lease, &self.control));
    }

    fn close(&mut self, key: i64) {
        self.open.remove(&key);
        self.closed.insert(key);
    }

    /// Whether every lease is closed, by this process or by another.
    pub(super) fn is_done(&self) -> bool {
        self.open.values().all(Held::is_closed)
    }

    pub(super) fn is_overdue(&self) -> bool {
        self.open
            .values()
            .any(|held| held.lease.deadline.is_some_and(|deadline| deadline <= Timestamp::now()))
    }

    pub(super) fn is_runner_stopped(&self) -> bool {
        self.watched.as_ref().is_some_and(|(_, runner)| runner.is_stopped().unwrap_or(false))
    }

    /// Undoes a frozen runner's leases. The runner ends when it wakes.
    pub(super) async fn take_over(&mut self) {
        let Some((run, runner)) = self.watched.clone() else { return };
        let is_under_way = |Held { lease, .. }: &Held| {
            lease.injection == Injection::BrokenOff
                || matches!(self.control.try_lock_lease(lease.key), Ok(None))
        };
        // A runner that would go on injecting when it wakes, or that blocks the journal, must be killed.
        if self.control.request(run, Stop::Expired).is_err() || self.open.values().any(is_under_way) {
            let _ = runner.signal(Signal::KILL);
            return;
        }
        self.undo_held().await;
        let Some((store, run)) = self.open_journal() else { return };
        if store.with(|journal| journal.is_write_locked(WRITE_LOCK_LIMIT)) {
            let _ = runner.signal(Signal::KILL);
        } else {
            self.record(&store, &run);
        }
    }

    /// Undoes what a runner that is gone has left, and ends the run's record if the runner did not.
    pub(super) async fn clean_up(&mut self) {
        self.undo_held().await;
        let Some((store, run)) = self.open_journal() else { return };
        let untold = self.record(&store, &run);
        if wait_until(LOCK_LAG, || Ok::<_, Infallible>(store.owner(&run) != Owner::Alive)).await != Ok(true) {
            return;
        }
        for lease in untold {
            if store.carry_out(&lease).await.is_err() {
                self.hold(lease);
            }
        }
        store.end_orphan(&run);
    }

    /// Tries to undo each lease, newest first and continuing after failures.
    async fn undo_held(&mut self) {
        for (key, mut held) in std::mem::take(&mut self.open).into_iter().rev() {
            match self.undoer.carry_out_held(&held).await {
                Ok(_) => self.close(key),
                Err(leftover) => {
                    held.lease.error = Some(leftover.error);
                    held.renew_receipt(&self.control);
                    self.open.insert(key, held);
                }
            }
        }
    }

    /// Opens the journal and finds the run. `None` if the journal is gone or damaged, or has lost the run.
    fn open_journal(&self) -> Option<(Arc<Store>, Run)> {
        let store = Journal::exists(&self.home).then(|| Store::open(&self.invocation))?.ok()?;
        let run = store.find(&self.id).ok()?;
        self.watched.as_ref().is_none_or(|(key, _)| *key == run.key).then_some((store, run))
    }

    /// Records the outcome of the undos in the journal, and returns the leases there that the runner never sent to the
    /// watchdog.
    fn record(&self, store: &Store, run: &Run) -> Vec<Lease> {
        let Ok(leases) = store.with(|journal| journal.leases(run.key)) else { return Vec::new() };
        let unlisted = self.closed.iter().filter(|key| leases.iter().all(|lease| lease.key != **key));
        unlisted.for_each(|key| self.control.forget_lease(*key));
        let mut untold = Vec::new();
        for lease in leases {
            match self.open.get(&lease.key) {
                Some(held) => held.lease.error.iter().for_each(|why| store.record_undo(lease.key, Some(why))),
                None if self.closed.contains(&lease.key) => store.record_undo(lease.key, None),
                None => untold.push(lease),
            }
        }
        untold
    }
}
