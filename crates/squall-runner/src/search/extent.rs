//! Cuts an experiment down to what one trial needs of it.

use std::time::Duration;

use squall_core::condition::{Limit, Metric, Operator};
use squall_core::outline::{Hypothesis, Mode, Phase};
use squall_core::scenario::{Experiment, Generator};

/// The least that a phase of a quick trial can last. Its samples are waited for anyway.
const INSTANT: Duration = Duration::from_millis(1);
/// How often a quick trial has the load send its rarest request, on average, and the most time that this may take.
const LOAD_ROUNDS: u32 = 5;
const LONGEST_LOAD_PHASE: Duration = Duration::from_secs(1);
/// How long a quick trial waits for a write that its read-back does not list yet.
const QUICK_READ_BACK: Duration = Duration::from_secs(1);
/// The shortest baseline that the calls under a fault are compared with.
pub(super) const COUNTING_BASELINE: Duration = Duration::from_secs(1);
/// What counts as patience under a limit that is a multiple of the baseline's latency.
const LITTLE_PATIENCE: Duration = Duration::from_millis(50);

/// How long each phase of a quick trial lasts at least. `None` if a few requests cannot stand for the experiment,
/// because it has a command, an external load, or a probe that needs time under the faults.
pub(super) fn quick_phase(experiment: &Experiment) -> Option<Duration> {
    let mut probes = experiment.probes.iter().map(|probe| &probe.outline);
    let needs_time =
        probes.any(|probe| probe.mode == Mode::OnChaos || (probe.is_passive && probe.mode.repeats()));
    if experiment.command.is_some() || needs_time {
        return None;
    }
    let Some(load) = &experiment.load else { return Some(INSTANT) };
    let Generator::Builtin(traffic) = &load.generator else { return None };
    // A quick trial would be over before such a load has started.
    if !traffic.services().is_empty() {
        return None;
    }
    let weights = traffic.requests.iter().map(|request| f64::from(request.weight));
    let rarity = weights.clone().sum::<f64>() / weights.fold(f64::INFINITY, f64::min);
    let seconds = load.spacing()?.as_secs_f64() * rarity * f64::from(LOAD_ROUNDS);
    let runs_throughout = load.outline.start == Phase::Steady && load.outline.duration.is_none();
    (runs_throughout && seconds <= LONGEST_LOAD_PHASE.as_secs_f64())
        .then(|| Duration::from_secs_f64(seconds).max(LITTLE_PATIENCE))
}

/// Makes the experiment that of a quick trial. A few samples cannot measure a rate, so none of them may fail or be
/// slow; an ordinary run then decides.
pub(super) fn quicken(experiment: &mut Experiment, phase: Duration) {
    (experiment.baseline, experiment.recover, experiment.observability) = (phase, Duration::ZERO, None);
    for read_back in &mut experiment.read_backs {
        read_back.outline.within = read_back.outline.within.min(QUICK_READ_BACK);
    }
    experiment.hypotheses.retain_mut(|hypothesis| {
        let (is_kept, limits_failures) = (hypothesis.phase == Phase::Inject, limits_failures(hypothesis));
        let Hypothesis { condition, confidence, .. } = hypothesis;
        *confidence = None;
        match condition.metric {
            Metric::Lost | Metric::Duplicated => return true,
            Metric::Value | Metric::Amplification | Metric::DoubleWrites => {}
            _ if limits_failures => {
                (condition.metric, condition.operator) = (Metric::ErrorRate, Operator::AtMost);
                (condition.limit, condition.limit_text) =
                    (Limit::Absolute(0.0), "0% in a quick trial".to_owned());
            }
            metric if metric.is_latency() && condition.operator.is_upper_limit() => {
                condition.metric = Metric::P99
            }
            _ => return false,
        }
        is_kept
    });
}

/// Whether the hypothesis says how many samples may fail under the faults.
pub(super) fn limits_failures(Hypothesis { condition, phase, .. }: &Hypothesis) -> bool {
    let is_upper = condition.operator.is_upper_limit();
    *phase == Phase::Inject
        && matches!((condition.metric, is_upper), (Metric::ErrorRate, true) | (Metric::Availability, false))
}

/// Shortens a baseline that nothing is compared with. The system is already warm, and was found healthy just before.
pub(super) fn shorten_baseline(experiment: &mut Experiment) {
    let hypotheses = || experiment.hypotheses.iter();
    let conditions =
        hypotheses().map(|each| &each.condition).chain(experiment.abort.iter().map(|rule| &rule.condition));
    if hypotheses().any(|each| each.phase == Phase::Steady)
        || conditions.clone().any(|each| each.limit.is_relative())
    {
        return;
    }
    let sampling = experiment.probes.iter().map(|probe| &probe.outline).filter(|probe| probe.mode.repeats());
    let mut enough = sampling.map(|probe| probe.interval).max().unwrap_or_default();
    if experiment.load.is_some()
        || checks_data(experiment)
        || conditions.clone().any(|each| each.metric.counts_calls())
    {
        enough = enough.max(COUNTING_BASELINE);
    }
    experiment.baseline = experiment.baseline.min(enough);
}

/// Whether a ledger or a closing probe looks at what the faults did to the data.
pub(super) fn checks_data(experiment: &Experiment) -> bool {
    !experiment.read_backs.is_empty() || experiment.probes.iter().any(|probe| probe.outline.mode == Mode::End)
}

/// The timeouts of the sampling probes and of the built-in load.
pub(super) fn timeouts(experiment: &Experiment) -> impl Iterator<Item = Duration> {
    let sampling = experiment.probes.iter().map(|probe| &probe.outline).filter(|probe| probe.mode.repeats());
    let of_load = experiment.load.iter().filter_map(|load| match &load.generator {
        Generator::Builtin(traffic) => Some(traffic.timeout),
        Generator::External(_) => None,
    });
    sampling.map(|probe| probe.timeout).chain(of_load)
}

/// The longest that a request may take before it times out, or breaks a limit on latency.
pub(super) fn patience(experiment: &Experiment) -> Duration {
    let on_latency = experiment.hypotheses.iter().map(|hypothesis| &hypothesis.condition);
    let limits = on_latency
        .filter(|each| each.metric.is_latency() && each.operator.is_upper_limit())
        .filter_map(|each| match each.limit {
            Limit::Absolute(milliseconds) | Limit::Plus(milliseconds) => {
                Duration::try_from_secs_f64(milliseconds / 1e3).ok()
            }
            Limit::Times(_) => Some(LITTLE_PATIENCE),
        });
    timeouts(experiment).chain(limits).min().unwrap_or(Duration::from_secs(3600))
}
