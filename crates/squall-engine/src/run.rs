//! The course of one run: set-up, the steady-state gate, the three phases, the read-back, the closing probes and
//! tear-down.

use squall_core::event::{Event, EventKind, RunEnd, Sink, Start};
use squall_core::fault::Holder;
use squall_core::outline::Mode;
use squall_core::scenario::{Experiment, Scenario};
use squall_core::words::quote;

use crate::context::{Purpose, RunContext};
use crate::environment::RunningEnvironment;
use crate::listeners::Listeners;
use crate::load::Generator;
use crate::log::Log;
use crate::outputs::quote_all;
use crate::probe::Probes;
use crate::shared::SharedEnvironment;
use crate::traffic::renew_connections;
use crate::writes::Ledgers;
use crate::{observe, timeline};

/// Starts the scenario's environment, runs its experiment, and returns the events.
///
/// Whatever happens, everything is rolled back before it returns.
pub async fn run(scenario: &Scenario, context: &RunContext, sink: &mut dyn Sink) -> Vec<Event> {
    let environment = RunningEnvironment::new(scenario.environment.clone(), context);
    run_in(environment, &scenario.experiment, context, sink).await
}

/// Runs an experiment in an environment that is already up, and leaves that environment up.
pub async fn run_shared(
    shared: &SharedEnvironment,
    experiment: &Experiment,
    context: &RunContext,
    sink: &mut dyn Sink,
) -> Vec<Event> {
    run_in(shared.environment.lend(context), experiment, context, sink).await
}

async fn run_in(
    mut environment: RunningEnvironment,
    experiment: &Experiment,
    context: &RunContext,
    sink: &mut dyn Sink,
) -> Vec<Event> {
    let mut log = Log::new(&context.redactor, sink);
    log.emit(EventKind::RunStarted(Box::new(Start {
        run_id: context.run_id.clone(),
        seed: context.seed,
        started_at: jiff::Timestamp::now(),
        outline: experiment.outline(),
    })));
    let earlier_shortages = environment.shortages();
    let interrupted_earlier = environment.interception.interrupted_calls().await;
    let mut probes = None;
    let performed = perform(experiment, context, &mut environment, &mut probes, &mut log).await;
    let mut end = performed.err().unwrap_or(RunEnd::Completed);
    environment.interception.report(interrupted_earlier, &mut log).await;
    environment.report_redirects(&mut log).await;
    let of_probes = probes.as_ref().map(Probes::excerpts).unwrap_or_default();
    let mut shortages = environment.shortages().into_iter().enumerate();
    if let Some((_, Some(shortage))) =
        shortages.find(|(proxy, now)| *now != earlier_shortages.get(*proxy).copied().flatten())
    {
        log.note_shortage(shortage);
    }
    if let Some(symptom) = end.unhealthy_symptom() {
        end = match log.hindrance() {
            Some(hindrance) => {
                RunEnd::failed(format!("nothing was injected, because Squall itself {hindrance}"))
            }
            None => {
                // Such a run has no report to show the output in. A search puts the symptom on one line.
                let output =
                    if context.purpose == Purpose::Verdict { quote_all(&of_probes) } else { String::new() };
                RunEnd::unhealthy_start(format!("{symptom}{}{output}", environment.dead_upstreams().await))
            }
        };
    }
    for holder in [Holder::Command, Holder::Load] {
        log.left_behind(context.ledger.release(holder).await);
    }
    if environment.move_out().await && end == RunEnd::Completed {
        renew_connections(experiment, context, environment.resets().max(1)).await;
    }
    log.left_behind(context.ledger.release(Holder::Probes).await);
    // What services write as they are stopped says nothing about the faults, so it is only in their whole logs.
    for excerpt in of_probes.into_iter().chain(environment.outputs.take_excerpts()) {
        log.emit(EventKind::OutputCaptured(excerpt));
    }
    let logs = environment.outputs.all();
    environment.tear_down(context, &mut log).await;
    log.hand_over_logs(&logs);
    // A stop request counts even if it came late, and an interruption outranks an error that it may have caused.
    let outranks = |stop: &RunEnd| end == RunEnd::Completed || matches!(stop, RunEnd::Interrupted { .. });
    let late = context.stop.borrow().clone().filter(outranks);
    log.emit(EventKind::RunEnded { outcome: late.unwrap_or(end) });
    log.into_events()
}

/// Runs everything from set-up to the closing probes. The error says how the run ended, if it ended early.
async fn perform(
    experiment: &Experiment,
    context: &RunContext,
    environment: &mut RunningEnvironment,
    probes: &mut Option<Probes>,
    log: &mut Log<'_>,
) -> Result<(), RunEnd> {
    // TLS comes first, because a probe may trust a CA that a proxy generates.
    let tls = environment.load_tls(context).map_err(RunEnd::failed)?;
    let ledgers = &Ledgers::new(experiment, context, &environment.outputs).map_err(RunEnd::failed)?;
    ledgers.take_leases(context).await.map_err(RunEnd::failed)?;
    let probes = &*probes
        .insert(Probes::new(experiment, context, &environment.outputs, ledgers).map_err(RunEnd::failed)?);
    probes.take_lease(context).await.map_err(RunEnd::failed)?;
    let mut generator = None;
    let prepare = async {
        generator = Generator::prepare(experiment, context, &environment.outputs, ledgers)
            .await
            .map_err(RunEnd::failed)?;
        environment.set_up(tls, context, log).await.map_err(RunEnd::failed)?;
        renew_connections(experiment, context, environment.take_resets()).await;
        pass_gate(experiment, probes, log).await?;
        // The calls so far must not count as the baseline's.
        environment.catch_up().await;
        Ok(())
    };
    unless_interrupted(context, prepare).await?;
    let listeners = Listeners::find(environment).await;
    timeline::play(experiment, context, probes, generator, environment, log).await?;
    let closing = async {
        if !ledgers.is_empty() {
            environment.monitor.await_restarts().await;
            ledgers.read_back(context.purpose.is_quick(), log).await;
        }
        let all = experiment.probes.iter().enumerate();
        for (index, _) in all.filter(|(_, probe)| probe.outline.mode == Mode::End) {
            let sample = probes.sample(index, None, log.now()).await.map_err(RunEnd::failed)?;
            log.emit(EventKind::Sample(sample));
        }
        observe::fetch(experiment, context, log).await;
        listeners.report_the_dead(environment).await;
        environment.monitor.await_restarts().await;
        Ok(())
    };
    unless_interrupted(context, closing).await
}

async fn pass_gate(experiment: &Experiment, probes: &Probes, log: &mut Log<'_>) -> Result<(), RunEnd> {
    for (index, probe) in experiment.probes.iter().enumerate().filter(|(_, probe)| probe.is_gate) {
        let sample = probes.sample(index, None, log.now()).await.map_err(RunEnd::failed)?;
        let error = sample.error.clone();
        log.emit(EventKind::Sample(sample));
        if let Some(error) = error {
            let name = quote(&probe.outline.name);
            let target = &probe.outline.target;
            return Err(RunEnd::unhealthy_start(format!(
                "the steady-state probe {name} ({target}) failed: {error}"
            )));
        }
    }
    Ok(())
}

async fn unless_interrupted(
    context: &RunContext,
    work: impl Future<Output = Result<(), RunEnd>>,
) -> Result<(), RunEnd> {
    tokio::select! {
        biased;
        end = context.interrupted() => Err(end),
        result = work => result,
    }
}
