//! The usual remedies. Each needs a fault that landed and a symptom that was seen while it was on, or a harm that
//! speaks for itself, such as a lost write.

use squall_core::condition::Metric;
use squall_core::event::Symptom;
use squall_core::fault::{Impact, Reversal};
use squall_core::outline::Phase;
use squall_core::result::{FaultResult, RunResult, ServiceState, Verdict};
use squall_core::words::quote;
use squall_core::writes::LedgerResult;

use super::RETRYING;
use super::symptoms::{self, Symptoms};
use crate::recorded::Subject;

/// One thing to fix.
pub(crate) struct Remedy {
    /// What it is about, as in "For `slow`".
    pub(crate) lead: String,
    /// What went wrong, as a sentence without its capital and its full stop.
    pub(crate) problem: &'static str,
    pub(crate) advice: &'static str,
}

/// Whether a remedy applies, its problem and its advice.
type Rule = (bool, &'static str, &'static str);

fn applying(lead: String, rules: impl IntoIterator<Item = Rule>) -> impl Iterator<Item = Remedy> {
    let rules = rules.into_iter().filter(|(applies, ..)| *applies);
    rules.map(move |(_, problem, advice)| Remedy { lead: lead.clone(), problem, advice })
}

/// Lasting harm comes first, and then the faults that the verdict suspects.
///
/// `is_foreign` says that another tool wrote the report, so that it is unknown which faults landed.
pub(crate) fn all(result: &RunResult, is_foreign: bool, subjects: &[Subject]) -> Vec<Remedy> {
    let is_violated = result.verdict == Verdict::Violated;
    let mut remedies = if is_violated { of_lasting_harm(result, subjects) } else { Vec::new() };
    let was_duplicated = is_violated && result.ledgers.iter().any(has_duplicates);
    let mut faults: Vec<_> =
        result.fault_log.iter().filter(|fault| fault.effect.landed || is_foreign).collect();
    faults.sort_by_key(|fault| !result.suspects.contains(&fault.name));
    for fault in faults {
        let Some(start) = fault.start_s else { continue };
        let end = fault.end_s.filter(|_| fault.reversal != Reversal::Irreversible).unwrap_or(f64::INFINITY);
        // In a run that held, the symptoms are ones that the scenario accepts.
        let mut seen = Symptoms::default();
        if is_violated && !broke_only_before(result) {
            seen = symptoms::within(&(start..end), subjects, result);
            match result.command.as_ref().and_then(|end| end.symptom) {
                Some(Symptom::Hangs) => seen.timed_out = true,
                Some(Symptom::Fails | Symptom::Crashes) => seen.failed = true,
                None => {}
            }
            seen.stayed_down |= result
                .hypotheses
                .iter()
                .any(|each| each.metric == Metric::Recovery && each.worst.has_failed());
        }
        let name = quote(&fault.name);
        let lead =
            if fault.effect.landed { format!("For {name}") } else { format!("If {name} was the cause") };
        remedies.extend(applying(lead, of_fault(fault, seen, was_duplicated)));
    }
    remedies
}

/// Whether only hypotheses on the baseline failed, so that the scenario accepts what the faults did.
fn broke_only_before(result: &RunResult) -> bool {
    let mut failed = result.hypotheses.iter().filter(|each| each.worst.has_failed()).peekable();
    result.suspects.is_empty() && failed.peek().is_some() && failed.all(|each| each.phase == Phase::Steady)
}

fn of_lasting_harm(result: &RunResult, subjects: &[Subject]) -> Vec<Remedy> {
    let services = result.services.iter().flat_map(|service| {
        let rule = (
            service.state == ServiceState::Dead,
            "the service died",
            "Handle the error where the call is made, so that one failed call cannot end the process.",
        );
        applying(format!("For service {}", quote(&service.name)), [rule])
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
        applying(format!("For probe {}", quote(&probe.name)), rules)
    });
    let targets = result.fault_log.iter().flat_map(|fault| {
        let rule = (
            fault.effect.unrecovered.is_some(),
            "what the fault struck did not come back",
            "Check what should restart or replace it, and what keeps the new one from becoming ready.",
        );
        applying(format!("For {}", quote(&fault.name)), [rule])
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
    applying(format!("For {}", ledger.writer), rules)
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
            seen.stayed_down && suffered && impact != Impact::Kills,
            "the failures outlasted the fault",
            "Look for dead pooled connections, a breaker that stays open, or a backlog.",
        ),
    ]
}
