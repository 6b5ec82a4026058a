//! What a search keeps of one run.

use squall_core::condition::Metric;
use squall_core::event::Symptom;
use squall_core::fault::Impact;
use squall_core::judge::RELEASED;
use squall_core::load;
use squall_core::outline::Phase;
use squall_core::output::Excerpt;
use squall_core::result::{Figures, Finding, RunResult, ServiceResult, ServiceState, Verdict};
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
        error_rate: highest(result, Metric::ErrorRate, |figures| figures.error_rate * 100.0)
            .map(|percent| percent / 100.0),
        p95_ms: highest(result, Metric::P95, p95_ms).filter(|p95| p95.is_finite()),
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
    let raise = |figure: Option<f64>, own: Vec<f64>| Some(own.into_iter().fold(figure?, f64::max));
    Trial {
        error_rate: raise(trial.error_rate, rates),
        p95_ms: raise(trial.p95_ms, latencies),
        reason: quick_reason(result).filter(|_| trial.verdict == Verdict::Violated).unwrap_or(trial.reason),
        ..trial
    }
}

/// Why a quick trial broke, if that was by one of the stricter limits that it puts in the place of the user's.
fn quick_reason(result: &RunResult) -> Option<String> {
    let command_failed = result.command.as_ref().is_some_and(|end| end.symptom.is_some());
    let failed = signs::failed(result).next()?;
    let (seen, sample) = match failed.metric {
        _ if result.aborted.is_some() || command_failed || failed.worst.no_data => return None,
        Metric::ErrorRate => ("had failures", "fail"),
        Metric::P99 if failed.worst.value.is_none() => ("timed out", "exceed its limit"),
        Metric::P99 => ("was too slow", "exceed its limit"),
        _ => return None,
    };
    let subject = match failed.worst.probe.as_deref() {
        None => "The probes".to_owned(),
        Some(load::NAME) if result.load.is_some() => "The load".to_owned(),
        Some(name) => format!("Probe {}", quote(name)),
    };
    let dead = result.services.iter().find(|service| service.state == ServiceState::Dead);
    let dead = dead.map(|dead| format!(" Service {} died.", quote(&dead.name))).unwrap_or_default();
    let name = quote(&failed.name);
    Some(format!("{subject} {seen}. A quick trial is stricter than {name}: no sample may {sample}.{dead}"))
}

/// The excerpts of the first of these trials that broke, or else of the last, whose failure showed only after it.
pub(super) fn output_of<'a>(mut trials: impl Iterator<Item = &'a Trial> + Clone) -> Vec<Excerpt> {
    let last = trials.clone().last();
    let broken = trials.find(|trial| trial.verdict == Verdict::Violated);
    broken.or(last).map(|trial| trial.output.clone()).unwrap_or_default()
}

/// The highest figure of any probe or the load during inject. Where a hypothesis judged the metric, it is the figure that
/// the verdict quotes, and otherwise that of the whole phase. It is in the metric's unit, and a timeout is infinite.
fn highest(result: &RunResult, metric: Metric, of_phase: fn(&Figures) -> f64) -> Option<f64> {
    let hypotheses =
        result.hypotheses.iter().filter(|each| each.metric == metric && each.phase == Phase::Inject);
    let judged: Vec<&Finding> =
        hypotheses.flat_map(|each| &each.findings).filter(|each| !each.no_data).collect();
    let probes = result.probe_summary.iter().map(|probe| (probe.name.as_str(), &probe.phases));
    let unjudged = probes
        .chain(result.load.iter().map(|load| (load::NAME, &load.phases)))
        .filter(|(name, _)| judged.iter().all(|finding| finding.probe.as_deref() != Some(name)))
        .flat_map(|(_, phases)| phases)
        .filter(|phase| phase.name == Phase::Inject && phase.figures.samples > 0);
    let values = judged.iter().map(|finding| finding.value.unwrap_or(f64::INFINITY));
    values.chain(unjudged.map(|phase| of_phase(&phase.figures))).reduce(f64::max)
}

fn p95_ms(figures: &Figures) -> f64 {
    if figures.timed_out * 20 > figures.samples { f64::INFINITY } else { figures.p95.as_secs_f64() * 1e3 }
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
