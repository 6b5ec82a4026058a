//! Cleans up after runs whose owners are gone, from the leases that the journal has for them.

use std::convert::Infallible;
use std::time::Duration;

use serde::Serialize;
use squall_core::event::{Event, EventKind, RunEnd};
use squall_core::exit::Exit;
use squall_core::fault::{Holder, Leftover};
use squall_journal::{Lease, RUNNER_DIED, RecordedEnd, Run, Status};
use squall_os::wait_until;

use super::undoer::Undone;
use super::{Owner, Store};
use crate::failure::Result;
use crate::invocation::Invocation;
use crate::notice::Notice;

/// How long a sweep waits silently for a killed runner to exit. It then says so, and waits up to `DYING_LIMIT` more.
const QUIET_WAIT: Duration = Duration::from_secs(1);
const DYING_LIMIT: Duration = Duration::from_secs(60);

/// Whether a sweep waits for a failed undo that another process is retrying right now, or skips it.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Patience {
    WaitForRetries,
    SkipRetries,
}

/// The outcome of undoing some leases.
#[derive(Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Cleanup {
    pub undone: Vec<Change>,
    pub left_behind: Vec<Stuck>,
}

/// A change that was undone.
#[derive(Serialize)]
pub struct Change {
    pub id: String,
    pub change: String,
}

/// A change that could not be undone.
#[derive(Serialize)]
pub struct Stuck {
    pub id: String,
    #[serde(flatten)]
    pub leftover: Leftover,
}

impl Cleanup {
    pub fn extend(&mut self, other: Self) {
        self.undone.extend(other.undone);
        self.left_behind.extend(other.left_behind);
    }

    pub fn tell_undone(&self, invocation: &Invocation) {
        self.undone
            .iter()
            .for_each(|Change { id, change }| invocation.notify(Notice::Undone { run: id, change }));
    }

    /// Reports what was undone and what remains, and returns the matching exit code.
    pub fn tell(&self, invocation: &Invocation) -> Exit {
        self.tell_undone(invocation);
        for Stuck { id, leftover } in &self.left_behind {
            invocation.notify(Notice::LeftBehind { run: id, leftover });
        }
        if self.left_behind.is_empty() { Exit::Success } else { Exit::LeftBehind }
    }
}

impl Store {
    /// Undoes a change that was found in the journal, and closes its lease. The journal need not be writable.
    pub(super) async fn carry_out(&self, lease: &Lease) -> Result<Undone, Leftover> {
        let turn = self.undoer.lock_for_undo(lease).await?;
        let Some(lease) =
            self.with(|journal| journal.lease(lease.key)).unwrap_or_else(|_| Some(lease.clone()))
        else {
            self.control.forget_lease(lease.key);
            return Ok(Undone::ByAnother);
        };
        let undone = self.undoer.carry_out(&lease, &turn).await;
        self.record_undo(lease.key, undone.as_ref().err().map(|leftover| leftover.error.as_str()));
        undone
    }

    /// Closes the lease, or notes why its undo failed. If the write fails, the lease is left to a later sweep.
    pub(super) fn record_undo(&self, lease: i64, error: Option<&str>) {
        let _ = self.with(|journal| match error {
            None => journal.close_lease(lease),
            Some(error) => journal.fail_lease(lease, error),
        });
    }

    /// Undoes the leases of a run whose owner is gone, newest first and continuing after failures, and ends its record.
    pub(super) async fn close_orphan(&self, run: &Run) -> Result<Cleanup> {
        tracing::info!(
            run = run.id,
            "the owner of the run is gone, so its leases are undone from the journal"
        );
        let mut cleanup = Cleanup::default();
        for lease in self.with(|journal| journal.leases(run.key))? {
            match self.carry_out(&lease).await {
                Ok(Undone::ByUs) => {
                    cleanup.undone.push(Change { id: run.id.clone(), change: lease.undo.change })
                }
                Ok(Undone::ByAnother) => {}
                Err(leftover) => cleanup.left_behind.push(Stuck { id: run.id.clone(), leftover }),
            }
        }
        self.end_orphan(run);
        Ok(cleanup)
    }

    /// Ends the record of a run whose owner is gone, if the owner did not.
    pub(super) fn end_orphan(&self, run: &Run) {
        // On a full disk this fails, and is left to a later sweep.
        let _ = self.with(|journal| {
            if journal.run(&run.id)?.is_none_or(|now| now.ended_at.is_some()) {
                return Ok(());
            }
            let status = if run.status == Status::Starting { Status::Failed } else { Status::Undone };
            journal.end_run(
                run.key,
                &RecordedEnd { status, error: Some(RUNNER_DIED.to_owned()), verdict: None },
            )?;
            let events = journal.events(run.key)?;
            journal.append_events(
                run.key,
                events.len(),
                &closing_events(&events, &journal.leases(run.key)?),
                None,
            )
        });
    }

    /// Does what comes before any run: cleans up after dead runners, and drops old history.
    pub async fn tidy(&self) -> Result<()> {
        let cleanup = self.sweep(Patience::SkipRetries).await?;
        cleanup.tell_undone(&self.invocation);
        for Stuck { id, leftover } in &cleanup.left_behind {
            self.invocation.notify(Notice::StillLeftBehind { run: id, leftover });
        }
        self.prune()
    }

    /// Cleans up after every run whose owner is gone, and tries failed undos again.
    pub async fn sweep(&self, patience: Patience) -> Result<Cleanup> {
        let mut cleanup = Cleanup::default();
        for run in &self.with(|journal| journal.open_runs())? {
            match self.settled_owner(run).await {
                Owner::Alive => {}
                Owner::Dying => cleanup.left_behind.extend(self.held_up(run)?),
                Owner::Gone => cleanup.extend(self.sweep_orphan(run, patience).await?),
            }
        }
        Ok(cleanup)
    }

    /// The state of the run's owner, after waiting for one that is dying. A sweep right after `kill -9` would otherwise
    /// skip its run.
    async fn settled_owner(&self, run: &Run) -> Owner {
        let is_settled = || Ok::<_, Infallible>(self.owner(run) != Owner::Dying);
        if wait_until(QUIET_WAIT, is_settled).await != Ok(true) {
            self.invocation.notify(Notice::WaitingForKilledRunner { run: &run.id });
            let _ = wait_until(DYING_LIMIT, is_settled).await;
        }
        self.owner(run)
    }

    fn held_up(&self, run: &Run) -> Result<Vec<Stuck>> {
        let why = "its runner has been killed, but has not exited yet";
        let leases = self.with(|journal| journal.leases(run.key))?;
        Ok(leases.iter().map(|lease| Stuck { id: run.id.clone(), leftover: lease.leftover(why) }).collect())
    }

    async fn sweep_orphan(&self, run: &Run, patience: Patience) -> Result<Cleanup> {
        let is_busy = |lease: &Lease| matches!(self.control.try_lock_lease(lease.key), Ok(None));
        let leases = self.with(|journal| journal.leases(run.key))?;
        match failures(run, &leases)
            .filter(|_| patience == Patience::SkipRetries && leases.iter().any(is_busy))
        {
            Some(failures) => Ok(failures),
            None => self.close_orphan(run).await,
        }
    }
}

/// A run's open leases as leftovers, if it has some and the undo of each has been tried and has failed.
pub(super) fn failures(run: &Run, leases: &[Lease]) -> Option<Cleanup> {
    let left_behind =
        leases.iter().map(|lease| Stuck { id: run.id.clone(), leftover: lease.leftover("") }).collect();
    (!leases.is_empty() && leases.iter().all(|lease| lease.error.is_some()))
        .then_some(Cleanup { undone: Vec::new(), left_behind })
}

/// The events that a dead runner would have logged to close its run. They get the time of its last event.
fn closing_events(events: &[Event], still_open: &[Lease]) -> Vec<Event> {
    let Some(last) = events.last().filter(|last| !matches!(last.kind, EventKind::RunEnded { .. })) else {
        return Vec::new();
    };
    let mut in_place = Vec::new();
    for event in events {
        match event.kind {
            EventKind::FaultStarting { fault } => in_place.push(fault),
            EventKind::FaultEnded { fault, .. } => in_place.retain(|other| *other != fault),
            _ => {}
        }
    }
    let leftover = |lease: &Lease| lease.leftover("it is not known to be undone");
    let faults = in_place.into_iter().map(|fault| {
        let leftovers =
            still_open.iter().filter(|lease| lease.holder == Holder::Fault(fault)).map(leftover).collect();
        EventKind::FaultEnded { fault, leftovers }
    });
    let others = still_open
        .iter()
        .filter(|lease| !matches!(lease.holder, Holder::Fault(_)))
        .map(leftover)
        .map(EventKind::LeftBehind);
    let end = EventKind::RunEnded { outcome: RunEnd::Interrupted { reason: RUNNER_DIED.to_owned() } };
    faults.chain(others).chain([end]).map(|kind| Event { at: last.at, kind }).collect()
}
