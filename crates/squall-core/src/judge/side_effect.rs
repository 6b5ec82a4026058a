//! Decides whether a fault's side effect, such as throttling, could explain a violation.

use super::record::Record;
use super::span::{Span, push_joined};
use super::{hypothesis, stall};
use crate::condition::Metric;
use crate::outline::Hypothesis;
use crate::result::{Finding, HypothesisResult, RunResult, ServiceState};
use crate::words::quote;

/// The reason not to blame the service, if side effects could explain everything that went wrong.
///
/// A side effect can slow or fail the calls that are under way while its fault lasts. It excuses nothing else.
pub(super) fn excuse(result: &RunResult, record: &Record, violation: &str) -> Option<String> {
    let faults = record.faults.iter().zip(&record.outline().faults);
    let mut harms: Vec<_> = faults
        .filter_map(|(seen, planned)| {
            Some((seen.window()?, &planned.name, seen.effect?.side_effect.as_ref()?))
        })
        .collect();
    harms.sort_by_key(|(span, ..)| span.end);
    let (_, name, harm) = harms.first()?;
    let mut spans = Vec::new();
    harms.iter().for_each(|(span, ..)| push_joined(&mut spans, span.clone()));

    let has_lasting_harm = result.fault_log.iter().any(|fault| fault.effect.unrecovered.is_some())
        || result.services.iter().any(|service| service.state == ServiceState::Dead)
        || result.probe_summary.iter().any(|probe| probe.end_error.is_some());
    let unharmed = without(record, &spans);
    let mut hypotheses = record.outline().hypotheses.iter().zip(&result.hypotheses);
    let is_explained = !has_lasting_harm
        && explains_any_abort(record, &spans)
        && !hypotheses.any(|(planned, judged)| fails_anyway(planned, judged, &unharmed));
    let (violation, name) = (violation.trim_end_matches('.'), quote(name));
    is_explained
        .then(|| format!("{violation}. The service may not be to blame, since fault {name} also {harm}"))
}

fn explains_any_abort(record: &Record, spans: &[Span]) -> bool {
    let widest = record.outline().abort.iter().map(|rule| rule.window).max().unwrap_or_default();
    let is_near = |at| spans.iter().any(|span| span.start < at && at <= span.end.saturating_add(widest));
    record.aborted.is_none_or(|(at, _)| is_near(at))
}

/// Whether a hypothesis has a failure that does not come from the samples which `unharmed` lacks.
fn fails_anyway(planned: &Hypothesis, judged: &HypothesisResult, unharmed: &Record) -> bool {
    if !judged.metric.is_of_samples() || judged.metric == Metric::Recovery {
        return judged.worst.has_failed();
    }
    let fails = |(seen, again): (&Finding, Finding)| {
        seen.has_failed() && (seen.no_data || (again.has_failed() && again.samples > 0))
    };
    judged.findings.iter().zip(hypothesis::judge(planned, unharmed).findings).any(fails)
}

/// The run without these times, and without the samples and requests that were under way in them.
///
/// Stalls are left out too, since a stall and a side effect may each be enough to fail a hypothesis.
pub(super) fn without<'a>(record: &Record<'a>, spans: &[Span]) -> Record<'a> {
    let is_apart = |time: Span| spans.iter().all(|span| time.end < span.start || span.end <= time.start);
    let mut rest = stall::without_stalls(record);
    // A rate is not counted over these times, just as it is not over a stall.
    let mut both = [std::mem::take(&mut rest.stalls).as_slice(), spans].concat();
    both.sort_by_key(|span| span.end);
    both.into_iter().for_each(|span| push_joined(&mut rest.stalls, span));
    for ticks in &mut rest.ticks {
        ticks.retain(|tick| is_apart(tick.sample.started..tick.sample.finished()));
    }
    rest.load.buckets.retain(|bucket| {
        let slowest = bucket.demand.all().latencies.slowest().unwrap_or_default();
        is_apart(bucket.from..bucket.to.saturating_add(slowest))
    });
    rest
}
