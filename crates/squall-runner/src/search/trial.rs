//! What a search keeps of one run.

use squall_core::event::Symptom;
use squall_core::fault::Impact;
use squall_core::judge::RELEASED;
use squall_core::outline::Phase;
use squall_core::output::Excerpt;
use squall_core::result::{Figures, RunResult, ServiceResult, ServiceState, Verdict};
use squall_core::search::Trial;
use squall_core::words::quote;

use super::signs;

/// Summarises a run as a trial. `subject` is the fault that is being varied, which must have taken effect for the
/// verdict to count. Without a subject, any fault will do.
pub(super) fn of(result: &RunResult, subject: Option<&str>) -> Trial {
    let names = |only_landed: bool| {
        let faults = result.fault_log.iter().filter(|fault| fault.effect.landed || !only_landed);
        faults.map(|fault| fault.name.clone()).collect::<Vec<_>>()
    };
    let faults = names(false);
    let landed = names(true);
    let has_acted = landed.iter().any(|name| subject.is_none_or(|subject| subject == name));
    let (verdict, reason) = match (result.verdict, subject) {
        (verdict, _) if has_acted || verdict == Verdict::Inconclusive => (verdict, result.reason.clone()),
        (_, Some(subject)) => (Verdict::Inconclusive, format!("Fault {} did not land.", quote(subject))),
        (_, None) => (Verdict::Inconclusive, "No fault landed.".to_owned()),
    };
    let figures = during_inject(result);
    let highest = |figure: fn(&Figures) -> f64| figures.iter().copied().map(figure).reduce(f64::max);
    Trial {
        run_id: result.run_id.clone(),
        value: None,
        amount: 0.0,
        faults,
        landed,
        targets: (result.fault_log.iter().find(|fault| Some(fault.name.as_str()) == subject))
            .map(|fault| fault.targets.clone())
            .unwrap_or_default(),
        seed: result.seed,
        verdict,
        reason,
        cause: (verdict == Verdict::Violated).then(|| cause(result)),
        symptom: symptom(result).filter(|_| verdict == Verdict::Violated),
        overran: result.command.as_ref().is_some_and(|end| end.overran),
        confirmation: false,
        quick: false,
        error_rate: highest(|figures| figures.error_rate),
        p95_ms: highest(|figures| figures.p95.as_secs_f64() * 1e3),
        needed_restart: false,
        output: result.output.clone(),
    }
}

/// Like [`of`], for a quick trial. Its figures leave out the samples that its early end cut short.
pub(super) fn of_quick(result: &RunResult, subject: Option<&str>) -> Trial {
    let trial = Trial { quick: true, ..of(result, subject) };
    let ended = result.fault_log.iter().filter_map(|fault| fault.end_s).fold(f64::INFINITY, f64::min);
    let each_probe = result.probe_summary.iter().filter_map(|probe| {
        let own = signs::samples(result, Phase::Inject).filter(|sample| sample.name == probe.name);
        let slowest = own.clone().map(|sample| sample.latency).max()?;
        let whole = own.filter(|sample| {
            sample.latency == slowest || sample.offset_s + sample.latency.as_secs_f64() < ended
        });
        Some((
            whole.clone().filter(|sample| !sample.ok).count() as f64 / whole.count() as f64,
            slowest.as_secs_f64() * 1e3,
        ))
    });
    let (rates, latencies): (Vec<f64>, Vec<f64>) = each_probe.unzip();
    let highest = |own: Vec<f64>, of_all: Option<f64>| own.into_iter().chain(of_all).reduce(f64::max);
    Trial { error_rate: highest(rates, trial.error_rate), p95_ms: highest(latencies, trial.p95_ms), ..trial }
}

/// The excerpts of the first of these trials that broke, or else of the last, whose failure showed only after it.
pub(super) fn output_of<'a>(mut trials: impl Iterator<Item = &'a Trial> + Clone) -> Vec<Excerpt> {
    let last = trials.clone().last();
    let broken = trials.find(|trial| trial.verdict == Verdict::Violated);
    broken.or(last).map(|trial| trial.output.clone()).unwrap_or_default()
}

/// The inject-phase figures of each probe and of the load, as the trial's own report has them.
fn during_inject(result: &RunResult) -> Vec<&Figures> {
    let probes = result.probe_summary.iter().flat_map(|probe| &probe.phases);
    let phases = probes.chain(result.load.iter().flat_map(|load| &load.phases));
    let inject = phases.filter(|phase| phase.name == Phase::Inject && phase.figures.samples > 0);
    inject.map(|phase| &phase.figures).collect()
}

/// The gravest way in which the command, a service or a sample failed.
fn symptom(result: &RunResult) -> Option<Symptom> {
    let has_crashed = |service: &ServiceResult| {
        !matches!(service.state, ServiceState::Finished | ServiceState::KilledByFault)
    };
    let was_killed = result.fault_log.iter().any(|fault| fault.impact == Impact::Kills);
    let mut failed =
        result.probes.iter().filter(|sample| !sample.ok && sample.phase == Some(Phase::Inject)).peekable();
    let of_samples = failed.peek().is_some().then(|| {
        let hangs = failed.any(|sample| sample.timed_out || sample.error.as_deref() == Some(RELEASED));
        if hangs { Symptom::Hangs } else { Symptom::Fails }
    });
    let of_load = signs::load_phase(result, Phase::Inject)
        .filter(|phase| phase.figures.error_rate > 0.0)
        .map(|phase| if phase.figures.timed_out > 0 { Symptom::Hangs } else { Symptom::Fails });
    let of_services = (!was_killed && result.services.iter().any(has_crashed)).then_some(Symptom::Crashes);
    of_services.or(result.command.as_ref().and_then(|end| end.symptom)).or(of_samples).or(of_load)
}

fn cause(result: &RunResult) -> String {
    if result.command.as_ref().is_some_and(|end| end.symptom.is_some()) {
        return "the command".to_owned();
    }
    let mut failed = signs::failed(result);
    let closing = || {
        result.probe_summary.iter().find(|probe| probe.end_error.is_some()).map(|probe| probe.name.clone())
    };
    let dead_service = || {
        let dead = result.services.iter().find(|service| service.state == ServiceState::Dead)?;
        Some(format!("service {} died", quote(&dead.name)))
    };
    match failed.next() {
        Some(failed) => {
            let metric = failed.metric.name();
            failed.worst.probe.as_ref().map_or(metric.to_owned(), |probe| format!("{probe}.{metric}"))
        }
        None => result
            .aborted
            .as_ref()
            .map(|abort| abort.reason.clone())
            .or_else(dead_service)
            .or_else(closing)
            .unwrap_or_default(),
    }
}
