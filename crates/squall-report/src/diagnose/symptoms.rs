//! What the probes and the load saw, against their own baseline.

use std::collections::BTreeMap;
use std::ops::Range;
use std::time::Duration;

use squall_core::condition::Metric;
use squall_core::event::Symptom;
use squall_core::outline::Phase;
use squall_core::result::{Figures, Finding, RunResult};
use squall_core::words::count;

use crate::recorded::{Source, Subject};
use crate::wording::{moment, time};

#[derive(Clone, Copy, Default)]
pub(super) struct Symptoms {
    /// Other than by timing out.
    pub(super) failed: bool,
    pub(super) timed_out: bool,
    pub(super) slowed: bool,
    /// It failed while the fault was on, and still did long after.
    pub(super) stayed_down: bool,
}

/// One sample, or one stretch of the load.
struct Moment {
    at: f64,
    phase: Option<Phase>,
    samples: u64,
    failed: u64,
    timed_out: u64,
    latency: Duration,
}

fn moments(subject: &Subject, result: &RunResult) -> Vec<Moment> {
    let series = result.load.iter().filter(|_| subject.source == Source::Load).flat_map(|load| &load.series);
    let stretches = series.filter(|point| point.figures.samples > 0).map(|point| {
        let Figures { samples, failed, timed_out, p95, .. } = point.figures;
        Moment { at: point.offset_s, phase: point.phase, samples, failed, timed_out, latency: p95 }
    });
    let samples = subject.samples.iter().map(|sample| Moment {
        at: sample.offset_s,
        phase: sample.phase,
        samples: 1,
        failed: (!sample.ok).into(),
        timed_out: sample.timed_out.into(),
        latency: sample.latency,
    });
    stretches.chain(samples).collect()
}

fn baseline<'a>(subject: &Subject<'a>) -> Option<&'a Figures> {
    subject.during(Phase::Steady).map(|phase| &phase.figures)
}

fn is_much_slower(latency: Duration, before: &Figures) -> bool {
    latency > before.p95.saturating_add(before.p95 / 2).saturating_add(Duration::from_millis(25))
}

fn stayed_down(subject: &Subject, moments: &[Moment]) -> bool {
    let last: Vec<_> =
        moments.iter().rev().take(3).filter(|each| each.phase == Some(Phase::Recover)).collect();
    let was_healthy = baseline(subject).is_none_or(|before| before.error_rate < 0.5);
    was_healthy && !last.is_empty() && last.iter().all(|each| each.failed > each.samples / 2)
}

/// Whether there are samples from the recover phase, and the last one of each probe and of the load succeeded.
pub(super) fn all_ended_healthy(subjects: &[Subject], result: &RunResult) -> bool {
    let last = subjects.iter().filter_map(|subject| moments(subject, result).pop());
    let mut last = last.filter(|moment| moment.phase == Some(Phase::Recover)).peekable();
    last.peek().is_some() && last.all(|moment| moment.failed == 0)
}

/// Whether hypotheses on speed, or else on failures, judge the subject and a fault broke none of them.
fn is_tolerated(subject: &Subject, result: &RunResult, is_speed: bool) -> bool {
    let name = match subject.source {
        Source::Probe(name) => name,
        Source::Load => squall_core::load::NAME,
        Source::Pooled => return false,
    };
    let counts_failures = |metric| matches!(metric, Metric::ErrorRate | Metric::Availability);
    let hypotheses = result.hypotheses.iter().filter(|each| {
        each.phase == Phase::Inject
            && if is_speed { each.metric.is_speed() } else { counts_failures(each.metric) }
    });
    let findings = hypotheses.flat_map(|hypothesis| &hypothesis.findings);
    let mut findings = findings.filter(|finding| finding.probe.as_deref() == Some(name)).peekable();
    // An abort ends the run before its hypotheses have seen all of the harm.
    result.aborted.is_none() && findings.peek().is_some() && !findings.any(Finding::has_newly_failed)
}

/// The symptoms that the scenario does not tolerate. `window` is in seconds since the start of the run.
pub(super) fn within(window: &Range<f64>, subjects: &[Subject], result: &RunResult) -> Symptoms {
    let mut seen = Symptoms::default();
    let recovered_late =
        result.hypotheses.iter().any(|each| each.metric == Metric::Recovery && each.worst.has_failed());
    for subject in subjects {
        let all = moments(subject, result);
        let before = baseline(subject);
        let share = |part: &dyn Fn(&Moment) -> u64| {
            let inside = all.iter().filter(|each| window.contains(&each.at));
            let (part, whole) =
                inside.fold((0.0, 0.0), |sum, each| (sum.0 + part(each) as f64, sum.1 + each.samples as f64));
            part / f64::max(whole, 1.0)
        };
        let usual = before.map_or(0.0, |before| before.error_rate * 1.5);
        let failed = share(&|each| each.failed.saturating_sub(each.timed_out)) > usual;
        let timed_out = share(&|each| each.timed_out) > usual;
        let slow = |each: &Moment| before.is_some_and(|before| is_much_slower(each.latency, before));
        let slowed = share(&|each| if slow(each) { each.samples } else { 0 }) > 0.05;
        let [may_be_slow, may_fail] = [true, false].map(|is_speed| is_tolerated(subject, result, is_speed));
        seen.failed |= failed && !may_fail;
        seen.timed_out |= timed_out && !(may_fail && may_be_slow);
        seen.slowed |= slowed && !may_be_slow;
        // The service may have come back from this fault, and then stayed down after a later one.
        let mut next = all.iter().filter(|each| each.at >= window.end).take(3);
        let lasted = next.any(|each| each.failed > 0 || slow(each));
        seen.stayed_down |=
            (failed || timed_out || slowed) && lasted && (recovered_late || stayed_down(subject, &all));
    }
    match result.command.as_ref().and_then(|end| end.symptom) {
        Some(Symptom::Hangs) => seen.timed_out = true,
        Some(Symptom::Fails | Symptom::Crashes) => seen.failed = true,
        None => {}
    }
    seen
}

pub(super) fn describe(subject: &Subject, result: &RunResult) -> Vec<String> {
    let all = moments(subject, result);
    let name = subject.source.describe();
    let mut lines = Vec::new();
    let noun = if subject.source == Source::Load { "request" } else { "sample" };
    for phase in Phase::ALL.into_iter().filter_map(|phase| subject.during(phase)) {
        let figures = &phase.figures;
        let mut facts = Vec::new();
        if figures.failed > 0 {
            let mut fact = format!("{} of {} failed", figures.failed, count(figures.samples, noun));
            if figures.timed_out > 0 {
                fact += &format!(" ({} timed out)", figures.timed_out);
            }
            let mut failing = all.iter().filter(|each| each.phase == Some(phase.name) && each.failed > 0);
            if let Some(first) = failing.next() {
                fact += &match failing.next_back() {
                    Some(last) => format!(" from {} to {}", moment(first.at), moment(last.at)),
                    None => format!(" at {}", moment(first.at)),
                };
            }
            facts.push(fact);
            facts
                .extend(commonest_error(subject, phase.name, result).map(|why| format!("most often: {why}")));
        }
        if let Some(before) = baseline(subject).filter(|before| is_much_slower(figures.p95, before)) {
            facts.push(format!("p95 rose from {} to {}", time(before.p95), time(figures.p95)));
        }
        let when = match phase.name {
            Phase::Steady => "Before any fault",
            Phase::Inject => "During inject",
            Phase::Recover => "After the faults",
        };
        if !facts.is_empty() {
            lines.push(format!("{when}, {name}: {}.", facts.join("; ")));
        }
    }
    if stayed_down(subject, &all) {
        lines.push(format!("At the end of the run, {name} had not recovered."));
    } else if lines.is_empty() && subject.during(Phase::Inject).is_none() {
        lines.push(format!("During inject, {name} gave no {noun}s."));
    } else if lines.is_empty() {
        let is_timed = subject.has_latencies && baseline(subject).is_some();
        lines
            .push(format!("No failures{} in {name}.", if is_timed { " and no marked slowdown" } else { "" }));
    } else if let Some(line) = recovery(subject, &all) {
        lines.push(line);
    }
    lines
}

fn recovery(subject: &Subject, all: &[Moment]) -> Option<String> {
    subject.during(Phase::Inject).filter(|phase| phase.figures.failed > 0)?;
    let from = subject.during(Phase::Recover)?.from_s;
    let healthy = all.iter().rev().take_while(|each| each.failed == 0 && each.phase == Some(Phase::Recover));
    let at = healthy.last()?.at.max(from);
    Some(format!("From {} on, {} no longer failed.", moment(at), subject.source.describe()))
}

fn commonest_error<'a>(subject: &Subject<'a>, phase: Phase, result: &'a RunResult) -> Option<&'a str> {
    if subject.source == Source::Load {
        // The load counts its reasons over the whole run.
        let load = result.load.as_ref()?;
        let has_all = subject.during(phase)?.figures.failed == load.failed;
        return load.failures.first().filter(|_| has_all).map(|failure| failure.reason.as_str());
    }
    let mut counts: BTreeMap<&str, u64> = BTreeMap::new();
    let samples = subject.samples.iter().filter(|sample| sample.phase == Some(phase));
    for error in samples.filter_map(|sample| sample.error.as_deref()?.lines().next()) {
        *counts.entry(error).or_default() += 1;
    }
    counts.into_iter().max_by_key(|(_, times)| *times).map(|(error, _)| error)
}
