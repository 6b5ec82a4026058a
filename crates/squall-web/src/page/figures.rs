//! The figures of one run that a trend shows. Each is taken from the judged result, and none is worked out here.

use squall_core::condition::Metric;
use squall_core::outline::Phase;
use squall_core::result::{Figures, HypothesisResult, PhaseResult, RunResult};

/// The metrics that a trend shows even if no hypothesis judges them.
pub(super) const USUAL: [Metric; 3] = [Metric::P95, Metric::ErrorRate, Metric::Recovery];

#[derive(Clone)]
pub(crate) struct Figure {
    pub(super) metric: Metric,
    pub(super) text: String,
    /// The figure in the metric's unit. `None` where `text` is no number, as in `not recovered`.
    pub(super) value: Option<f64>,
    /// The probe or the load that it is of, and the phase unless that is inject.
    pub(super) source: String,
    pub(super) has_failed: bool,
}

/// One figure for each metric that the run has one of.
pub(super) fn of(result: &RunResult) -> Vec<Figure> {
    let mut figures: Vec<Figure> = Vec::new();
    for metric in USUAL.into_iter().chain(result.hypotheses.iter().map(|hypothesis| hypothesis.metric)) {
        if figures.iter().all(|figure| figure.metric != metric) {
            figures.extend(judged(result, metric).or_else(|| measured(result, metric)));
        }
    }
    figures
}

/// The finding that weighs most in the verdict. Among those that passed, one of inject comes first.
fn judged(result: &RunResult, metric: Metric) -> Option<Figure> {
    let has_phase = metric.is_of_samples() && metric != Metric::Recovery;
    let badness = |hypothesis: &HypothesisResult| {
        let worst = &hypothesis.worst;
        let sign = if hypothesis.operator.is_upper_limit() { 1.0 } else { -1.0 };
        let rank = (worst.has_failed(), !worst.passed, hypothesis.phase == Phase::Inject);
        (rank, worst.value.map_or(f64::INFINITY, |value| sign * value))
    };
    let about_it = result.hypotheses.iter().filter(|each| each.metric == metric && !each.worst.no_data);
    let hypothesis =
        about_it.reduce(|worst, next| if badness(next) > badness(worst) { next } else { worst })?;
    let worst = &hypothesis.worst;
    let phase = (has_phase && hypothesis.phase != Phase::Inject).then(|| hypothesis.phase.label());
    Some(Figure {
        metric,
        text: worst.observed.clone(),
        value: worst.value,
        source: worst.probe.as_deref().into_iter().chain(phase).collect::<Vec<_>>().join(", "),
        has_failed: worst.has_failed(),
    })
}

/// The figure of the worst probe, or of the load, for a metric that no hypothesis judges.
fn measured(result: &RunResult, metric: Metric) -> Option<Figure> {
    let figure = |source: &str, text, value| Figure {
        metric,
        text,
        value,
        source: source.to_owned(),
        has_failed: false,
    };
    let read: fn(&Figures) -> f64 = match metric {
        Metric::P95 => |figures| figures.p95.as_secs_f64() * 1e3,
        Metric::ErrorRate => |figures| figures.error_rate * 100.0,
        Metric::Recovery => {
            let worst = result.worst_recovery.as_ref()?;
            return Some(figure(&worst.probe, worst.observed.clone(), worst.value));
        }
        _ => return None,
    };
    let probes = result.probe_summary.iter().map(|probe| (probe.name.as_str(), &probe.phases));
    // Another tool's report may not tell its probes apart.
    let pooled = result.probe_summary.is_empty().then_some(("all probes", &result.phases));
    let load = result.load.iter().filter(|load| load.has_latencies || !metric.is_latency());
    let sources = probes.chain(pooled).chain(load.map(|load| (squall_core::load::NAME, &load.phases)));
    let is_inject = |phase: &&PhaseResult| phase.name == Phase::Inject && phase.figures.samples > 0;
    let values =
        sources.filter_map(|(name, phases)| Some((name, read(&phases.iter().find(is_inject)?.figures))));
    let (source, value) = values.reduce(|worst, next| if next.1 > worst.1 { next } else { worst })?;
    Some(figure(source, metric.format(value), Some(value)))
}
