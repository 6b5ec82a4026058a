//! Judges one hypothesis, probe by probe or on the load.

use super::load::Requests;
use super::passive::{is_about, samples_of};
use super::population::{Population, interval};
use super::record::Record;
use super::recovery::Recovery;
use super::samples::observed;
use crate::condition::Metric;
use crate::outline::{Hypothesis, Phase};
use crate::result::{Finding, HypothesisResult, Interval};

pub(super) fn judge(
    hypothesis: &Hypothesis,
    record: &Record,
    recoveries: &[Recovery],
    load_has_failed: bool,
) -> HypothesisResult {
    let condition = &hypothesis.condition;
    let findings: Vec<Finding> = if condition.load {
        let finding = statistic(hypothesis, |phase| Requests::of(record, phase));
        // A load that did not run says nothing against the service.
        let inconclusive = finding.inconclusive || (load_has_failed && finding.no_data && !finding.passed);
        vec![Finding { probe: Some(crate::load::NAME.to_owned()), inconclusive, ..finding }]
    } else {
        let of_probe = |probe: Option<usize>| Finding {
            probe: probe.and_then(|probe| record.outline().probes.get(probe)).map(|probe| probe.name.clone()),
            ..match condition.metric {
                Metric::Recovery => recovery(hypothesis, probe.and_then(|probe| recoveries.get(probe))),
                _ => statistic(hypothesis, |phase| samples_of(record, phase, probe)),
            }
        };
        subjects(hypothesis, record).into_iter().map(of_probe).collect()
    };
    let badness = |finding: &Finding| {
        let excess = match (finding.value, finding.threshold) {
            _ if finding.no_data => f64::NEG_INFINITY,
            (Some(value), Some(limit)) if condition.operator.is_upper_limit() => value - limit,
            (Some(value), Some(limit)) => limit - value,
            _ if finding.passed => f64::MIN,
            _ => f64::INFINITY,
        };
        (finding.has_failed(), !finding.passed, excess)
    };
    let worst =
        findings.iter().reduce(|worst, next| if badness(next) > badness(worst) { next } else { worst });
    HypothesisResult {
        name: hypothesis.name.clone(),
        metric: condition.metric,
        operator: condition.operator,
        limit: condition.limit_text.clone(),
        phase: hypothesis.phase,
        worst: worst.cloned().unwrap_or_else(|| no_data(hypothesis)),
        allow_no_data: hypothesis.allow_no_data,
        findings,
    }
}

/// The probes to judge. `None` stands for all that call the system, pooled.
fn subjects(hypothesis: &Hypothesis, record: &Record) -> Vec<Option<usize>> {
    let (outline, condition) = (record.outline(), &hypothesis.condition);
    if condition.probe.is_some() {
        return vec![condition.probe];
    }
    // Recovery is never pooled: a fast healthy probe would supply the streak for a dead one.
    // Nor is a passive probe, whose few samples would be lost among the others.
    let pools = outline.rules.pool_probes && condition.metric != Metric::Recovery;
    let has_pool = pools && outline.probes.iter().any(|probe| probe.mode.repeats() && !probe.is_passive);
    let alone = outline.probes.iter().enumerate().filter(|(index, probe)| {
        probe.mode.samples_in(hypothesis.phase)
            && is_about(condition, *index, probe)
            && (probe.is_passive || !pools)
    });
    has_pool.then_some(None).into_iter().chain(alone.map(|(index, _)| Some(index))).collect()
}

fn statistic<P: Population>(hypothesis: &Hypothesis, samples_in: impl Fn(Phase) -> P) -> Finding {
    let (condition, samples) = (&hypothesis.condition, samples_in(hypothesis.phase));
    let baseline = (condition.limit.is_relative())
        .then(|| samples_in(Phase::Steady).value(condition.metric))
        .flatten()
        .filter(|baseline| baseline.is_finite());
    let (Some(value), Some(threshold)) =
        (samples.value(condition.metric), condition.limit.threshold(baseline))
    else {
        return no_data(hypothesis);
    };
    let interval = hypothesis.confidence.map(|level| interval(&samples, condition.metric, threshold, level));
    let ends =
        interval.map_or([value; 2], |open| [open.low, open.high].map(|end| end.unwrap_or(f64::INFINITY)));
    let [low_holds, high_holds] = ends.map(|end| condition.operator.holds(end, threshold));
    let inconclusive = low_holds != high_holds;
    Finding {
        probe: None,
        observed: observed(condition.metric, value),
        passed: low_holds && high_holds,
        no_data: false,
        value: Some(value).filter(|value| value.is_finite()),
        threshold: Some(threshold),
        baseline,
        samples: samples.count(),
        inconclusive,
        interval: interval
            .map(|open| Interval { samples_needed: open.samples_needed.filter(|_| inconclusive), ..open }),
    }
}

fn recovery(hypothesis: &Hypothesis, recovery: Option<&Recovery>) -> Finding {
    let blank = no_data(hypothesis);
    match recovery.copied() {
        None | Some(Recovery::NoData) => blank,
        Some(Recovery::Never { samples, .. }) => {
            Finding { observed: "not recovered".to_owned(), passed: false, no_data: false, samples, ..blank }
        }
        Some(Recovery::After { time, samples, .. }) => {
            let value = time.as_secs_f64();
            Finding {
                observed: Metric::Recovery.format(value),
                passed: blank
                    .threshold
                    .is_some_and(|limit| hypothesis.condition.operator.holds(value, limit)),
                no_data: false,
                value: Some(value),
                samples,
                ..blank
            }
        }
    }
}

fn no_data(hypothesis: &Hypothesis) -> Finding {
    Finding {
        probe: None,
        observed: "no data".to_owned(),
        passed: hypothesis.allow_no_data,
        no_data: true,
        value: None,
        threshold: hypothesis.condition.limit.threshold(None),
        baseline: None,
        samples: 0,
        inconclusive: false,
        interval: None,
    }
}
