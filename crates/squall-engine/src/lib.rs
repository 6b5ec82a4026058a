//! Runs a scenario: proxies, services, the steady-state gate, the three phases, and rollback.
//!
//! The engine knows no fault kind and draws no report. All that it learns goes into the event log.
//! This crate is internal to the `squall` binary and offers no stable Rust API.

mod bench;
mod commands;
mod listeners;
mod load;
mod log;
mod observe;
mod plan;
mod probe;
mod redirect;
mod service;
mod service_board;
mod stage;
mod stall;
mod timeline;
mod tls;

use std::ffi::OsString;
use std::path::PathBuf;
use std::sync::Arc;

pub use self::tls::TlsFiles;
pub use bench::Bench;
pub use commands::EndCommands;
pub use plan::{PlannedFault, plan};
use squall_core::event::{Event, EventKind, RunEnd, Sink, Start};
use squall_core::fault::{Holder, Ledger, Resources};
use squall_core::outline::Mode;
use squall_core::policy::Grants;
use squall_core::scenario::Scenario;
use squall_core::scenario::folders::Owner;
use squall_core::words::quote;
use tokio::sync::watch;

use crate::listeners::Listeners;
use crate::load::Generator;
use crate::log::Log;
use crate::probe::Probes;
use crate::stage::Stage;

const UNHEALTHY: &str = "\nhelp: the system was unhealthy before any fault, so nothing was injected";

/// What a run needs besides its scenario.
#[derive(Clone)]
pub struct Setting {
    pub run_id: String,
    pub seed: u64,
    /// The scenario's folder.
    pub folder: PathBuf,
    pub grants: Grants,
    pub ledger: Arc<dyn Ledger>,
    /// Added to the environment of services and probe commands.
    pub env: Vec<(String, OsString)>,
    /// What faults may use besides the scenario's own proxies and services.
    pub resources: Resources,
    /// Holds an outcome once the run is to end early. `Completed` asks for that as its normal end.
    pub stop: watch::Receiver<Option<RunEnd>>,
}

impl Setting {
    /// The setting of one entry, whose folder may be that of the file it was inherited from.
    fn of(&self, owner: Owner, scenario: &Scenario) -> Self {
        Self { folder: scenario.folders.of(owner, &self.folder), ..self.clone() }
    }

    /// Resolves once the run is to end early.
    async fn interrupted(&self) -> RunEnd {
        let mut stop = self.stop.clone();
        let outcome = stop.wait_for(Option::is_some).await.ok().and_then(|outcome| outcome.clone());
        match outcome {
            Some(outcome) => outcome,
            None => std::future::pending().await,
        }
    }
}

/// Runs the scenario and returns its events. Whatever happens, everything is rolled back first.
pub async fn run(scenario: &Scenario, setting: &Setting, sink: &mut dyn Sink) -> Vec<Event> {
    let mut log = Log::new(&scenario.redactor, sink);
    log.emit(EventKind::RunStarted(Box::new(Start {
        run_id: setting.run_id.clone(),
        seed: setting.seed,
        started_at: jiff::Timestamp::now(),
        outline: scenario.outline.clone(),
    })));
    let mut stage = Stage::new(setting);
    let earlier_shortages = stage.shortages();
    let mut outcome =
        perform(scenario, setting, &mut stage, &mut log).await.err().unwrap_or(RunEnd::Completed);
    let mut shortages = stage.shortages().into_iter().enumerate();
    if let Some((_, Some(shortage))) =
        shortages.find(|(proxy, now)| *now != earlier_shortages.get(*proxy).copied().flatten())
    {
        log.note_shortage(shortage);
    }
    if let Some(why) = unhealthy_start(&outcome).map(str::to_owned) {
        outcome = match log.shortage() {
            Some(shortage) => failed(format!("nothing was injected, because Squall itself {shortage}")),
            None => unhealthy(&(why + &stage::dead_upstreams(scenario).await)),
        };
    }
    for holder in [Holder::Load, Holder::Probes] {
        setting
            .ledger
            .release(holder)
            .await
            .into_iter()
            .for_each(|left| log.emit(EventKind::LeftBehind(left)));
    }
    stage.strike(&mut log).await;
    // An interruption still counts if it came late, and outranks an error, which it may have caused.
    let outranks = |stop: &RunEnd| outcome == RunEnd::Completed || matches!(stop, RunEnd::Interrupted { .. });
    let late = setting.stop.borrow().clone().filter(outranks);
    log.emit(EventKind::RunEnded { outcome: late.unwrap_or(outcome) });
    log.into_events()
}

/// An error is the way in which the run ended early.
async fn perform(
    scenario: &Scenario,
    setting: &Setting,
    stage: &mut Stage,
    log: &mut Log<'_>,
) -> Result<(), RunEnd> {
    // First, because a probe may trust a CA that a proxy generates.
    let tls = stage::load_tls(scenario, setting).map_err(failed)?;
    let probes = Probes::new(scenario, setting).map_err(failed)?;
    probes.take_lease(scenario, setting).await.map_err(failed)?;
    let mut generator = None;
    let prepare = async {
        generator = Generator::prepare(scenario, setting).await.map_err(failed)?;
        stage.set(scenario, tls, setting, log).await.map_err(failed)?;
        pass_gate(scenario, &probes, log).await
    };
    unless_interrupted(setting, prepare).await?;
    let listeners = Listeners::find(stage).await;
    timeline::play(scenario, setting, &probes, generator, stage, log).await?;
    let closing = async {
        for (index, _) in
            scenario.outline.probes.iter().enumerate().filter(|(_, probe)| probe.mode == Mode::End)
        {
            let sample = probes.sample(index, None, log.now()).await.map_err(failed)?;
            log.emit(EventKind::Sample(sample));
        }
        observe::fetch(scenario, setting, log).await;
        listeners.report_the_dead(stage).await;
        stage.board().await_restarts().await;
        Ok(())
    };
    unless_interrupted(setting, closing).await
}

async fn pass_gate(scenario: &Scenario, probes: &Probes, log: &mut Log<'_>) -> Result<(), RunEnd> {
    for (index, probe) in
        scenario.outline.probes.iter().enumerate().filter(|(index, _)| scenario.probes[*index].is_gate)
    {
        let sample = probes.sample(index, None, log.now()).await.map_err(failed)?;
        let error = sample.error.clone();
        log.emit(EventKind::Sample(sample));
        if let Some(error) = error {
            let name = quote(&probe.name);
            let target = &probe.target;
            return Err(unhealthy(&format!("the steady-state probe {name} ({target}) failed: {error}")));
        }
    }
    Ok(())
}

async fn unless_interrupted(
    setting: &Setting,
    work: impl Future<Output = Result<(), RunEnd>>,
) -> Result<(), RunEnd> {
    tokio::select! {
        biased;
        outcome = setting.interrupted() => Err(outcome),
        result = work => result,
    }
}

fn failed(reason: String) -> RunEnd {
    RunEnd::Failed { reason }
}

fn unhealthy(why: &str) -> RunEnd {
    failed(format!("{why}{UNHEALTHY}"))
}

/// If the run ended because the system was unhealthy before any fault, says how.
pub fn unhealthy_start(outcome: &RunEnd) -> Option<&str> {
    match outcome {
        RunEnd::Failed { reason } => reason.strip_suffix(UNHEALTHY),
        _ => None,
    }
}
