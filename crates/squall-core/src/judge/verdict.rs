//! The verdict, and its reason in one sentence.

use super::record::Record;
use super::suspects::Suspects;
use super::{interception, ledger, side_effect, stall, unjudged};
use crate::event::RunEnd;
use crate::result::{HypothesisResult, RunResult, ServiceState, Verdict};
use crate::words::{count, quote};

/// The verdict, its reason and, for a violation, the names of the suspected faults.
pub(super) fn decide(result: &RunResult, record: &Record) -> (Verdict, String, Option<Vec<String>>) {
    let mut names = None;
    let (verdict, reason) = if let Some(reason) = unfinished(result) {
        (Verdict::Inconclusive, reason)
    } else if let Some(limit) = &result.hindered {
        (
            Verdict::Inconclusive,
            format!("The run says nothing about the service, because Squall itself {limit}"),
        )
    } else if let Some((reason, suspects)) = violation(result, record) {
        match interception::excuse(result, record).or_else(|| side_effect::excuse(result, record, &reason)) {
            Some(excuse) => (Verdict::Inconclusive, excuse),
            None => {
                names = Some(all_suspects(result, record, &suspects));
                (Verdict::Violated, reason)
            }
        }
    } else if let Some(reason) =
        doubt(result).or_else(|| interception::doubt(record)).or_else(|| super::overlap::doubt(record))
    {
        (Verdict::Inconclusive, reason)
    } else if record.outline().has_command && result.command.is_none() {
        (Verdict::Inconclusive, "The command did not run to its end".to_owned())
    } else if let Some(failures) = unjudged::failures(record) {
        (Verdict::Inconclusive, format!("The run cannot hold, because {failures}"))
    } else {
        (Verdict::Held, success(result))
    };
    (verdict, format!("{}.", reason.trim_end_matches('.')), names)
}

/// The names of the faults that the reason suspects, and then of those that any further harm points to.
fn all_suspects(result: &RunResult, record: &Record, named: &Suspects) -> Vec<String> {
    let failed = (0..result.hypotheses.len()).filter(|index| result.hypotheses[*index].worst.has_failed());
    let lasting = [dead_service(result), unrecovered_target(result), closing_failure(result)];
    let further = failed.map(|index| Suspects::of_hypothesis(result, record, index));
    let further = further.chain(lasting.into_iter().flatten().map(|(_, suspects)| suspects));
    let mut names = named.names();
    for name in further.flat_map(|suspects| suspects.names()) {
        if !names.contains(&name) {
            names.push(name);
        }
    }
    names
}

fn unfinished(result: &RunResult) -> Option<String> {
    let (how, reason) = match &result.outcome {
        RunEnd::Completed => return None,
        RunEnd::Interrupted { reason } => ("was interrupted", reason),
        RunEnd::Refused { reason } => ("was refused", reason),
        RunEnd::Failed { reason, .. } => ("failed", reason),
    };
    Some(format!("The run {how}: {}", reason.lines().next().unwrap_or_default()))
}

fn violation<'a>(result: &'a RunResult, record: &Record) -> Option<(String, Suspects<'a>)> {
    if let Some(abort) = result.aborted.as_ref().filter(|_| !stall::may_have_caused_the_abort(record)) {
        let widest = record.outline().abort.iter().map(|rule| rule.window).max().unwrap_or_default();
        let suspects = Suspects::within(result, abort.offset_s - widest.as_secs_f64(), abort.offset_s);
        return Some((
            format!("The run was aborted because {}{}", abort.reason, suspects.clause()),
            suspects,
        ));
    }
    if let Some(end) = &result.command
        && end.symptom.is_some()
        && stall::beside_failed_command(record).is_none()
    {
        let suspects = Suspects::under_any(result);
        return Some((format!("The command {}{}", end.how, suspects.clause()), suspects));
    }
    let lasting = dead_service(result).or_else(|| unrecovered_target(result));
    let mut failed = result.hypotheses.iter().enumerate().filter(|(_, each)| each.worst.has_failed());
    if let Some((index, first)) = failed.next() {
        let more = match failed.count() {
            0 => String::new(),
            1 => ", and one more hypothesis failed".to_owned(),
            more => format!(", and {more} more hypotheses failed"),
        };
        let lasting = lasting.map(|(harm, _)| format!(". {harm}")).unwrap_or_default();
        let suspects = Suspects::of_hypothesis(result, record, index);
        return Some((format!("{}{more}{lasting}", failure(first, result, &suspects)), suspects));
    }
    lasting.or_else(|| closing_failure(result))
}

fn dead_service(result: &RunResult) -> Option<(String, Suspects<'_>)> {
    let dead = result.services.iter().find(|service| service.state == ServiceState::Dead)?;
    let suspects = Suspects::within(result, dead.last_exit_s, dead.last_exit_s);
    let (name, when) = (quote(&dead.name), suspects.clause());
    Some((format!("Service {name} {}. It died{when}", dead.describe()), suspects))
}

fn unrecovered_target(result: &RunResult) -> Option<(String, Suspects<'_>)> {
    result.fault_log.iter().find_map(|fault| {
        let shortfall = fault.effect.unrecovered.as_ref()?;
        Some((format!("After fault {}, {shortfall}", quote(&fault.name)), Suspects::After(vec![fault])))
    })
}

fn closing_failure(result: &RunResult) -> Option<(String, Suspects<'_>)> {
    result.probe_summary.iter().find_map(|probe| {
        let error = probe.end_error.as_ref()?;
        let suspects = Suspects::after_all(result);
        let (name, when) = (quote(&probe.name), suspects.clause());
        Some((format!("The closing probe {name} ({}) failed{when}: {error}", probe.target), suspects))
    })
}

fn failure(hypothesis: &HypothesisResult, result: &RunResult, suspects: &Suspects) -> String {
    if let Some(failure) = ledger::failure(hypothesis, &result.ledgers, &suspects.clause()) {
        return failure;
    }
    let worst = &hypothesis.worst;
    let metric = hypothesis.metric;
    let subject = match worst.probe.as_deref() {
        None if metric.counts_calls() => "The calls to the dependency".to_owned(),
        None => "The probes".to_owned(),
        Some(crate::load::NAME) if result.load.is_some() => "The load".to_owned(),
        Some(name) => format!("Probe {}", quote(name)),
    };
    if worst.no_data {
        return format!("{subject} gave no samples by which to judge {}", quote(&hypothesis.name));
    }
    let limit = match worst.threshold.filter(|_| worst.baseline.is_some()) {
        Some(threshold) => format!("{} (baseline {})", metric.format(threshold), hypothesis.limit),
        None => hypothesis.limit.clone(),
    };
    let seen = match (worst.value, metric.name()) {
        (None, "recovery") => "did not recover".to_owned(),
        (None, metric) => format!("timed out at its {metric}"),
        (Some(_), metric) => format!("had {metric} {}", worst.observed),
    };
    let when = suspects.clause_of(worst);
    format!("{subject} {seen}{when}, where the hypothesis asks for {} {limit}", hypothesis.operator.symbol())
}

fn doubt(result: &RunResult) -> Option<String> {
    let failed = result
        .probe_summary
        .iter()
        .map(|probe| probe.failed)
        .chain(result.load.iter().map(|load| load.failed));
    let opening = match failed.sum() {
        0 if result.command.is_some() => "The command succeeded, but".to_owned(),
        0 => "Nothing failed, but".to_owned(),
        _ if !result.hypotheses.is_empty() => "No hypothesis failed, but".to_owned(),
        failed => format!("{} failed, and", count(failed, "sample")),
    };
    if let Some(left) = result.left_behind.first() {
        return Some(format!("{opening} a change could not be undone: {}", left.change));
    }
    if let Some(why) = &result.stalled {
        return Some(format!("There is no verdict, because {why}"));
    }
    if let Some(abort) = &result.aborted {
        return Some(format!("The run was aborted just after Squall itself stood still: {}", abort.reason));
    }
    if let Some(gone) = result.services.iter().find(|service| service.state == ServiceState::Unexplained) {
        let remedy = "end it with `process.kill`, or give it `restart: true`";
        return Some(format!("Service {} {}; {remedy}", quote(&gone.name), gone.describe()));
    }
    if let Some(unstable) = result.services.iter().find(|service| service.state == ServiceState::CrashLooping)
    {
        return Some(format!("Service {} {}", quote(&unstable.name), unstable.describe()));
    }
    if let Some(idle) = result.fault_log.iter().find(|fault| !fault.effect.landed && !fault.allow_no_effect) {
        let name = quote(&idle.name);
        let detail = &idle.effect.detail;
        let how = if idle.effect.is_partial() { "landed only in part" } else { "did not land" };
        return Some(format!("{opening} fault {name} {how}: {detail}"));
    }
    if let Some(error) = result.load.as_ref().and_then(|load| load.error.as_ref()) {
        let why = error.lines().next().unwrap_or_default();
        return Some(format!("{opening} the load did not run as planned: {why}"));
    }
    let unsure = result.hypotheses.iter().find(|hypothesis| hypothesis.worst.inconclusive)?;
    let Some(interval) = unsure.worst.interval.filter(|_| unsure.worst.doubt.is_none()) else {
        let why = unsure.worst.doubt.as_deref().unwrap_or_default();
        return Some(format!("The run cannot show that {} holds: {why}", quote(&unsure.name)));
    };
    let remedy = match interval.samples_needed {
        Some(needed) => format!("it would take about {needed}"),
        None => "no number of samples like these would settle it".to_owned(),
    };
    Some(format!(
        "{opening} {} cannot prove {} at {}% confidence: {} may be {}, and {remedy}",
        count(unsure.worst.samples, "sample"),
        quote(&unsure.name),
        interval.confidence,
        unsure.metric.name(),
        interval.describe(unsure.metric),
    ))
}

fn success(result: &RunResult) -> String {
    let hypotheses = match result.hypotheses.len() {
        0 if result.command.is_some() => "The command succeeded".to_owned(),
        0 if result.probe_summary.is_empty() && result.load.is_none() => {
            "No probe watched the system, so there was no hypothesis to fail".to_owned()
        }
        0 => "There was no hypothesis to fail".to_owned(),
        1 => "The hypothesis held".to_owned(),
        2 => "Both hypotheses held".to_owned(),
        all => format!("All {all} hypotheses held"),
    };
    let unjudged = match result.hypotheses.iter().filter(|hypothesis| hypothesis.worst.no_data).count() {
        0 => String::new(),
        some => format!(" ({some} without data, as allowed)"),
    };
    let landed = result.fault_log.iter().filter(|fault| fault.effect.landed).count();
    let faults = match result.fault_log.as_slice() {
        [only] if landed == 1 => format!("fault {} landed: {}", quote(&only.name), only.effect.detail),
        all if landed == all.len() => "every fault landed".to_owned(),
        all => {
            format!("{landed} of {} landed, which `allowNoEffect` accepts", count(all.len() as u64, "fault"))
        }
    };
    format!("{hypotheses}{unjudged}, and {faults}")
}
