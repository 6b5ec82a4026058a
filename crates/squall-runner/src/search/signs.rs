//! Reads from a trial's result which harms it shows.

use std::time::Duration;

use squall_core::condition::Metric;
use squall_core::event::Symptom;
use squall_core::fault::Impact;
use squall_core::judge::RELEASED;
use squall_core::outline::Phase;
use squall_core::result::{FaultResult, HypothesisResult, PhaseResult, RunResult, SampleResult, Verdict};
use squall_core::scenario::Experiment;
use squall_core::search::{Harm, Set, Sign, Trial};

use super::attempts::Retries;
use super::extent;

/// Calls that a fault multiplies by this much are a retry storm, if there is no pause between them. Three attempts
/// reach it, and two do not.
pub(super) const STORM: f64 = 2.5;
/// The name of the hypothesis that the scenario of such a finding gets.
pub(super) const NO_STORM: &str = "no retry storm";
/// Retries that follow each other sooner than this, on average, have no backoff.
pub(super) const LEAST_BACKOFF: Duration = Duration::from_millis(10);
/// How long a request may take to get as far as its call.
const WAY_TO_THE_CALL: Duration = Duration::from_millis(30);
/// A caller that gives up this close to the probe's own timeout has only passed on that its caller left.
const OWN_TIMEOUT: f64 = 0.9;
const GATEWAY_TIMEOUT: u16 = 504;

/// A trial, with what its result does not say about its faults.
#[derive(Clone, Copy)]
pub(super) struct Facts<'a> {
    pub(super) result: &'a RunResult,
    pub(super) trial: &'a Trial,
    pub(super) set: &'a Set,
    /// The system did not become healthy again by itself.
    pub(super) stayed_down: bool,
    /// One of the faults fails a single call.
    pub(super) is_transient: bool,
    /// One of the faults acts on calls through a proxy.
    pub(super) is_on_calls: bool,
    pub(super) retries: Option<Retries>,
}

impl Facts<'_> {
    /// The harms, the worst first.
    pub(super) fn signs(&self) -> Vec<Sign> {
        let Self { result, trial, .. } = *self;
        let is_violated = trial.verdict == Verdict::Violated;
        let fails = |metric: Metric| failed(result).any(|each| each.metric == metric);
        let has_died = trial.symptom == Some(Symptom::Crashes);
        let is_spoilt =
            result.closing_probes().any(|probe| probe.end_error.is_some()) && !has_died && !self.stayed_down;
        let repeated = self.repeated_write();
        let is_doubled = fails(Metric::Duplicated) || (is_spoilt && repeated.is_some());
        let is_unrecovered = failed(result)
            .any(|each| each.phase == Phase::Recover && each.metric.is_of_samples())
            || result.fault_log.iter().any(|fault| fault.effect.unrecovered.is_some());
        let reaches_users = result.aborted.is_some()
            || result.command.as_ref().is_some_and(|end| end.symptom.is_some())
            || failed(result).any(|each| each.phase != Phase::Recover && each.metric.is_of_samples());
        let of_users = match trial.symptom {
            _ if self.is_transient => Harm::NoRetry,
            _ if outwaits_a_gateway(result) => Harm::NoTimeout,
            Some(Symptom::Hangs) if only_outlasted_the_faults(result) => Harm::Outage,
            // A service that is frozen itself also keeps its callers waiting.
            Some(Symptom::Hangs) if self.is_on_calls || result.command.is_some() => Harm::NoTimeout,
            _ => Harm::Outage,
        };
        let breaking = [
            (Harm::Lost, fails(Metric::Lost)),
            (Harm::Doubled, is_doubled),
            (Harm::Spoilt, is_spoilt && !is_doubled && !fails(Metric::Lost)),
            (Harm::Crash, has_died || self.stayed_down || is_unrecovered),
            (of_users, reaches_users && !has_died),
        ];
        let call = |harm: Harm| {
            repeated
                .filter(|_| harm == Harm::Doubled)
                .map(|(_, fault)| fault.suspected_double_writes[0].call.clone())
        };
        let breaking = breaking.into_iter().filter(|(_, is_seen)| *is_seen && is_violated);
        let mut signs: Vec<Sign> =
            breaking.map(|(harm, _)| Sign { harm, call: call(harm), culprit: None }).collect();
        let on_the_wire = [
            (Harm::Doubled, repeated.filter(|_| !(is_doubled && is_violated)).map(|(culprit, _)| culprit)),
            (Harm::RetryStorm, self.storm().map(|(culprit, _)| culprit)),
        ];
        let on_the_wire = on_the_wire.into_iter().filter(|(_, culprit)| culprit.is_some());
        signs.extend(on_the_wire.map(|(harm, culprit)| Sign { harm, call: call(harm), culprit }));
        // Retries with a backoff break the hypothesis that Squall adds, and are no harm.
        if is_violated && signs.is_empty() && !failed(result).map(|each| &each.name).eq([NO_STORM]) {
            signs.push(Sign { harm: Harm::Outage, call: None, culprit: None });
        }
        signs.sort_by_key(|sign| sign.harm);
        signs
    }

    /// The fault under which a write was carried out again, with its candidate. The tests of a command may well send
    /// one write twice, so that counts only if a hypothesis says so. A run that was cut short lacks some of the requests
    /// that made its writes.
    pub(super) fn repeated_write(&self) -> Option<(usize, &FaultResult)> {
        let result = self.result;
        let is_judged =
            result.command.is_none() || failed(result).any(|each| each.metric == Metric::DoubleWrites);
        let is_countable = |fault: &FaultResult| result.aborted.is_none() || fault.impact != Impact::Slows;
        let mut faults = self.set.iter().copied().zip(&result.fault_log);
        faults
            .find(|(_, fault)| is_judged && is_countable(fault) && !fault.suspected_double_writes.is_empty())
    }

    /// The scenario's own hypothesis on `amplification`, if it failed.
    pub(super) fn broken_limit(&self) -> Option<&HypothesisResult> {
        failed(self.result).find(|each| each.metric == Metric::Amplification && each.name != NO_STORM)
    }

    /// The candidate whose calls were multiplied too much, by the scenario's own limit or by Squall's, with the factor.
    pub(super) fn storm(&self) -> Option<(usize, f64)> {
        let faults = || self.set.iter().copied().zip(&self.result.fault_log);
        if let Some(limit) = self.broken_limit() {
            let factor = limit.worst.value?;
            // The value is that of a fallback, which has no factor of its own, unless another fault has just this one.
            let fallbacks =
                || faults().filter(|(_, fault)| fault.amplification.is_none() && fault.effect.landed);
            let (culprit, _) = faults()
                .find(|(_, fault)| fault.amplification == Some(factor))
                .or_else(|| fallbacks().max_by_key(|(_, fault)| fault.effect.touched))?;
            return Some((culprit, factor));
        }
        let Retries { culprit, factor, time } =
            self.retries.filter(|each| each.factor >= STORM && self.result.command.is_none())?;
        let is_hurried = time.is_some_and(|time| time.div_f64(factor - 1.0) < LEAST_BACKOFF);
        (is_hurried && faults().all(|(_, fault)| fault.impact != Impact::Slows)).then_some((culprit, factor))
    }
}

/// Whether a gateway in front of the service has given up on it, while it went on waiting for a delayed call.
fn outwaits_a_gateway(result: &RunResult) -> bool {
    let mut delays = result
        .fault_log
        .iter()
        .filter(|fault| fault.effect.slowdown.is_some() && fault.effect.landed)
        .peekable();
    delays.peek().is_some()
        && delays.all(|fault| fault.effect.gave_up.is_none())
        && samples(result, Phase::Inject).any(|sample| !sample.ok && sample.status == Some(GATEWAY_TIMEOUT))
}

/// Whether the service gives up on its calls, and the only requests that count as hanging are the last ones, whose
/// next attempt came after the faults.
fn only_outlasted_the_faults(result: &RunResult) -> bool {
    let failures = result.load.iter().flat_map(|load| &load.failures);
    let released: u64 = failures.filter(|each| each.reason == RELEASED).map(|each| each.requests).sum();
    let gives_up = result.fault_log.iter().any(|fault| fault.effect.gave_up.is_some())
        || samples(result, Phase::Inject).any(|sample| !sample.ok && !sample.timed_out)
        || load_phase(result, Phase::Inject)
            .is_some_and(|phase| phase.figures.failed > phase.figures.timed_out);
    result.command.is_none()
        && gives_up
        && samples(result, Phase::Inject)
            .all(|sample| !sample.timed_out || sample.error.as_deref() == Some(RELEASED))
        && load_phase(result, Phase::Inject).is_none_or(|phase| phase.figures.timed_out <= released)
}

/// The hypotheses that failed. A trial that was cut short has no data on what would have come later.
pub(super) fn failed(result: &RunResult) -> impl Iterator<Item = &HypothesisResult> {
    result
        .hypotheses
        .iter()
        .filter(|each| each.worst.has_failed() && (result.aborted.is_none() || !each.worst.no_data))
}

pub(super) fn samples(result: &RunResult, phase: Phase) -> impl Iterator<Item = &SampleResult> + Clone {
    result.probes.iter().filter(move |sample| sample.phase == Some(phase))
}

pub(super) fn load_phase(result: &RunResult, phase: Phase) -> Option<&PhaseResult> {
    result.load.as_ref()?.phases.iter().find(|each| each.name == phase && each.figures.samples > 0)
}

/// How long the slowest request took under the faults.
pub(super) fn longest_wait(result: &RunResult) -> Duration {
    let of_load = load_phase(result, Phase::Inject).map(|phase| phase.figures.p99);
    samples(result, Phase::Inject).map(|sample| sample.latency).chain(of_load).max().unwrap_or_default()
}

/// Whether some of the requests that overlapped under a delay never got as far as the delayed call. They may be
/// waiting for a thread or a pooled connection, and such a queue grows for as long as the fault lasts.
pub(super) fn shows_a_queue(result: &RunResult) -> bool {
    result.fault_log.iter().filter(|fault| fault.impact == Impact::Slows && fault.effect.landed).any(
        |fault| {
            let latest = fault.end_s.unwrap_or_default() - WAY_TO_THE_CALL.as_secs_f64();
            let started = |probe: &str| {
                samples(result, Phase::Inject)
                    .filter(|each| each.name == probe && each.offset_s < latest)
                    .count()
            };
            let probes = result.probe_summary.iter().filter(|probe| probe.mode.repeats());
            let fewest = probes.map(|probe| started(&probe.name)).min().unwrap_or_default();
            fault.effect.touched.is_some_and(|touched| touched < fewest as u64)
        },
    )
}

/// How long the callers that the fault delayed waited, if they gave up by a timeout of their own.
pub(super) fn client_timeout(
    result: &RunResult,
    fault: &FaultResult,
    experiment: &Experiment,
) -> Option<Duration> {
    let waited = fault.effect.gave_up?.after;
    let has_hung = result.command.as_ref().is_some_and(|end| end.symptom == Some(Symptom::Hangs));
    (!has_hung
        && extent::timeouts(experiment).min().is_none_or(|timeout| waited < timeout.mul_f64(OWN_TIMEOUT)))
    .then(|| Duration::from_millis((waited.as_secs_f64() * 1e3).round() as u64))
}
