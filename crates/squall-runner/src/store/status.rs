//! The current status of a run, from what the journal last recorded together with its locks and leases.

use std::time::Duration;

use jiff::Timestamp;
use serde::Serialize;
use serde_json::Value;
use squall_core::fault::{Effect, Leftover};
use squall_core::result::Verdict;
use squall_journal::{RUNNER_DIED, Receipt, Run, RunType, Status, Stop};
use squall_os::wait_until;

use super::watchdog::FROZEN;
use super::{Owner, Store};
use crate::failure::{Failure, Result};

/// How long runners get to measure their faults anew.
const MEASURE_WAIT: Duration = Duration::from_secs(2);

/// A record of `squall status`. The field names are a public format.
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct RunStatus {
    pub id: String,
    #[serde(rename = "type")]
    pub run_type: RunType,
    pub name: String,
    pub kind: String,
    pub params: Value,
    pub status: Status,
    pub error: Option<String>,
    pub created_at: Timestamp,
    pub active_at: Option<Timestamp>,
    pub deadline: Option<Timestamp>,
    pub ended_at: Option<Timestamp>,
    /// The runner's process id, while the runner is alive.
    pub pid: Option<i32>,
    pub effect: Option<Effect>,
    /// Whether the runner was asked for the present effect and did not answer, so that `effect` is an older one.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub effect_is_stale: bool,
    pub verdict: Option<Verdict>,
    pub left_behind: Vec<Leftover>,
    /// Whether the runner has died, and nobody has tried to undo its leases yet.
    #[serde(skip)]
    pub awaits_watchdog: bool,
}

impl RunStatus {
    pub fn is_open(&self) -> bool {
        matches!(self.status, Status::Starting | Status::Active | Status::Stuck)
    }

    fn is_being_measured(&self) -> bool {
        let has_one_fault = self.effect.is_some() || self.run_type == RunType::Create;
        self.status == Status::Active && self.pid.is_some() && has_one_fault
    }
}

impl Store {
    /// Works out the current status of a run, without changing anything.
    pub fn status(&self, mut run: Run) -> Result<RunStatus> {
        let lives = self.owner(&run) == Owner::Alive;
        if run.ended_at.is_none() && !lives {
            // The run may have ended properly since its record was read.
            run = self.with(|journal| journal.run(&run.id))?.unwrap_or(run);
        }
        let open = self
            .with(|journal| journal.leases(run.key))?
            .into_iter()
            .filter(|lease| !lives || lease.error.is_some());
        let open: Vec<_> = open.collect();
        let awaits_watchdog = open.iter().any(|lease| lease.error.is_none());
        let left_behind: Vec<Leftover> = open
            .iter()
            .map(|lease| lease.leftover("its runner is gone, and it has not been undone"))
            .collect();
        let (status, error) = match left_behind.first() {
            Some(left) => (Status::Stuck, Some(format!("{}: {}", left.change, left.error))),
            None if run.ended_at.is_some() => (run.status, run.error),
            None if !lives && run.status == Status::Starting => {
                (Status::Failed, Some(RUNNER_DIED.to_owned()))
            }
            None if !lives => (Status::Undone, Some(RUNNER_DIED.to_owned())),
            None if self.control.is_pending(run.key, Stop::Expired)
                && self.with(|journal| journal.leases(run.key))?.is_empty() =>
            {
                (Status::Undone, Some(FROZEN.to_owned()))
            }
            None => (run.status, None),
        };
        Ok(RunStatus {
            id: run.id,
            run_type: run.run_type,
            name: run.name,
            kind: run.kind,
            params: run.params,
            status,
            error,
            created_at: run.created_at,
            active_at: run.active_at,
            deadline: run.deadline,
            ended_at: run.ended_at,
            pid: lives.then_some(run.owner.pid),
            effect: run.effect,
            effect_is_stale: false,
            verdict: run.verdict,
            left_behind,
            awaits_watchdog,
        })
    }

    /// Has the living runners among `statuses` measure their faults, and puts in the effects as they are now.
    pub async fn refresh_effects(&self, statuses: &mut [RunStatus]) -> Result<()> {
        let mut asked = Vec::new();
        for status in statuses.iter_mut().filter(|status| status.is_being_measured()) {
            let key = self.find(&status.id)?.key;
            asked.push((status, key, self.control.request_measurement(key).ok()));
        }
        let is_over = |key| !self.control.has_lock_file(key) && !self.control.owner_lives(key);
        let have_answered = || {
            let mut all = asked.iter();
            Ok::<_, Failure>(
                all.all(|(_, key, receipt)| receipt.as_ref().is_none_or(Receipt::is_closed) || is_over(*key)),
            )
        };
        wait_until(MEASURE_WAIT, have_answered).await?;
        for (status, key, receipt) in asked {
            let has_answered = receipt.as_ref().is_some_and(Receipt::is_closed);
            *status = self.status_of(&status.id)?;
            status.effect_is_stale = !has_answered && status.ended_at.is_none();
            if is_over(key) {
                // The request may have come just after the run removed its files.
                self.control.take_measure_request(key);
            }
        }
        Ok(())
    }

    pub fn status_of(&self, id: &str) -> Result<RunStatus> {
        self.status(self.find(id)?)
    }
}
