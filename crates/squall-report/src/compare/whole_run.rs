//! Compares what no figure shows: the verdicts, which faults landed, and whether each run ended cleanly.

use squall_core::event::RunEnd;
use squall_core::result::{FaultResult, RunResult, Verdict};
use squall_core::words::quote;

use super::{Comparison, Row};
use crate::recorded::Recorded;

/// A regression in which something was true of the baseline and is not true of the candidate.
fn lost(metric: &'static str, note: String) -> Row {
    Row { phase: "run", metric, baseline: 1.0, regressed: true, note: Some(note), ..Row::default() }
}

pub(super) fn add(comparison: &mut Comparison, base: &Recorded, candidate: &Recorded) {
    let old = &base.result;
    let new = &candidate.result;
    if old.name != new.name {
        let old = quote(&old.name);
        let new = quote(&new.name);
        comparison.warnings.push(format!("the runs are of different scenarios, {old} and {new}"));
    }
    match base.foreign_tool.or(candidate.foreign_tool) {
        Some(tool) => comparison
            .warnings
            .push(format!("{tool} does not measure faults, so they may not have landed in both runs")),
        None => faults(comparison, old, new),
    }
    for held in old.hypotheses.iter().filter(|each| each.worst.passed) {
        let mut same = new.hypotheses.iter().filter(|each| each.name == held.name).peekable();
        let name = quote(&held.name);
        let never_failed = old.hypotheses.iter().all(|each| each.name != held.name || each.worst.passed);
        if same.peek().is_none() {
            comparison.warnings.push(format!("the candidate has no hypothesis {name}"));
        } else if never_failed && same.any(|each| !each.worst.passed) {
            comparison.rows.push(lost("hypothesis", format!("{name} no longer holds")));
        }
    }
    if let Some(abnormal_end) = abnormal_end(old) {
        comparison.warnings.push(format!("the baseline {abnormal_end}"));
    }
    if let Some(abnormal_end) = abnormal_end(new) {
        let row = lost("completed", format!("the candidate {abnormal_end}"));
        comparison.rows.push(Row { baseline: f64::from(self::abnormal_end(old).is_none()), ..row });
    }
    let [baseline, candidate] = [old, new].map(|result| match result.verdict {
        Verdict::Held => 0.0,
        Verdict::Inconclusive => 1.0,
        Verdict::Violated => 2.0,
    });
    let row = lost("verdict", format!("{}, then {}", old.verdict.name(), new.verdict.name()));
    comparison.rows.push(Row { baseline, candidate, regressed: candidate > baseline, ..row });
}

pub(super) fn caveat(candidate: &Recorded) -> Option<&'static str> {
    let may_have_landed = candidate.foreign_tool.is_some()
        || candidate.result.fault_log.iter().any(|fault| fault.effect.landed);
    match candidate.result.verdict {
        Verdict::Held => None,
        Verdict::Violated => Some(", but still violated"),
        Verdict::Inconclusive if may_have_landed => Some(", but the candidate is inconclusive"),
        Verdict::Inconclusive => Some(", but nothing was tested"),
    }
}

fn abnormal_end(result: &RunResult) -> Option<&'static str> {
    let load_failed = result.load.as_ref().is_some_and(|load| load.error.is_some());
    match result.outcome {
        _ if !result.left_behind.is_empty() => Some("left something behind"),
        RunEnd::Completed => load_failed.then_some("did not send its load as planned"),
        _ => Some("did not finish"),
    }
}

fn faults(comparison: &mut Comparison, old: &RunResult, new: &RunResult) {
    let mut unmatched: Vec<&FaultResult> = new.fault_log.iter().collect();
    for before in &old.fault_log {
        let is_renamed = |each: &&FaultResult| {
            each.kind == before.kind && old.fault_log.iter().all(|other| other.name != each.name)
        };
        let place = unmatched.iter().position(|each| each.name == before.name && each.kind == before.kind);
        let after = place.or_else(|| unmatched.iter().position(is_renamed)).map(|at| unmatched.remove(at));
        let name = quote(&before.name);
        let warning = match (before.effect.landed, after) {
            (true, Some(after)) if after.effect.landed => {
                (before.intensity != after.intensity).then_some("had another intensity in the candidate")
            }
            (true, _) => {
                comparison.rows.push(lost("landed", format!("fault {name} landed only in the baseline")));
                None
            }
            (false, Some(after)) if after.effect.landed => Some("landed only in the candidate"),
            (false, _) => Some("landed in neither run, so the figures say nothing about it"),
        };
        comparison.warnings.extend(warning.map(|warning| format!("fault {name} {warning}")));
    }
    let added = unmatched.iter().map(|fault| format!("only the candidate has fault {}", quote(&fault.name)));
    comparison.warnings.extend(added);
}
