//! What a search keeps of one run.

use squall_core::outline::Phase;
use squall_core::result::{PhaseResult, ProbeSummary, RunResult, Verdict};
use squall_core::search::Trial;
use squall_core::words::quote;

/// `subject` is the fault that is being varied. Without one, any that has landed can be a cause.
pub(super) fn of(result: &RunResult, subject: Option<&str>) -> Trial {
    let names = |only_landed: bool| {
        let faults = result.fault_log.iter().filter(|fault| fault.effect.landed || !only_landed);
        faults.map(|fault| fault.name.clone()).collect::<Vec<_>>()
    };
    let (faults, landed) = (names(false), names(true));
    let has_acted = landed.iter().any(|name| subject.is_none_or(|subject| subject == name));
    let (verdict, reason) = match (result.verdict, subject) {
        (verdict, _) if has_acted || verdict == Verdict::Inconclusive => (verdict, result.reason.clone()),
        (_, Some(subject)) => (Verdict::Inconclusive, format!("Fault {} did not land.", quote(subject))),
        (_, None) => (Verdict::Inconclusive, "No fault landed.".to_owned()),
    };
    let figures =
        result.aborted.as_ref().map_or_else(|| during_inject(result), |abort| until(abort.offset_s, result));
    let highest = |figure: fn(&(f64, f64)) -> f64| figures.iter().map(figure).reduce(f64::max);
    Trial {
        run_id: result.run_id.clone(),
        value: None,
        amount: 0.0,
        faults,
        landed,
        verdict,
        reason,
        cause: (verdict == Verdict::Violated).then(|| cause(result)),
        confirmation: false,
        error_rate: highest(|figures| figures.0),
        p95_ms: highest(|figures| figures.1),
        needed_restart: false,
    }
}

/// The error rate and the p95, in milliseconds, of each probe and of the load.
fn during_inject(result: &RunResult) -> Vec<(f64, f64)> {
    of_phases(result.probe_summary.iter().flat_map(|probe| &probe.phases)).chain(of_load(result)).collect()
}

fn of_load(result: &RunResult) -> impl Iterator<Item = (f64, f64)> {
    of_phases(result.load.iter().flat_map(|load| &load.phases))
}

fn of_phases<'a>(phases: impl Iterator<Item = &'a PhaseResult>) -> impl Iterator<Item = (f64, f64)> {
    let inject = phases.filter(|phase| phase.name == Phase::Inject && phase.figures.samples > 0);
    inject.map(|phase| (phase.figures.error_rate, phase.figures.p95.as_secs_f64() * 1e3))
}

/// The same for a run that was cut short, without the samples that its rollback saved.
fn until(end_s: f64, result: &RunResult) -> Vec<(f64, f64)> {
    let of_probe = |probe: &ProbeSummary| {
        let own = result
            .probes
            .iter()
            .filter(|sample| sample.name == probe.name && sample.phase == Some(Phase::Inject));
        let mut samples: Vec<_> =
            own.filter(|sample| sample.offset_s + sample.latency.as_secs_f64() <= end_s).collect();
        samples.sort_by_key(|sample| sample.latency);
        let p95 = samples.get((samples.len() * 95).div_ceil(100).checked_sub(1)?)?.latency;
        Some((
            samples.iter().filter(|sample| !sample.ok).count() as f64 / samples.len() as f64,
            p95.as_secs_f64() * 1e3,
        ))
    };
    result.probe_summary.iter().filter_map(of_probe).chain(of_load(result)).collect()
}

fn cause(result: &RunResult) -> String {
    // A trial that was cut short has no data on what would have come later.
    let failed = result.hypotheses.iter().filter(|each| each.worst.has_failed());
    let mut failed = failed.filter(|each| result.aborted.is_none() || !each.worst.no_data);
    let closing = || {
        result.probe_summary.iter().find(|probe| probe.end_error.is_some()).map(|probe| probe.name.clone())
    };
    match failed.next() {
        Some(failed) => {
            let metric = failed.metric.name();
            failed.worst.probe.as_ref().map_or(metric.to_owned(), |probe| format!("{probe}.{metric}"))
        }
        None => {
            result.aborted.as_ref().map(|abort| abort.reason.clone()).or_else(closing).unwrap_or_default()
        }
    }
}
