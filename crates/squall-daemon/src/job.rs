//! A scheduled scenario, and one run of it.

use std::sync::Arc;
use std::time::Duration;

use serde_json::{Value, json};
use squall_compat::zookoo_metrics::LoadMeter;
use squall_core::event::{Event, EventKind, RunEnd, Sink};
use squall_core::exit::Exit;
use squall_core::result::RunResult;
use squall_core::scenario::{Recurrence, Schedule};
use squall_runner::files::Loaded;
use squall_runner::{Failure, Notice, Result, Runner};

use super::last_runs::LastRuns;
use super::log::Log;

pub(crate) struct Job {
    pub(crate) loaded: Loaded,
    pub(crate) schedule: Schedule,
    pub(crate) file: String,
}

impl Job {
    /// Returns `None` for a scenario without a schedule.
    pub(crate) fn new(loaded: Loaded) -> Option<Arc<Self>> {
        let schedule = loaded.scenario.schedule.clone()?;
        Some(Arc::new(Self { file: loaded.source.name.clone(), schedule, loaded }))
    }

    pub(crate) fn name(&self) -> &str {
        &self.loaded.scenario.experiment.name
    }

    pub(crate) fn namespaces(&self) -> impl Iterator<Item = &str> {
        self.loaded.scenario.needs.iter().filter_map(|(need, _)| need.namespace())
    }

    /// The fields of a log line about this job, together with `more`.
    pub(crate) fn fields(&self, more: Value) -> Value {
        let mut fields = json!({ "name": self.name() });
        if !self.loaded.scenario.labels.is_empty() {
            fields["labels"] = json!(self.loaded.scenario.labels);
        }
        super::log::merged(fields, more)
    }
}

pub(crate) enum Attempt {
    Ran(Box<RunResult>),
    /// The scenario has `dryRun`, so it was only planned. The list holds its targets.
    Planned(Vec<String>),
    NotStarted(Failure),
}

impl Attempt {
    pub(crate) const RESULTS: [&str; 8] =
        ["held", "violated", "inconclusive", "error", "refused", "interrupted", "left_behind", "planned"];

    pub(crate) fn exit(&self) -> Exit {
        match self {
            Self::Ran(result) => result.exit(),
            Self::Planned(_) => Exit::Success,
            Self::NotStarted(failure) => failure.exit,
        }
    }

    /// The outcome as one of the words in `RESULTS`.
    pub(crate) fn word(&self) -> &'static str {
        match self.exit() {
            _ if matches!(self, Self::Planned(_)) => "planned",
            Exit::Success => "held",
            Exit::Violated => "violated",
            Exit::Inconclusive => "inconclusive",
            Exit::Error => "error",
            Exit::Refused => "refused",
            Exit::Interrupted => "interrupted",
            Exit::LeftBehind => "left_behind",
        }
    }

    pub(crate) fn result(&self) -> Option<&RunResult> {
        if let Self::Ran(result) = self { Some(result) } else { None }
    }

    pub(crate) fn describe(&self, job: &Job, took: Duration) -> Value {
        let (reason, more) = match self {
            Self::NotStarted(failure) => (failure.to_string(), Value::Null),
            Self::Planned(targets) => {
                (squall_runner::ONLY_PLANNED.to_owned(), json!({ "dryRun": true, "targets": targets }))
            }
            Self::Ran(result) => {
                let reason = match &result.outcome {
                    RunEnd::Completed => &result.reason,
                    RunEnd::Interrupted { reason }
                    | RunEnd::Refused { reason }
                    | RunEnd::Failed { reason, .. } => reason,
                };
                let effects: Vec<_> = result.fault_log.iter().map(|fault| &fault.effect.detail).collect();
                (
                    reason.clone(),
                    json!({ "runId": result.run_id, "effects": effects, "warnings": result.warnings }),
                )
            }
        };
        let reason = job.loaded.scenario.redactor.redact(&reason);
        let own = json!({ "result": self.word(), "reason": reason, "seconds": took.as_secs_f64() });
        job.fields(super::log::merged(own, more))
    }
}

/// Admits and runs one job when the scheduler says that it is due.
pub(crate) struct Dispatcher {
    pub(crate) runner: Runner,
    pub(crate) last_runs: LastRuns,
    pub(crate) log: Log,
}

impl Dispatcher {
    pub(crate) async fn attempt(&self, job: &Job, meter: Option<LoadMeter>) -> Attempt {
        self.try_run(job, meter).await.unwrap_or_else(Attempt::NotStarted)
    }

    async fn try_run(&self, job: &Job, meter: Option<LoadMeter>) -> Result<Attempt> {
        let admission = &self.runner.admission;
        if job.loaded.scenario.dry_run {
            return self
                .unless_interrupted(squall_runner::rehearse(&job.loaded, &admission.grants))
                .await
                .map(Attempt::Planned);
        }
        admission.store.tidy().await?;
        let admitted = self.unless_interrupted(admission.admit(&job.loaded)).await?;
        if matches!(job.schedule.recurrence, Recurrence::Every(_)) {
            self.last_runs.record(job.name()).await;
        }
        let result = self
            .runner
            .run(squall_runner::new_id()?, admitted, None, &mut Announcer { job, log: &self.log, meter })
            .await?;
        result.left_behind.iter().for_each(|leftover| {
            self.runner.invocation().notify(Notice::LeftBehind { run: &result.run_id, leftover })
        });
        Ok(Attempt::Ran(Box::new(result)))
    }

    /// Runs `work` until the daemon is interrupted. The work must change nothing, because it may be dropped half-way.
    async fn unless_interrupted<T>(&self, work: impl Future<Output = Result<T>>) -> Result<T> {
        tokio::select! {
            done = work => done,
            reason = self.runner.interrupted() => Err(Failure::new(Exit::Interrupted, reason)),
        }
    }
}

struct Announcer<'a> {
    job: &'a Job,
    log: &'a Log,
    meter: Option<LoadMeter>,
}

impl Sink for Announcer<'_> {
    fn event(&mut self, event: &Event) {
        if let Some(meter) = &self.meter {
            meter.follow(&event.kind);
        }
        match &event.kind {
            EventKind::RunStarted(start) => {
                self.log.info("runStarted", self.job.fields(json!({ "runId": start.run_id })))
            }
            EventKind::FaultUnderway { fault, targets } | EventKind::FaultStarted { fault, targets } => {
                let name = if matches!(event.kind, EventKind::FaultStarted { .. }) {
                    "faultStarted"
                } else {
                    "faultUnderway"
                };
                let fault =
                    self.job.loaded.scenario.experiment.faults.get(*fault).map(|fault| &fault.outline.name);
                self.log.info(name, self.job.fields(json!({ "fault": fault, "targets": targets })));
            }
            _ => {}
        }
    }
}
