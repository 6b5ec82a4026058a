//! Ends runs that other processes own.

use std::convert::Infallible;
use std::time::Duration;

use squall_core::exit::Exit;
use squall_core::fault::Leftover;
use squall_journal::{Run, Status, Stop};
use squall_os::{Signal, wait_until};

use super::sweep::{Stuck, failures};
use super::{Cleanup, Owner, RunStatus, Store};
use crate::failure::Result;

/// How long a runner may take to notice a stop request, and then to end. After that it is killed and its leases are
/// undone.
const NOTICE_LIMIT: Duration = Duration::from_secs(15);
const END_LIMIT: Duration = Duration::from_secs(600);
const DEATH_LIMIT: Duration = Duration::from_secs(5);

impl Store {
    /// Stops the runs, and returns once each is undone or known to be stuck. A run that has already ended is not an
    /// error.
    pub async fn stop_runs(&self, runs: &[Run], stop: Stop) -> Result<Cleanup> {
        let living: Vec<&Run> = runs.iter().filter(|run| self.owner(run) == Owner::Alive).collect();
        for run in &living {
            if self.control.request(run.key, stop).is_err() {
                let _ = run.owner.signal(Signal::TERM);
            }
        }
        let mut cleanup = Cleanup::default();
        for run in runs {
            if self.await_end(run, stop).await {
                // What its runner has just failed to undo is left to the watchdog.
                let leases = self.with(|journal| journal.leases(run.key))?;
                cleanup.extend(
                    match failures(run, &leases).filter(|_| living.iter().any(|lived| lived.key == run.key)) {
                        Some(failures) => failures,
                        None => self.close_orphan(run).await?,
                    },
                );
                self.control.forget_run(run.key);
            } else {
                let change = "its runner is still there".to_owned();
                let error = "it does not answer, and could not be killed".to_owned();
                let leftover = Leftover { change, error, by_hand: format!("kill -KILL {}", run.owner.pid) };
                cleanup.left_behind.push(Stuck { id: run.id.clone(), leftover });
            }
        }
        Ok(cleanup)
    }

    /// The status of each run after `stop_runs`. `exit` is the exit code of that cleanup.
    pub fn statuses_after_stop(&self, runs: &[Run], exit: Exit) -> Result<Vec<RunStatus>> {
        let stand = |run: &Run| {
            // A run that ended a moment ago may have been pruned by now.
            let mut record =
                self.status(self.with(|journal| journal.run(&run.id))?.unwrap_or(run.clone()))?;
            // On a full disk the journal may lack the record of an undo that was seen to succeed.
            if exit == Exit::Success && record.status == Status::Stuck {
                (record.status, record.error, record.left_behind) = (Status::Undone, None, Vec::new());
            }
            Ok(record)
        };
        runs.iter().map(stand).collect()
    }

    async fn await_end(&self, run: &Run, stop: Stop) -> bool {
        let is_gone = || self.owner(run) == Owner::Gone;
        let is_frozen = || run.owner.is_stopped().unwrap_or(false);
        if within(NOTICE_LIMIT, || is_gone() || is_frozen() || !self.control.is_pending(run.key, stop)).await
        {
            within(END_LIMIT, || is_gone() || is_frozen()).await;
        }
        is_gone() || (run.owner.signal(Signal::KILL).is_ok() && within(DEATH_LIMIT, is_gone).await)
    }

    /// Closes a run's leases without undoing them, for when a person has done that by hand.
    pub fn forget_leases(&self, run: &Run) -> Result<()> {
        Ok(self.with(|journal| {
            journal.leases(run.key)?.iter().try_for_each(|lease| journal.drop_lease(lease.key))
        })?)
    }
}

async fn within(limit: Duration, condition: impl Fn() -> bool) -> bool {
    wait_until(limit, || Ok::<_, Infallible>(condition())).await == Ok(true)
}
