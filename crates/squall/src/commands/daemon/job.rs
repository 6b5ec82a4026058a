//! A scheduled scenario, and one run of it.

use std::path::PathBuf;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use serde_json::{Value, json};
use squall_compat::zookoo_metrics::LoadMeter;
use squall_core::diagnostic::Source;
use squall_core::event::{Event, EventKind, RunEnd, Sink};
use squall_core::exit::Exit;
use squall_core::fault::Resources;
use squall_core::policy::Grants;
use squall_core::result::RunResult;
use squall_core::scenario::{Recurrence, Scenario, Schedule};

use super::last_runs::LastRuns;
use super::log::Log;
use crate::failure::{CommandResult, Failure};
use crate::load::Loaded;
use crate::output;
use crate::runner::{self, Runner};
use crate::state::Store;

pub(super) struct Job {
    pub(super) scenario: Scenario,
    pub(super) schedule: Schedule,
    pub(super) file: String,
    folder: PathBuf,
}

impl Job {
    /// `None` without a schedule.
    pub(super) fn new(Loaded { scenario, source, folder, .. }: Loaded) -> Option<Arc<Self>> {
        let schedule = scenario.schedule.clone()?;
        Some(Arc::new(Self { scenario, schedule, file: source.name.clone(), folder }))
    }

    pub(super) fn name(&self) -> &str {
        &self.scenario.experiment.name
    }

    pub(super) fn namespaces(&self) -> impl Iterator<Item = &str> {
        self.scenario.needs.iter().filter_map(|(need, _)| need.namespace())
    }

    /// The fields of a log line about it.
    pub(super) fn fields(&self, more: Value) -> Value {
        let mut fields = json!({ "name": self.name() });
        if !self.scenario.labels.is_empty() {
            fields["labels"] = json!(self.scenario.labels);
        }
        super::log::merged(fields, more)
    }
}

pub(super) enum Attempt {
    Ran(Box<RunResult>),
    /// It has `dryRun`. These are its targets.
    Planned(Vec<String>),
    NotStarted(Failure),
}

impl Attempt {
    pub(super) const RESULTS: [&str; 8] =
        ["held", "violated", "inconclusive", "error", "refused", "interrupted", "left_behind", "planned"];

    pub(super) fn exit(&self) -> Exit {
        match self {
            Self::Ran(result) => result.exit(),
            Self::Planned(_) => Exit::Success,
            Self::NotStarted(failure) => failure.exit,
        }
    }

    /// One of `RESULTS`.
    pub(super) fn word(&self) -> &'static str {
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

    pub(super) fn result(&self) -> Option<&RunResult> {
        if let Self::Ran(result) = self { Some(result) } else { None }
    }

    pub(super) fn describe(&self, job: &Job, took: Duration) -> Value {
        let (reason, more) = match self {
            Self::NotStarted(failure) => (failure.message.as_str(), Value::Null),
            Self::Planned(targets) => (runner::ONLY_PLANNED, json!({ "dryRun": true, "targets": targets })),
            Self::Ran(result) => {
                let reason = match &result.outcome {
                    RunEnd::Completed => &result.reason,
                    RunEnd::Interrupted { reason }
                    | RunEnd::Refused { reason }
                    | RunEnd::Failed { reason, .. } => reason,
                };
                let effects: Vec<_> = result.fault_log.iter().map(|fault| &fault.effect.detail).collect();
                (
                    reason.as_str(),
                    json!({ "runId": result.run_id, "effects": effects, "warnings": result.warnings }),
                )
            }
        };
        let reason = job.scenario.redactor.redact(reason);
        let own = json!({ "result": self.word(), "reason": reason, "seconds": took.as_secs_f64() });
        job.fields(super::log::merged(own, more))
    }
}

/// What every run needs.
pub(super) struct Workshop {
    pub(super) store: Arc<Store>,
    pub(super) runner: Runner,
    pub(super) grants: Grants,
    pub(super) last_runs: LastRuns,
    pub(super) log: Log,
}

impl Workshop {
    pub(super) async fn attempt(&self, job: &Job, meter: Option<LoadMeter>) -> Attempt {
        self.try_run(job, meter).await.unwrap_or_else(Attempt::NotStarted)
    }

    async fn try_run(&self, job: &Job, meter: Option<LoadMeter>) -> CommandResult<Attempt> {
        let loaded = Loaded {
            bases: Vec::new(),
            scenario: job.scenario.clone(),
            source: Rc::new(Source { name: job.file.clone(), text: String::new() }),
            folder: job.folder.clone(),
            resources: Resources::default(),
        };
        if job.scenario.dry_run {
            return self
                .unless_interrupted(runner::rehearse(&loaded, &self.grants))
                .await
                .map(Attempt::Planned);
        }
        runner::tidy(&self.store).await?;
        self.unless_interrupted(runner::admit(&self.store, &loaded, &self.grants)).await?;
        if matches!(job.schedule.recurrence, Recurrence::Every(_)) {
            self.last_runs.record(job.name()).await;
        }
        let result = self
            .runner
            .run(runner::new_id()?, &loaded, None, &mut Announcer { job, log: &self.log, meter })
            .await?;
        result.left_behind.iter().for_each(|left| output::left_behind(&result.run_id, left));
        Ok(Attempt::Ran(Box::new(result)))
    }

    /// Only for work that changes nothing, and so may be dropped half-way.
    async fn unless_interrupted<T>(&self, work: impl Future<Output = CommandResult<T>>) -> CommandResult<T> {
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
                let fault = self.job.scenario.outline.faults.get(*fault).map(|fault| &fault.name);
                self.log.info(name, self.job.fields(json!({ "fault": fault, "targets": targets })));
            }
            _ => {}
        }
    }
}
