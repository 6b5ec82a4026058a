//! The usual remedies. Each needs a fault that landed and a symptom that was seen while it was on, or a harm that
//! speaks for itself, such as a lost write.

use std::ops::Range;

use squall_core::fault::{Impact, Reversal};
use squall_core::result::{FaultResult, RunResult, ServiceState, Verdict};
use squall_core::words::quote;
use squall_core::writes::LedgerResult;

use super::RETRYING;
use super::symptoms::{self, Symptoms};
use crate::recorded::Subject;

/// How long two faults may overlap, in seconds, while one only takes over from the other.
const HANDOVER_S: f64 = 0.25;

/// One thing to fix.
pub(crate) struct Remedy {
    /// What it is about, such as "`slow`" or "probe `sums`".
    causes: Vec<String>,
    /// Whether the symptom is known to come from each of `causes`. It is not where faults were on together.
    is_certain: bool,
    /// What went wrong, as a sentence without its capital and its full stop.
    pub(crate) problem: &'static str,
    pub(crate) advice: &'static str,
}

impl Remedy {
    /// What it is about, as in "For `slow`".
    pub(crate) fn lead(&self) -> String {
        match self.is_certain {
            true => format!("For {}", self.causes.join(" and ")),
            false => format!("If {} was the cause", self.causes.join(" or ")),
        }
    }
}

/// Whether a remedy applies, its problem and its advice.
type Rule = (bool, &'static str, &'static str);

fn applying(cause: String, rules: impl IntoIterator<Item = Rule>) -> impl Iterator<Item = Remedy> {
    let rules = rules.into_iter().filter(|(applies, ..)| *applies);
    rules.map(move |(_, problem, advice)| Remedy {
        causes: vec![cause.clone()],
        is_certain: true,
        problem,
        advice,
    })
}

/// Lasting harm comes first, and then the faults that the verdict suspects. No remedy is given twice.
///
/// `is_foreign` says that another tool wrote the report, so that it is unknown which faults landed.
pub(crate) fn all(result: &RunResult, is_foreign: bool, subjects: &[Subject]) -> Vec<Remedy> {
    let is_violated = result.verdict == Verdict::Violated;
    let mut remedies = if is_violated { of_lasting_harm(result, subjects) } else { Vec::new() };
    let was_duplicated = is_violated && result.ledgers.iter().any(has_duplicates);
    let is_suspect = |fault: &FaultResult| {
        is_violated && result.suspects.as_ref().is_none_or(|suspects| suspects.contains(&fault.name))
    };
    let faults = result.fault_log.iter().filter(|fault| fault.effect.landed || is_foreign);
    let mut faults: Vec<_> =
        faults.filter_map(|fault| Some((fault, time_of(fault)?, is_suspect(fault)))).collect();
    faults.sort_by_key(|(.., is_suspect)| !is_suspect);
    for (fault, time, is_suspect) in &faults {
        // The scenario accepts the symptoms of a fault that is no suspect.
        let seen = if *is_suspect { symptoms::within(time, subjects, result) } else { Symptoms::default() };
        let shared = |other: &Range<f64>| other.end.min(time.end) - other.start.max(time.start);
        let together =
            faults.iter().filter(|(_, other, is_suspect)| *is_suspect && shared(other) > HANDOVER_S);
        let is_certain = fault.effect.landed && together.count() <= 1;
        let of_the_fault = applying(quote(&fault.name), of_fault(fault, seen, was_duplicated));
        remedies.extend(of_the_fault.map(|remedy| Remedy { is_certain, ..remedy }));
    }
    remedies.extend(of_the_baseline(result).filter(|_| is_violated));
    merged(remedies)
}

/// When a fault may have done harm, in seconds. What has no undo does not end.
fn time_of(fault: &FaultResult) -> Option<Range<f64>> {
    Some(
        fault.start_s?
            ..fault.end_s.filter(|_| fault.reversal != Reversal::Irreversible).unwrap_or(f64::INFINITY),
    )
}

fn merged(remedies: Vec<Remedy>) -> Vec<Remedy> {
    let mut distinct: Vec<Remedy> = Vec::new();
    for remedy in remedies {
        match distinct.iter_mut().find(|earlier| earlier.problem == remedy.problem) {
            Some(earlier) => {
                earlier.is_certain &= remedy.is_certain;
                earlier.causes.extend(remedy.causes);
            }
            None => distinct.push(remedy),
        }
    }
    distinct
}

fn of_the_baseline(result: &RunResult) -> impl Iterator<Item = Remedy> {
    result.hypotheses.iter().flat_map(|hypothesis| {
        let rule = (
            hypothesis.findings.iter().any(|finding| finding.failed_in_baseline),
            "the limit was broken with no fault at all",
            "Bring the service within it first, or judge the change from the baseline, as `p95 < +300ms` does.",
        );
        applying(format!("hypothesis {}", quote(&hypothesis.name)), [rule])
    })
}

fn of_lasting_harm(result: &RunResult, subjects: &[Subject]) -> Vec<Remedy> {
    let services = result.services.iter().flat_map(|service| {
        let rule = (
            service.state == ServiceState::Dead,
            "the service died",
            "Handle the error where the call is made, so that one failed call cannot end the process.",
        );
        applying(format!("service {}", quote(&service.name)), [rule])
    });
    // A closing probe says something of the data only if other probes show that the system was answering.
    let is_answering = symptoms::all_ended_healthy(subjects, result);
    let closing = result.probe_summary.iter().filter(|probe| probe.end_error.is_some()).flat_map(|probe| {
        let rules = [
            (
                is_answering,
                "the system answered again, but was left in a wrong state",
                "Make the steps of an operation succeed or fail together, and make each one safe to repeat.",
            ),
            (
                !is_answering,
                "the system was not in order at the end",
                "Check that it comes back by itself: that it is restarted, and that it connects to its dependencies again.",
            ),
        ];
        applying(format!("probe {}", quote(&probe.name)), rules)
    });
    let targets = result.fault_log.iter().flat_map(|fault| {
        let rule = (
            fault.effect.unrecovered.is_some(),
            "what the fault struck did not come back",
            "Check what should restart or replace it, and what keeps the new one from becoming ready.",
        );
        applying(quote(&fault.name), [rule])
    });
    result.ledgers.iter().flat_map(of_ledger).chain(services).chain(closing).chain(targets).collect()
}

fn has_duplicates(ledger: &LedgerResult) -> bool {
    ledger.counts.is_some_and(|counts| counts.duplicated > 0)
}

fn of_ledger(ledger: &LedgerResult) -> impl Iterator<Item = Remedy> {
    let rules = [
        (
            ledger.counts.is_some_and(|counts| counts.lost > 0),
            "writes were acknowledged before they were safe",
            "Answer only after the commit, and let a worker acknowledge a job only once it is done.",
        ),
        (
            has_duplicates(ledger),
            "a write was carried out more than once",
            "Send the same idempotency key with every retry, or let a unique constraint refuse the second copy.",
        ),
    ];
    applying(ledger.writer.clone(), rules)
}

/// `was_duplicated` says that a ledger has proved a double write, so that there is no need to suspect one.
fn of_fault(fault: &FaultResult, seen: Symptoms, was_duplicated: bool) -> impl IntoIterator<Item = Rule> {
    let impact = fault.impact;
    let retries = super::retries(fault);
    let never_retries = !retries && fault.amplification.is_some_and(|times| times < 1.1);
    let doubles = !fault.suspected_double_writes.is_empty();
    let waited = seen.slowed || seen.timed_out;
    let gave_up = fault.effect.gave_up.is_some();
    let suffered = waited || seen.failed;
    let slows = matches!(impact, Impact::Slows | Impact::CutsOff);
    let rejects = impact == Impact::Rejects;
    let may_double =
        doubles || impact == Impact::LosesAnswers && (retries || suffered) || slows && gave_up && retries;
    [
        (
            slows && waited && (!gave_up || seen.timed_out),
            "the delay reached the user",
            "Give the call a timeout well below what the user will wait.",
        ),
        (
            slows && gave_up && waited && !seen.timed_out,
            "callers have a timeout, but the user still waits for it",
            "Shorten it, or stop calling with a circuit breaker.",
        ),
        (
            (slows || rejects) && seen.failed,
            "the dependency's failure reached the user",
            "Answer from a fallback: a cache, a default or a queue.",
        ),
        (
            rejects && seen.failed && never_retries,
            "failed calls are not retried",
            "If the call is safe to repeat, one retry with backoff hides brief failures.",
        ),
        (
            fault.amplification.is_some_and(|times| times >= RETRYING),
            "retries multiply the load on a dependency in trouble",
            "Set a retry budget, and back off with jitter.",
        ),
        (
            may_double && !was_duplicated,
            "a call whose answer is lost may have been carried out",
            "Send an idempotency key, so that a retry acts only once.",
        ),
        (
            impact == Impact::DropsConnections && suffered,
            "a dead connection reached the user",
            "Have the pool check a connection before it is used, or retry on a new one.",
        ),
        (
            impact == Impact::Corrupts && seen.failed,
            "a damaged answer reached the user as a failure",
            "Validate answers, and fall back on a bad one.",
        ),
        (
            impact == Impact::Kills && suffered,
            "nothing took over",
            "Run a second instance behind a health check, and a supervisor that restarts it.",
        ),
        (
            impact == Impact::Starves && suffered,
            "the service competes for the machine",
            "Reserve resources for it, limit its neighbours, and shed load early.",
        ),
        (
            impact == Impact::FillsDisk && seen.failed,
            "a full disk reached the user",
            "Handle failed writes, keep logs and temporary files on a volume of their own, and alert on free space.",
        ),
        (
            seen.stayed_down && impact != Impact::Kills,
            "the failures outlasted the fault",
            "Look for dead pooled connections, a breaker that stays open, or a backlog.",
        ),
    ]
}
