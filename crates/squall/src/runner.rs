//! Wires a scenario to the engine and the journal. Every command that injects a fault goes through here.

use std::collections::BTreeSet;
use std::sync::{Arc, Mutex, PoisonError};

use futures_util::StreamExt;
use rand::TryRng;
use rand::rngs::SysRng;
use serde_json::json;
use squall_core::event::{Event, RunEnd, Sink};
use squall_core::fault::{Effect, Resources, Reversal, StateFolder};
use squall_core::policy::{Grants, Need};
use squall_core::result::RunResult;
use squall_core::scenario::{ClusterView, Scenario};
use squall_core::words::quote;
use squall_core::{Error, ErrorKind};
use squall_engine::{PlannedFault, Setting};
use squall_journal::{Ending, NewRun, RunType, Status};
use squall_k8s::{Access, HALT_CONFIG_MAP, HaltState};
use tokio::sync::watch;

use crate::audit::AuditLog;
use crate::failure::{CommandResult, Failure};
use crate::home::Home;
use crate::load::Loaded;
use crate::state::{Patience, Recorder, Session, Store, held_by};
use crate::{output, signals};

pub(crate) const ONLY_PLANNED: &str = "it has `dryRun: true`, so it is only planned: no faults and no load";

/// In a row, when a run looks for a halt in a cluster.
const TOLERATED_FAILED_LOOKS: usize = 5;

/// Resolves a scenario's targets. Changes nothing, and does not need the journal.
pub(crate) async fn plan(loaded: &Loaded, grants: &Grants) -> Result<Vec<PlannedFault>, Error> {
    // A login may take longer than finding a target is given. What lacks a grant is left to the plan to say.
    if loaded.scenario.experiment.uses_cluster()
        && let Err(error) = Access::new(grants).log_in().await
        && error.kind == ErrorKind::Failed
    {
        return Err(error);
    }
    squall_engine::plan(&loaded.scenario, &loaded.folder, grants, &resources(loaded, grants)).await
}

/// All that is done with a scenario that has `dryRun`. Gives its targets.
pub(crate) async fn rehearse(loaded: &Loaded, grants: &Grants) -> CommandResult<Vec<String>> {
    let faults = plan(loaded, grants).await?;
    let redactor = &loaded.scenario.redactor;
    let allowed = faults.iter().try_for_each(|fault| grants.check(&fault.needs));
    allowed.map_err(|why| Failure::refused(redactor.redact(&why)))?;
    Ok(faults.iter().flat_map(|fault| &fault.targets).map(|target| redactor.redact(target)).collect())
}

fn resources(loaded: &Loaded, grants: &Grants) -> Resources {
    let mut resources = loaded.resources.clone();
    let access = Arc::new(Access::new(grants));
    resources.insert(Arc::new(ClusterView(access.clone())));
    resources.insert(access);
    if let Ok(home) = Home::locate() {
        resources.insert(Arc::new(StateFolder(home)));
    }
    resources
}

/// What comes before any run: sweeps up after dead runners, and drops old history.
pub(crate) async fn tidy(store: &Store) -> CommandResult<()> {
    let cleanup = store.sweep(Patience::SkipRetries).await?;
    cleanup.show_undone();
    for stuck in &cleanup.left_behind {
        output::warning(&format!(
            "run {} left something behind: {}",
            stuck.id,
            output::describe_leftover(&stuck.id, &stuck.leftover)
        ));
    }
    store.prune()
}

/// Refuses a scenario that policy, `halt` or another run's claim would stop, before anything of it starts.
pub(crate) async fn admit(store: &Store, loaded: &Loaded, grants: &Grants) -> CommandResult<()> {
    if store.control.is_halted() {
        return Err(Failure::refused("Squall is halted, and refuses new faults").help("run `squall resume`"));
    }
    let needs: Vec<Need> = loaded.scenario.needs.iter().map(|(need, _)| need.clone()).collect();
    let plans = plan(loaded, grants).await;
    let found = plans.iter().flatten().flat_map(|planned| planned.needs.clone());
    // A halt is the reason to give, whatever else is wrong.
    match Access::new(grants).refuse_if_halted(&needs.into_iter().chain(found).collect::<Vec<_>>()).await {
        Ok(hidden) => hidden.iter().for_each(|namespace| warn_of_hidden_halt(namespace)),
        Err(error) if plans.is_ok() || error.kind == ErrorKind::Unsafe => return Err(error.into()),
        Err(_) => {}
    }
    if let Err(Error { kind: ErrorKind::Occupied { claim }, message: why, .. }) = &plans
        && let Some(id) = store.with(|journal| journal.claimant(std::slice::from_ref(claim)))?
    {
        return Err(Failure::refused(format!(
            "{}: {}",
            why.split(';').next().unwrap_or_default(),
            held_by(&id)
        )));
    }
    for (fault, planned) in loaded.scenario.outline.faults.iter().zip(plans?) {
        let refuse = |why: String| {
            Failure::refused(loaded.scenario.redactor.redact(&format!("fault {}: {why}", quote(&fault.name))))
        };
        grants.check(&planned.needs).map_err(refuse)?;
        if let Some(id) = store.with(|journal| journal.claimant(&planned.claims))? {
            return Err(refuse(held_by(&id)));
        }
    }
    let takes_leases = !loaded.scenario.commands.is_empty()
        || loaded.scenario.outline.faults.iter().any(|fault| fault.reversal == Reversal::Leased);
    if takes_leases && squall_os::takes_namespace_down() {
        output::warning(
            "the watchdog cannot outlive this process, whose container ends with it (it is PID 1, or that one's only job)\n\
             help: keep SQUALL_HOME on a volume, and run `squall recover` if the container is killed",
        );
    }
    Ok(())
}

/// Once for each namespace, however many runs this process makes.
pub(crate) fn warn_of_hidden_halt(namespace: &str) {
    static TOLD: Mutex<BTreeSet<String>> = Mutex::new(BTreeSet::new());
    if TOLD.lock().unwrap_or_else(PoisonError::into_inner).insert(namespace.to_owned()) {
        output::warning(&format!(
            "`squall halt --context` cannot stop this Squall in namespace {}, because it may not read the halt there\n\
             help: let it `get` the ConfigMap `{HALT_CONFIG_MAP}` in that namespace",
            quote(namespace)
        ));
    }
}

/// Stops the run once a namespace in which it acts is halted.
async fn heed_cluster_halt(
    session: &Session,
    setting: &Setting,
    scenario: &Scenario,
) -> std::convert::Infallible {
    if let Some(access) = setting.resources.get::<Access>().filter(|_| scenario.experiment.uses_cluster()) {
        access.watch_halts(scenario.needs.iter().map(|(need, _)| need));
        let mut states = std::pin::pin!(access.halt_states());
        let mut failures = 0;
        let mut has_warned = false;
        while let Some((namespace, state)) = states.next().await {
            failures = if state.is_err() { failures + 1 } else { 0 };
            match state {
                Ok(HaltState::Halted(_)) => {
                    session.stop(RunEnd::Interrupted {
                        reason: format!("by `squall halt` in namespace {}", quote(&namespace)),
                    });
                    break;
                }
                Err(error)
                    if failures >= TOLERATED_FAILED_LOOKS && !std::mem::replace(&mut has_warned, true) =>
                {
                    output::warning(&format!(
                        "this run may miss a `squall halt` in namespace {}: {error}",
                        quote(&namespace)
                    ));
                }
                _ => {}
            }
        }
    }
    std::future::pending().await
}

pub(crate) struct Runner {
    store: Arc<Store>,
    grants: Grants,
    audit: AuditLog,
    signal: watch::Sender<Option<String>>,
}

impl Runner {
    pub(crate) fn new(store: Arc<Store>, grants: Grants) -> CommandResult<Self> {
        squall_os::raise_descriptor_limit();
        Ok(Self { audit: AuditLog::open(&store.home)?, store, grants, signal: signals::channel()? })
    }

    /// Names, for the audit log, where the runs' events are sent.
    pub(crate) fn streaming_to(mut self, sinks: Option<String>) -> Self {
        self.audit.stream = sinks;
        self
    }

    /// Waits for a signal or `interrupt`, and gives the reason.
    pub(crate) async fn interrupted(&self) -> String {
        let mut signal = self.signal.subscribe();
        let reason = signal.wait_for(Option::is_some).await;
        reason.ok().and_then(|reason| reason.clone()).unwrap_or_default()
    }

    /// Rolls every run back, as a signal does.
    pub(crate) fn interrupt(&self, reason: &str) {
        self.signal.send_modify(|first| _ = first.get_or_insert_with(|| reason.to_owned()));
    }

    /// One whole run of a scenario that has been admitted.
    pub(crate) async fn run(
        &self,
        id: String,
        loaded: &Loaded,
        seed: Option<u64>,
        follower: &mut dyn Sink,
    ) -> CommandResult<RunResult> {
        let session = self.begin(id, RunType::Run, &loaded.scenario)?;
        if let Err(failure) = session.mark_active(loaded.scenario.outline.length()) {
            session.end(&failed(&failure)).await;
            return Err(failure);
        }
        let mut result = self.perform(&session, loaded, seed, follower).await?;
        // An interrupt can make a run fail as it starts. It is still an interrupt, which stops the runs to come.
        if let RunEnd::Failed { reason, .. } | RunEnd::Refused { reason } = &result.outcome
            && let Some(interrupt @ RunEnd::Interrupted { .. }) = session.stop_requests().borrow().clone()
        {
            result.warnings.push(reason.clone());
            result.outcome = interrupt;
        }
        Ok(result)
    }

    /// Puts a run on record, as `starting`.
    pub(crate) fn begin(
        &self,
        id: String,
        run_type: RunType,
        scenario: &Scenario,
    ) -> CommandResult<Arc<Session>> {
        let (kind, params) = match scenario.outline.faults.as_slice() {
            [only] => (only.kind.clone(), only.params.clone()),
            all => {
                let faults: Vec<_> = all
                    .iter()
                    .map(|fault| json!({ "name": fault.name, "kind": fault.kind, "params": fault.params }))
                    .collect();
                ("scenario".to_owned(), json!({ "faults": faults }))
            }
        };
        let run = NewRun { id, run_type, name: scenario.experiment.name.clone(), kind, params };
        Session::begin(&self.store, &run, self.signal.subscribe())
    }

    /// Runs it, judges it, and ends its record.
    pub(crate) async fn perform(
        &self,
        session: &Arc<Session>,
        loaded: &Loaded,
        seed: Option<u64>,
        follower: &mut dyn Sink,
    ) -> CommandResult<RunResult> {
        let result = self.play(session, loaded, seed, follower).await;
        let ending = match &result {
            Ok(result) => {
                self.audit.record(session.run_type, &loaded.source.name, result);
                ending(session, result)
            }
            Err(failure) => failed(failure),
        };
        session.end(&ending).await;
        result
    }

    pub(crate) fn grants(&self) -> &Grants {
        &self.grants
    }

    pub(crate) fn setting(&self, session: &Arc<Session>, loaded: &Loaded, seed: u64) -> Setting {
        Setting {
            run_id: session.id.clone(),
            seed,
            folder: loaded.folder.clone(),
            grants: self.grants.clone(),
            ledger: session.clone(),
            env: vec![("SQUALL_BIN".to_owned(), squall_os::own_binary().into())],
            resources: resources(loaded, &self.grants),
            stop: session.stop_requests(),
        }
    }

    async fn play(
        &self,
        session: &Arc<Session>,
        loaded: &Loaded,
        seed: Option<u64>,
        follower: &mut dyn Sink,
    ) -> CommandResult<RunResult> {
        let setting = self.setting(session, loaded, self::seed(seed)?);
        let mut recorder = Recorder::start(&self.store, session.key, loaded.scenario.experiment.faults.len() == 1)?;
        let mut sinks = Both(&mut recorder, follower);
        let events = tokio::select! {
            biased;
            events = squall_engine::run(&loaded.scenario, &setting, &mut sinks) => events,
            never = heed_cluster_halt(session, &setting, &loaded.scenario) => match never {},
        };
        let mut result =
            squall_core::judge::judge(&events).ok_or_else(|| Failure::error("the run left no record"))?;
        if let Err(why) = recorder.finish().await {
            result.warnings.push(format!("`squall report` will not have all of this run: {why}"));
        }
        Ok(result)
    }
}

fn failed(failure: &Failure) -> Ending {
    Ending { status: Status::Failed, error: Some(failure.message.clone()), verdict: None }
}

fn ending(session: &Session, result: &RunResult) -> Ending {
    let (status, error) = match &result.outcome {
        RunEnd::Completed => (Status::Undone, None),
        RunEnd::Interrupted { reason } => (Status::Undone, Some(format!("interrupted ({reason})"))),
        RunEnd::Failed { reason, .. } | RunEnd::Refused { reason } => (Status::Failed, Some(reason.clone())),
    };
    Ending {
        status,
        error,
        verdict: Some(result.verdict)
            .filter(|_| session.run_type == RunType::Run && result.outcome == RunEnd::Completed),
    }
}

pub(crate) struct Both<'a>(pub(crate) &'a mut dyn Sink, pub(crate) &'a mut dyn Sink);

impl Sink for Both<'_> {
    fn event(&mut self, event: &Event) {
        self.0.event(event);
        self.1.event(event);
    }

    fn measurement(&mut self, fault: usize, effect: &Effect) {
        self.0.measurement(fault, effect);
        self.1.measurement(fault, effect);
    }
}

/// A random one is small enough to survive tools that read JSON numbers as floats.
pub(crate) fn seed(given: Option<u64>) -> CommandResult<u64> {
    given.map_or_else(|| random().map(|bits| bits >> 16), Ok)
}

/// Sixteen hexadecimal digits.
pub(crate) fn new_id() -> CommandResult<String> {
    random().map(|bits| format!("{bits:016x}"))
}

pub(crate) fn random() -> CommandResult<u64> {
    SysRng
        .try_next_u64()
        .map_err(|error| Failure::error(format!("the system gives no random numbers: {error}")))
}
