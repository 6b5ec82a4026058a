//! Judges one hypothesis, probe by probe.

use super::record::Record;
use super::recovery::Recovery;
use super::samples::observed;
use crate::condition::Metric;
use crate::outline::{Hypothesis, Phase};
use crate::result::{Finding, HypothesisResult};

pub(super) fn judge(hypothesis: &Hypothesis, record: &Record, recoveries: &[Recovery]) -> HypothesisResult {
    let condition = &hypothesis.condition;
    let findings: Vec<Finding> = subjects(hypothesis, record)
        .into_iter()
        .map(|probe| Finding {
            probe: probe.and_then(|probe| record.outline().probes.get(probe)).map(|probe| probe.name.clone()),
            ..match condition.metric {
                Metric::Recovery => recovery(hypothesis, probe.and_then(|probe| recoveries.get(probe))),
                _ => statistic(hypothesis, record, probe),
            }
        })
        .collect();
    let badness = |finding: &Finding| {
        let excess = match (finding.value, finding.threshold) {
            _ if finding.no_data => f64::NEG_INFINITY,
            (Some(value), Some(limit)) if condition.operator.is_upper_limit() => value - limit,
            (Some(value), Some(limit)) => limit - value,
            _ if finding.passed => f64::MIN,
            _ => f64::INFINITY,
        };
        (!finding.passed, excess)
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

/// The probes to judge. `None` stands for all of them, pooled.
fn subjects(hypothesis: &Hypothesis, record: &Record) -> Vec<Option<usize>> {
    let (outline, condition) = (record.outline(), &hypothesis.condition);
    // Recovery is never pooled: a fast healthy probe would supply the streak for a dead one.
    if condition.probe.is_some() || (outline.rules.pool_probes && condition.metric != Metric::Recovery) {
        return vec![condition.probe];
    }
    let sampling =
        outline.probes.iter().enumerate().filter(|(_, probe)| probe.mode.samples_in(hypothesis.phase));
    sampling.map(|(index, _)| Some(index)).collect()
}

fn statistic(hypothesis: &Hypothesis, record: &Record, probe: Option<usize>) -> Finding {
    let condition = &hypothesis.condition;
    let samples = record.samples_in(hypothesis.phase, probe);
    let baseline = (condition.limit.is_relative())
        .then(|| record.samples_in(Phase::Steady, probe).value(condition.metric))
        .flatten()
        .filter(|baseline| baseline.is_finite());
    let (Some(value), Some(threshold)) =
        (samples.value(condition.metric), condition.limit.threshold(baseline))
    else {
        return no_data(hypothesis);
    };
    Finding {
        probe: None,
        observed: observed(condition.metric, value),
        passed: condition.operator.holds(value, threshold),
        no_data: false,
        value: Some(value).filter(|value| value.is_finite()),
        threshold: Some(threshold),
        baseline,
        samples: samples.count(),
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
    }
}
