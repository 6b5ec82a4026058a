//! Runs an admitted scenario with a record in the journal. Every command that injects a fault goes through here.

use std::convert::Infallible;
use std::sync::Arc;

use futures_util::StreamExt;
use serde_json::json;
use squall_core::event::{Event, RunEnd, Sink};
use squall_core::fault::Effect;
use squall_core::output::Capture;
use squall_core::result::RunResult;
use squall_core::scenario::{Experiment, Scenario};
use squall_core::words::quote;
use squall_engine::{Echo, Purpose, Queries, RunContext, SharedEnvironment};
use squall_journal::{NewRun, RecordedEnd, RunType, SearchRole, Status};
use squall_k8s::{Access, HaltState};
use tokio::sync::watch;

use crate::admission::{self, Admission, Admitted};
use crate::audit::AuditLog;
use crate::failure::{Failure, Result};
use crate::invocation::Invocation;
use crate::notice::Notice;
use crate::store::{Recorder, Session};
use crate::{random, signals};

/// A run warns that it may miss a halt once this many looks for one have failed in a row.
const TOLERATED_FAILED_LOOKS: usize = 5;

pub struct Runner {
    pub admission: Admission,
    audit: AuditLog,
    signal: watch::Sender<Option<String>>,
}

/// How one run is made.
#[derive(Clone, Copy)]
pub(crate) struct RunOptions<'a> {
    pub(crate) purpose: Purpose,
    /// `None` draws a random seed.
    pub(crate) seed: Option<u64>,
    /// The environment to run in. With `None`, the run starts and stops its scenario's own.
    pub(crate) shared: Option<&'a SharedEnvironment>,
}

impl Runner {
    /// From here on, a signal rolls the runs back in place of ending the process.
    pub fn new(admission: Admission) -> Result<Self> {
        squall_os::raise_descriptor_limit();
        Ok(Self { audit: AuditLog::open(&admission.store.home)?, admission, signal: signals::channel()? })
    }

    /// Names, for the audit log, where the runs' events are sent.
    pub fn streaming_to(mut self, sinks: Option<String>) -> Self {
        self.audit.stream = sinks;
        self
    }

    pub fn invocation(&self) -> &Invocation {
        &self.admission.store.invocation
    }

    /// Waits for a signal or for `interrupt`, and returns the reason.
    pub async fn interrupted(&self) -> String {
        let mut signal = self.signal.subscribe();
        let reason = signal.wait_for(Option::is_some).await;
        reason.ok().and_then(|reason| reason.clone()).unwrap_or_default()
    }

    /// Rolls every run back, as a signal does.
    pub fn interrupt(&self, reason: &str) {
        self.signal.send_modify(|first| _ = first.get_or_insert_with(|| reason.to_owned()));
    }

    /// Makes one whole run, and judges it. `follower` sees its events as they happen.
    pub async fn run(
        &self,
        id: String,
        admitted: Admitted<'_>,
        seed: Option<u64>,
        follower: &mut dyn Sink,
    ) -> Result<RunResult> {
        self.run_with(
            id,
            None,
            admitted,
            RunOptions { purpose: Purpose::Verdict, seed, shared: None },
            follower,
        )
        .await
    }

    pub(crate) async fn run_with(
        &self,
        id: String,
        role: Option<SearchRole>,
        admitted: Admitted<'_>,
        options: RunOptions<'_>,
        follower: &mut dyn Sink,
    ) -> Result<RunResult> {
        let experiment = &admitted.loaded().scenario.experiment;
        let session = self.begin(id, RunType::Run, experiment, role)?;
        if let Err(failure) = session.mark_active(experiment.term()) {
            session.end(&failed(&failure)).await;
            return Err(failure);
        }
        let mut result = self.perform(&session, admitted, options, follower).await?;
        // An interrupt can make a run fail as it starts. It is still an interrupt, which stops the runs to come.
        if let RunEnd::Failed { reason, .. } | RunEnd::Refused { reason } = &result.outcome
            && let Some(interrupt @ RunEnd::Interrupted { .. }) = session.stop_requests().borrow().clone()
        {
            result.warnings.push(reason.clone());
            result.outcome = interrupt;
        }
        Ok(result)
    }

    /// Puts a run on record, with the status `starting`.
    pub(crate) fn begin(
        &self,
        id: String,
        run_type: RunType,
        experiment: &Experiment,
        role: Option<SearchRole>,
    ) -> Result<Arc<Session>> {
        let (kind, params) = match experiment.outline().faults.as_slice() {
            [only] => (only.kind.clone(), only.params.clone()),
            all => {
                let faults = all
                    .iter()
                    .map(|fault| json!({ "name": fault.name, "kind": fault.kind, "params": fault.params }));
                ("scenario".to_owned(), json!({ "faults": faults.collect::<Vec<_>>() }))
            }
        };
        let run = NewRun { id, run_type, name: experiment.name.clone(), kind, params, role };
        Session::begin(&self.admission.store, &run, self.signal.subscribe())
    }

    /// Runs the scenario of a session that has begun, judges it, and ends its record.
    pub(crate) async fn perform(
        &self,
        session: &Arc<Session>,
        admitted: Admitted<'_>,
        options: RunOptions<'_>,
        follower: &mut dyn Sink,
    ) -> Result<RunResult> {
        let result = self.play(session, admitted, options, follower).await;
        let end = match &result {
            Ok(result) => {
                if let Err(failure) =
                    self.audit.record(session.run_type, &admitted.loaded().source.name, result)
                {
                    self.invocation().notify(Notice::Warning(*failure.error));
                }
                recorded_end(session, result)
            }
            Err(failure) => failed(failure),
        };
        session.end(&end).await;
        result
    }

    pub(crate) fn context(
        &self,
        session: &Arc<Session>,
        admitted: Admitted<'_>,
        purpose: Purpose,
        seed: u64,
    ) -> RunContext {
        let loaded = admitted.loaded();
        let grants = &self.admission.grants;
        let invocation = self.invocation().clone();
        let mut redactor = loaded.scenario.redactor.clone();
        loaded.scenario.commands.iter().for_each(|(_, command)| redactor.hide_in_command(command.expose()));
        redactor.hide_in_words(&invocation.typed.command);
        RunContext {
            run_id: session.id.clone(),
            purpose,
            seed,
            folder: loaded.folder.clone(),
            grants: grants.clone(),
            redactor,
            ledger: session.clone(),
            term: loaded.scenario.experiment.term(),
            env: vec![("SQUALL_BIN".to_owned(), squall_os::own_binary().into())],
            resources: admission::resources(loaded, grants),
            redirector: Some(Arc::new(squall_redirect::Mover)),
            echo: if purpose == Purpose::Verdict { self.invocation().echo } else { Echo::Nowhere },
            announce: Arc::new(move |text| invocation.notify(Notice::Note(text))),
            queries: Queries::default(),
            stop: session.stop_requests(),
        }
    }

    async fn play(
        &self,
        session: &Arc<Session>,
        admitted: Admitted<'_>,
        RunOptions { purpose, seed, shared }: RunOptions<'_>,
        follower: &mut dyn Sink,
    ) -> Result<RunResult> {
        let scenario = &admitted.loaded().scenario;
        let context = self.context(session, admitted, purpose, random::seed(seed)?);
        let mut recorder =
            Recorder::start(&self.admission.store, session.key, scenario.experiment.faults.len() == 1)?;
        let control = self.admission.store.control.clone();
        let answering = recorder.answer_requests(control, session.key, context.queries.clone());
        let sinks = &mut Both(&mut recorder, follower);
        let run = async {
            match shared {
                Some(shared) => {
                    squall_engine::run_shared(shared, &scenario.experiment, &context, sinks).await
                }
                None => squall_engine::run(scenario, &context, sinks).await,
            }
        };
        let events = tokio::select! {
            biased;
            events = run => events,
            never = answering => match never {},
            never = self.heed_cluster_halt(session, &context, scenario) => match never {},
        };
        let mut result = squall_core::judge::judge(&events)
            .map(squall_compat::with_impacts)
            .ok_or_else(|| Failure::error("the run left no record"))?;
        tracing::info!(run = session.id, "judged {}: {}", result.verdict.name(), result.reason);
        if let Err(error) = recorder.finish().await {
            result.warnings.push(format!("`squall report` will not have all of this run: {error}"));
        }
        Ok(result)
    }

    /// Stops the run once a namespace in which it acts is halted.
    async fn heed_cluster_halt(
        &self,
        session: &Session,
        context: &RunContext,
        scenario: &Scenario,
    ) -> Infallible {
        if let Some(access) = Access::among(&context.resources).filter(|_| scenario.uses_cluster()) {
            access.watch_halts(scenario.needs.iter().map(|(need, _)| need));
            let mut states = std::pin::pin!(access.halt_states());
            let mut failures = 0;
            let mut has_warned = false;
            while let Some((namespace, state)) = states.next().await {
                failures = if state.is_err() { failures + 1 } else { 0 };
                let halt = format!("`squall halt` in namespace {}", quote(&namespace));
                match state {
                    Ok(HaltState::Halted(_)) => {
                        session.stop(RunEnd::Interrupted { reason: format!("by {halt}") });
                        break;
                    }
                    Err(error)
                        if failures >= TOLERATED_FAILED_LOOKS
                            && !std::mem::replace(&mut has_warned, true) =>
                    {
                        self.invocation()
                            .notify(Notice::Warning(error.context(format!("this run may miss a {halt}"))));
                    }
                    _ => {}
                }
            }
        }
        std::future::pending().await
    }
}

fn failed(failure: &Failure) -> RecordedEnd {
    RecordedEnd { status: Status::Failed, error: Some(failure.to_string()), verdict: None }
}

fn recorded_end(session: &Session, result: &RunResult) -> RecordedEnd {
    let (status, error) = match &result.outcome {
        RunEnd::Completed => (Status::Undone, None),
        RunEnd::Interrupted { reason } => (Status::Undone, Some(format!("interrupted ({reason})"))),
        RunEnd::Failed { reason, .. } | RunEnd::Refused { reason } => (Status::Failed, Some(reason.clone())),
    };
    let is_judged = session.run_type == RunType::Run && result.outcome == RunEnd::Completed;
    RecordedEnd { status, error, verdict: is_judged.then_some(result.verdict) }
}

/// A sink that passes everything on to two others.
pub struct Both<'a>(pub &'a mut dyn Sink, pub &'a mut dyn Sink);

impl Sink for Both<'_> {
    fn event(&mut self, event: &Event) {
        self.0.event(event);
        self.1.event(event);
    }

    fn measurement(&mut self, fault: usize, effect: &Effect) {
        self.0.measurement(fault, effect);
        self.1.measurement(fault, effect);
    }

    fn logs(&mut self, logs: &[Capture]) {
        self.0.logs(logs);
        self.1.logs(logs);
    }
}
