//! Sends a scenario's own requests outside its phases.

use std::time::Duration;

use futures_util::future::join_all;
use squall_core::outline::{Mode, ProbeOutline};
use squall_core::scenario::folders::Folder;
use squall_core::scenario::{Action, Check, Experiment, Generator, Load, Probe};
use tokio::time::{sleep, timeout};

use crate::context::RunContext;
use crate::outputs::Outputs;
use crate::probe::Probes;
use crate::writes::Ledgers;

/// How many rounds in a row must pass before the pools count as renewed.
const ROUNDS: u64 = 5;
/// The most copies of a request that a round sends at once.
const MOST_AT_ONCE: u64 = 32;
const RENEWAL_LIMIT: Duration = Duration::from_secs(10);
const PAUSE_AFTER_A_FAILURE: Duration = Duration::from_millis(50);

/// Adds a probe that no phase samples, and gives its index.
pub(crate) fn add_probe(
    experiment: &mut Experiment,
    name: &str,
    check: Check,
    timeout: Duration,
    folder: &Folder,
) -> usize {
    let outline = ProbeOutline {
        name: name.to_owned(),
        mode: Mode::Start,
        target: check.describe(),
        interval: timeout,
        timeout,
        is_passive: false,
    };
    experiment.probes.push(Probe {
        outline,
        check,
        is_gate: false,
        max_in_flight: 1,
        folder: folder.clone(),
    });
    experiment.probes.len() - 1
}

/// The experiment with a further probe for each request of its load, and the indexes of the probes that stand for its
/// traffic: those, and the ones that sample.
pub(crate) fn with_traffic(original: &Experiment) -> (Experiment, Vec<usize>) {
    let mut experiment = original.clone();
    let is_traffic = |probe: &Probe| probe.outline.mode.repeats() && !probe.outline.is_passive;
    let mut traffic: Vec<usize> =
        (0..).zip(&original.probes).filter(|(_, probe)| is_traffic(probe)).map(|(index, _)| index).collect();
    // The requests of a load with `via: cluster` cannot be sent from here.
    if let Some(Load { generator: Generator::Builtin(load), folder, .. }) = &original.load
        && load.services().is_empty()
    {
        traffic.extend(load.requests.iter().map(|request| {
            let check = match request.action.clone() {
                Action::Single(check) => Check::Http(check),
                Action::Flow(flow) => Check::Flow(flow),
            };
            add_probe(&mut experiment, squall_core::load::NAME, check, load.timeout, folder)
        }));
    }
    (experiment, traffic)
}

/// Sends the scenario's requests until they work, after a redirect has ended the connections in the service's pools.
///
/// A pool learns that a connection is dead only by using it. That request must be neither a sample nor a real user's.
/// Many pools hand out the connection that was used last, so it takes as many requests at once as have `ended`.
pub(crate) async fn renew_connections(experiment: &Experiment, context: &RunContext, ended: u64) {
    if ended == 0 {
        return;
    }
    let (experiment, traffic) = with_traffic(experiment);
    // These requests belong to no phase, so their writes are in no ledger, and their output is in no log.
    let outputs = Outputs::new(&Default::default(), context);
    let Ok(probes) = Probes::new(&experiment, context, &outputs, &Ledgers::default()) else { return };
    if traffic.is_empty() || context.stop.borrow().is_some() {
        return;
    }
    let traffic = traffic.repeat(ended.min(MOST_AT_ONCE) as usize);
    let renew = async {
        if probes.take_lease(context).await.is_err() {
            return;
        }
        let mut streak = 0;
        while streak < ROUNDS {
            let samples =
                join_all(traffic.iter().map(|probe| probes.sample(*probe, None, Duration::ZERO))).await;
            streak += 1;
            if !samples.iter().all(|sample| sample.as_ref().is_ok_and(|sample| sample.error.is_none())) {
                streak = 0;
                sleep(PAUSE_AFTER_A_FAILURE).await;
            }
        }
    };
    tokio::select! {
        _ = timeout(RENEWAL_LIMIT, renew) => {}
        _ = context.interrupted() => {}
    }
}
