//! Carries out leases. The runner, `destroy`, the watchdog and the sweep all come through `carry_out`.

use std::convert::Infallible;
use std::time::Duration;

use serde::Serialize;
use squall_core::event::{Event, Outcome as Ended, What};
use squall_core::exit::Exit;
use squall_core::fault::{Holder, Leftover};
use squall_journal::{Ending, Lease, Run, Status};
use squall_os::wait_until;
use tokio::time::timeout;

use super::Store;
use crate::failure::Outcome;
use crate::output;

/// Longer than any kind's own limits add up to.
const UNDO_LIMIT: Duration = Duration::from_secs(600);
pub(super) const RUNNER_DIED: &str = "its runner died";

/// Whether a sweep waits its turn at an undo that has failed, and that someone else is trying again just now.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Patience {
    WaitForRetries,
    SkipRetries,
}

/// What came of undoing some leases.
#[derive(Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Cleanup {
    pub(crate) undone: Vec<Change>,
    pub(crate) left_behind: Vec<Stuck>,
}

#[derive(Serialize)]
pub(crate) struct Change {
    pub(crate) id: String,
    pub(crate) change: String,
}

#[derive(Serialize)]
pub(crate) struct Stuck {
    pub(crate) id: String,
    #[serde(flatten)]
    pub(crate) leftover: Leftover,
}

impl Cleanup {
    pub(crate) fn extend(&mut self, other: Self) {
        self.undone.extend(other.undone);
        self.left_behind.extend(other.left_behind);
    }

    pub(crate) fn show_undone(&self) {
        for Change { id, change } in &self.undone {
            output::notice(&squall_core::words::printable(&format!(
                "undid a change that {id} had left ({change})"
            )));
        }
    }

    /// Says on stderr what was undone and what remains.
    pub(crate) fn show(&self) -> Exit {
        self.show_undone();
        self.left_behind.iter().for_each(|stuck| output::left_behind(&stuck.id, &stuck.leftover));
        if self.left_behind.is_empty() { Exit::Success } else { Exit::LeftBehind }
    }
}

impl Store {
    /// Undoes one change and closes its lease. It needs the journal neither to be readable nor writable.
    ///
    /// `Ok(false)` if someone else had done it.
    pub(super) async fn carry_out(&self, lease: &Lease) -> Result<bool, Leftover> {
        let leftover = |error: String| Leftover { error, ..lease.leftover("") };
        // If no lock can be made at all, nobody else holds one, and the undo matters more.
        let mut lock = Ok(None);
        let take_turn = || {
            lock = self.control.try_lock_lease(lease.key);
            Ok::<_, Infallible>(!matches!(lock, Ok(None)))
        };
        if wait_until(UNDO_LIMIT, take_turn).await != Ok(true) {
            return Err(leftover("another Squall process is at work on it, and does not finish".to_owned()));
        }
        let injection = match self.with(|journal| journal.lease(lease.key)) {
            Ok(None) => {
                self.control.forget_lease(lease.key);
                return Ok(false);
            }
            Ok(Some(current)) => current.injection,
            Err(_) => lease.injection,
        };
        let undone = timeout(UNDO_LIMIT, self.registry.carry_out(&lease.undo, injection)).await;
        // A write that fails leaves the lease open, and it is merely carried out once more.
        match undone.unwrap_or_else(|_| Err("the undo did not finish within 10 minutes".to_owned())) {
            Ok(()) => {
                let _ = self.with(|journal| journal.close_lease(lease.key));
                Ok(true)
            }
            Err(error) => {
                let _ = self.with(|journal| journal.fail_lease(lease.key, &error));
                Err(leftover(error))
            }
        }
    }

    /// Undoes a run's leases, the newest first and past any that fail.
    pub(super) async fn undo_run(&self, run: &Run) -> Outcome<Cleanup> {
        let mut cleanup = Cleanup::default();
        for lease in self.with(|journal| journal.leases(run.key))? {
            match self.carry_out(&lease).await {
                Ok(true) => cleanup.undone.push(Change { id: run.id.clone(), change: lease.undo.change }),
                Ok(false) => {}
                Err(leftover) => cleanup.left_behind.push(Stuck { id: run.id.clone(), leftover }),
            }
        }
        Ok(cleanup)
    }

    /// Cleans up after a run whose owner is gone, and ends its record if the owner did not.
    pub(super) async fn close_orphan(&self, run: &Run) -> Outcome<Cleanup> {
        let cleanup = self.undo_run(run).await?;
        // On a full disk this fails, and is left to a later sweep.
        let _ = self.with(|journal| {
            if journal.run(&run.id)?.is_none_or(|now| now.ended_at.is_some()) {
                return Ok(());
            }
            let status = if run.status == Status::Starting { Status::Failed } else { Status::Undone };
            journal
                .end_run(run.key, &Ending { status, error: Some(RUNNER_DIED.to_owned()), verdict: None })?;
            let events = journal.events(run.key)?;
            journal.append_events(
                run.key,
                events.len(),
                &closing_events(&events, &journal.leases(run.key)?),
                None,
            )
        });
        Ok(cleanup)
    }

    /// Cleans up after every run whose owner is gone, and tries failed undos again.
    pub(crate) async fn sweep(&self, patience: Patience) -> Outcome<Cleanup> {
        let mut cleanup = Cleanup::default();
        for run in
            self.with(|journal| journal.open_runs())?.iter().filter(|run| !self.control.owner_lives(run.key))
        {
            let is_busy = |lease: &Lease| matches!(self.control.try_lock_lease(lease.key), Ok(None));
            let leases = self.with(|journal| journal.leases(run.key))?;
            let skipped = failures(run, &leases)
                .filter(|_| patience == Patience::SkipRetries && leases.iter().any(is_busy));
            cleanup.extend(match skipped {
                Some(failures) => failures,
                None => self.close_orphan(run).await?,
            });
        }
        Ok(cleanup)
    }
}

/// A run's open leases as what it left behind, if there are some and each has been tried.
pub(super) fn failures(run: &Run, leases: &[Lease]) -> Option<Cleanup> {
    let left_behind =
        leases.iter().map(|lease| Stuck { id: run.id.clone(), leftover: lease.leftover("") }).collect();
    (!leases.is_empty() && leases.iter().all(|lease| lease.error.is_some()))
        .then_some(Cleanup { undone: Vec::new(), left_behind })
}

/// The events that a dead runner still owed its log. They get the time of its last one.
fn closing_events(events: &[Event], still_open: &[Lease]) -> Vec<Event> {
    let Some(last) = events.last().filter(|last| !matches!(last.what, What::RunEnded { .. })) else {
        return Vec::new();
    };
    let mut in_place = Vec::new();
    for event in events {
        match event.what {
            What::FaultStarting { fault } => in_place.push(fault),
            What::FaultEnded { fault, .. } => in_place.retain(|other| *other != fault),
            _ => {}
        }
    }
    let leftover = |lease: &Lease| lease.leftover("it is not known to be undone");
    let faults = in_place.into_iter().map(|fault| {
        let leftovers =
            still_open.iter().filter(|lease| lease.holder == Holder::Fault(fault)).map(leftover).collect();
        What::FaultEnded { fault, leftovers }
    });
    let others = still_open
        .iter()
        .filter(|lease| !matches!(lease.holder, Holder::Fault(_)))
        .map(leftover)
        .map(What::LeftBehind);
    let end = What::RunEnded { outcome: Ended::Interrupted { reason: RUNNER_DIED.to_owned() } };
    faults.chain(others).chain([end]).map(|what| Event { at: last.at, what }).collect()
}
