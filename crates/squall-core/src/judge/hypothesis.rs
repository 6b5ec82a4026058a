//! Judges one hypothesis: for each probe or for the load, in its phase and in each fault's own time.

use std::collections::BTreeSet;

use super::load::Requests;
use super::population::{Population, interval};
use super::record::Record;
use super::recovery::{self, STREAK, State};
use super::samples::observed;
use super::span::Span;
use super::window::Window;
use super::{amplification, ledger};
use crate::condition::Metric;
use crate::event::RunEnd;
use crate::outline::{Hypothesis, Phase, is_about};
use crate::result::{Finding, HypothesisResult, Interval};
use crate::words::quote;

/// Where samples come from.
#[derive(Clone, Copy)]
pub(super) enum Source {
    Probe(usize),
    Load,
}

impl Source {
    pub(super) fn samples_in<'a>(self, record: &'a Record, phase: Phase) -> Box<dyn Population + 'a> {
        match self {
            Self::Probe(probe) => Box::new(record.samples_in(phase, [probe])),
            Self::Load => Box::new(Requests::of(record, phase)),
        }
    }

    pub(super) fn samples_during<'a>(self, record: &'a Record, span: &Span) -> Box<dyn Population + 'a> {
        match self {
            Self::Probe(probe) => Box::new(record.samples_during(span, probe)),
            Self::Load => Box::new(Requests::during(record, span)),
        }
    }

    fn name(self, record: &Record) -> String {
        match self {
            Self::Probe(probe) => record.outline().probes[probe].name.clone(),
            Self::Load => crate::load::NAME.to_owned(),
        }
    }

    pub(super) fn describe(self, record: &Record) -> String {
        match self {
            Self::Probe(_) => format!("probe {}", quote(&self.name(record))),
            Self::Load => "the load".to_owned(),
        }
    }
}

/// One result for each hypothesis of the run.
pub(super) fn judge_all(record: &Record) -> Vec<HypothesisResult> {
    record.outline().hypotheses.iter().map(|hypothesis| judge(hypothesis, record)).collect()
}

pub(super) fn judge(hypothesis: &Hypothesis, record: &Record) -> HypothesisResult {
    Case { hypothesis, record }.judge()
}

/// The indexes of the faults in whose windows a hypothesis on the inject phase fails, and worse than in the baseline.
pub(super) fn failing_faults(hypothesis: &Hypothesis, record: &Record) -> BTreeSet<usize> {
    let case = Case { hypothesis, record };
    let failing = case.sources().into_iter().flat_map(|source| {
        let mut windows = case.windows(source, case.baseline(source));
        windows.retain(|(_, finding)| finding.has_failed() && !case.fails_alike_in_baseline(source, finding));
        windows
    });
    failing.flat_map(|(window, _)| window.faults).collect()
}

/// The finding that decides. Of several that are equally bad, it is the first.
pub(super) fn worst<'a>(hypothesis: &Hypothesis, findings: impl IntoIterator<Item = &'a Finding>) -> Finding {
    let badness = |finding: &Finding| {
        let excess = match (finding.value, finding.threshold) {
            _ if finding.no_data => f64::NEG_INFINITY,
            (Some(value), Some(limit)) if hypothesis.condition.operator.is_upper_limit() => value - limit,
            (Some(value), Some(limit)) => limit - value,
            _ if finding.passed => f64::MIN,
            _ => f64::INFINITY,
        };
        (finding.has_failed(), !finding.passed, excess)
    };
    let worst =
        findings.into_iter().reduce(|worst, next| if badness(next) > badness(worst) { next } else { worst });
    worst.cloned().unwrap_or_else(|| no_data(hypothesis))
}

pub(super) fn no_data(hypothesis: &Hypothesis) -> Finding {
    Finding {
        observed: "no data".to_owned(),
        passed: hypothesis.allow_no_data,
        no_data: true,
        threshold: hypothesis.condition.limit.threshold(None),
        ..Finding::default()
    }
}

/// Marks a finding as inconclusive, for the reason `why`.
pub(super) fn in_doubt(finding: Finding, why: String) -> Finding {
    Finding { passed: false, inconclusive: true, doubt: Some(why), ..finding }
}

/// One hypothesis with the run that it is judged on.
struct Case<'a> {
    hypothesis: &'a Hypothesis,
    record: &'a Record<'a>,
}

impl Case<'_> {
    fn judge(&self) -> HypothesisResult {
        let hypothesis = self.hypothesis;
        let condition = &self.hypothesis.condition;
        let finding_of = |source: Source| {
            let finding = match (source, condition.metric) {
                (Source::Probe(probe), Metric::Recovery) => self.recovery(probe),
                _ => self.statistic(source),
            };
            Finding { probe: Some(source.name(self.record)), ..finding }
        };
        let findings: Vec<Finding> = match condition.metric {
            metric if metric.counts_writes() => ledger::findings(condition, self.record),
            metric if metric.counts_calls() => vec![amplification::finding(hypothesis, self.record)],
            _ => self.sources().into_iter().map(finding_of).collect(),
        };
        HypothesisResult {
            name: hypothesis.name.clone(),
            metric: condition.metric,
            operator: condition.operator,
            limit: condition.limit_text.clone(),
            phase: hypothesis.phase,
            worst: worst(hypothesis, &findings),
            allow_no_data: hypothesis.allow_no_data,
            findings,
        }
    }

    fn sources(&self) -> Vec<Source> {
        let condition = &self.hypothesis.condition;
        let probes = self.record.outline().probes.iter().enumerate().filter(|(index, probe)| {
            (condition.probe.is_some() || probe.mode.samples_in(self.hypothesis.phase))
                && is_about(condition, *index, probe)
        });
        probes.map(|(index, _)| Source::Probe(index)).chain(condition.load.then_some(Source::Load)).collect()
    }

    /// The worst finding over the whole phase and, for inject, over each of its windows.
    fn statistic(&self, source: Source) -> Finding {
        let baseline = self.baseline(source);
        let samples = source.samples_in(self.record, self.hypothesis.phase);
        let whole = self.measure(source, &*samples, baseline, None);
        let windows = self.windows(source, baseline).into_iter().map(|(_, finding)| finding);
        let finding = worst(self.hypothesis, &std::iter::once(whole).chain(windows).collect::<Vec<_>>());
        Finding {
            failed_in_baseline: finding.has_failed() && self.fails_alike_in_baseline(source, &finding),
            ..finding
        }
    }

    /// Whether the baseline phase breaks the limit too, and by at least half as much as the failed finding does.
    ///
    /// One blip in the baseline thus does not clear a fault under which everything failed.
    fn fails_alike_in_baseline(&self, source: Source, failed: &Finding) -> bool {
        let before = self.measure(source, &*source.samples_in(self.record, Phase::Steady), None, None);
        let excess = |finding: &Finding| {
            finding.value.zip(finding.threshold).map_or(f64::INFINITY, |(value, limit)| (value - limit).abs())
        };
        before.has_failed() && !before.no_data && excess(failed) <= 2.0 * excess(&before)
    }

    /// The value in the baseline phase, if the limit is relative to it.
    fn baseline(&self, source: Source) -> Option<f64> {
        let condition = &self.hypothesis.condition;
        (condition.limit.is_relative())
            .then(|| source.samples_in(self.record, Phase::Steady).value(condition.metric))
            .flatten()
            .filter(|baseline| baseline.is_finite())
    }

    /// The finding of each window of inject. There are none for a hypothesis on another phase.
    fn windows(&self, source: Source, baseline: Option<f64>) -> Vec<(Window, Finding)> {
        let record = self.record;
        let windows = Window::of(record).into_iter().filter(|_| self.hypothesis.phase == Phase::Inject);
        let findings = windows.filter_map(|window| {
            let samples = source.samples_during(record, &window.actual(record)?);
            let finding = self.measure(source, &*samples, baseline, Some(window.describe(record.outline())));
            Some((window, finding))
        });
        findings.collect()
    }

    fn measure(
        &self,
        source: Source,
        samples: &dyn Population,
        baseline: Option<f64>,
        window: Option<String>,
    ) -> Finding {
        let hypothesis = self.hypothesis;
        let condition = &self.hypothesis.condition;
        let Some(value) = samples.value_or_extreme(condition.metric, condition.operator.is_upper_limit())
        else {
            let finding = self.unsampled(source, window);
            return if finding.passed {
                finding
            } else {
                self.doubt_missing_numbers(finding, source, samples)
            };
        };
        let Some(threshold) = condition.limit.threshold(baseline) else { return no_data(hypothesis) };
        let interval =
            hypothesis.confidence.map(|level| interval(samples, condition.metric, threshold, level));
        let ends =
            interval.map_or([value; 2], |open| [open.low, open.high].map(|end| end.unwrap_or(f64::INFINITY)));
        let [low_holds, high_holds] = ends.map(|end| condition.operator.holds(end, threshold));
        // An earlier sample that is still under way can show a hang, but not that the fault was survived.
        if samples.taken() == 0 && low_holds && high_holds {
            return self.unsampled(source, window);
        }
        let inconclusive = low_holds != high_holds;
        let finding = Finding {
            window,
            observed: observed(condition.metric, value),
            passed: low_holds && high_holds,
            value: Some(value).filter(|value| value.is_finite()),
            threshold: Some(threshold),
            baseline,
            samples: samples.taken(),
            inconclusive,
            interval: interval.map(|open| Interval {
                samples_needed: open.samples_needed.filter(|_| inconclusive),
                ..open
            }),
            ..Finding::default()
        };
        if finding.passed && !self.has_limit_on_failures(source) {
            return self.doubt_missing_numbers(finding, source, samples);
        }
        finding
    }

    /// Whether another hypothesis says how many of the probe's samples may fail in this phase.
    fn has_limit_on_failures(&self, source: Source) -> bool {
        let Source::Probe(probe) = source else { return false };
        let outline = self.record.outline();
        outline.hypotheses.iter().any(|other| {
            other.phase == self.hypothesis.phase
                && matches!(other.condition.metric, Metric::ErrorRate | Metric::Availability)
                && is_about(&other.condition, probe, &outline.probes[probe])
        })
    }

    /// Puts a finding on `value` in doubt if a sample yielded no number, since that one may have been the worst.
    fn doubt_missing_numbers(&self, finding: Finding, source: Source, samples: &dyn Population) -> Finding {
        if self.hypothesis.condition.metric != Metric::Value || !samples.numbers().contains(&None) {
            return finding;
        }
        let source = source.describe(self.record);
        let why = match finding.no_data {
            true => format!("no sample of {source} yielded a number"),
            false => format!(
                "some samples of {source} yielded no number; to allow that, limit its `error_rate` in this phase"
            ),
        };
        in_doubt(finding, why)
    }

    /// The finding for a period without samples, which is inconclusive since it says nothing about the service.
    ///
    /// A hypothesis on a phase in which its probe never samples is a mistake in the scenario, and fails.
    fn unsampled(&self, source: Source, window: Option<String>) -> Finding {
        let outline = self.record.outline();
        let phase = self.hypothesis.phase;
        let (could_sample, remedy) = match source {
            Source::Probe(probe) => (outline.probes[probe].mode.samples_in(phase), "shorten its `interval`"),
            Source::Load => {
                (outline.load.as_ref().is_some_and(|load| load.start <= phase), "send more requests")
            }
        };
        let blank = no_data(self.hypothesis);
        if blank.passed || !could_sample {
            return blank;
        }
        let during = window.clone().unwrap_or_else(|| format!("the {} phase", phase.label()));
        let source = source.describe(self.record);
        let why = match self.record.outcome {
            Some(RunEnd::Completed) if self.record.aborted.is_none() => {
                format!("{source} took no sample during {during}; {remedy}, or allow more time")
            }
            _ => format!("the run ended early, and {source} had finished no sample during {during}"),
        };
        in_doubt(Finding { window, ..blank }, why)
    }

    fn recovery(&self, probe: usize) -> Finding {
        let Some(recovery) = recovery::of(self.record, probe) else {
            return self.unsampled(Source::Probe(probe), None);
        };
        let operator = self.hypothesis.condition.operator;
        let blank = no_data(self.hypothesis);
        let holds = |time: f64| blank.threshold.is_some_and(|limit| operator.holds(time, limit));
        // Only a sample that failed at the limit or after it shows that the limit was missed.
        let was_seen_late = !operator.is_upper_limit()
            || recovery
                .last_failure
                .zip(blank.threshold)
                .is_some_and(|(at, limit)| at.as_secs_f64() >= limit);
        let time = recovery.time.as_secs_f64();
        let has_time = matches!(recovery.state, State::Recovered | State::EndsOnFailure);
        let finding = Finding {
            observed: if has_time { Metric::Recovery.format(time) } else { "not recovered".to_owned() },
            passed: has_time && holds(time),
            no_data: false,
            value: has_time.then_some(time),
            samples: recovery.samples,
            ..blank
        };
        let interval = self.record.outline().probes[probe].interval;
        let could_miss_an_outage =
            recovery.went_unnoticed && blank.threshold.is_some_and(|limit| interval.as_secs_f64() > limit);
        let probe = Source::Probe(probe).describe(self.record);
        match recovery.state {
            State::NotRecovered => finding,
            _ if !finding.passed && was_seen_late => finding,
            State::Recovered if finding.passed && could_miss_an_outage => in_doubt(
                finding,
                format!(
                    "{probe} saw no failure, but a longer outage fits between two of its samples; shorten its `interval`"
                ),
            ),
            State::Recovered if finding.passed => finding,
            State::TooFewSamples => in_doubt(
                Finding { observed: "too few samples".to_owned(), ..finding },
                format!(
                    "the run ended before {probe} had the {STREAK} healthy samples in a row that show recovery; \
                     lengthen `recover`, or shorten its `interval`"
                ),
            ),
            State::EndsOnFailure if finding.passed => in_doubt(
                finding,
                format!(
                    "the last sample of {probe} failed, which may be the start of a relapse; lengthen `recover`"
                ),
            ),
            _ => in_doubt(
                finding,
                format!(
                    "{probe} was first seen healthy after {time:.2}s, and may have recovered in time between two samples; \
                     shorten its `interval`"
                ),
            ),
        }
    }
}
