//! The usual remedies. Each needs a fault that landed and a symptom that was seen while it was on.

use squall_core::fault::{Impact, Reversal};
use squall_core::result::{FaultResult, Verdict};
use squall_core::words::quote;

use super::RETRYING;
use super::symptoms::{self, Symptoms};
use crate::ledger;
use crate::recorded::{Recorded, Subject};

pub(super) fn all(report: &Recorded, subjects: &[Subject], undeclared: fn(&str) -> Impact) -> Vec<String> {
    let result = &report.result;
    let ledgers = result.ledgers.iter().filter(|_| result.verdict == Verdict::Violated);
    let mut lines: Vec<String> = ledgers.flat_map(ledger::remedies).collect();
    for fault in result.fault_log.iter().filter(|fault| fault.effect.landed || report.foreign_tool.is_some())
    {
        let Some(start) = fault.start_s else { continue };
        let end = fault.end_s.filter(|_| fault.reversal != Reversal::Irreversible).unwrap_or(f64::INFINITY);
        // In a run that held, the symptoms are ones that the scenario accepts.
        let seen = match result.verdict {
            Verdict::Violated => symptoms::within(&(start..end), subjects, result),
            _ => Symptoms::default(),
        };
        let name = quote(&fault.name);
        let lead =
            if fault.effect.landed { format!("For {name}") } else { format!("If {name} was the cause") };
        let impact = if fault.impact.is_undeclared() { undeclared(&fault.kind) } else { fault.impact };
        lines.extend(of(fault, impact, seen).map(|remedy| format!("{lead}: {remedy}")));
    }
    lines
}

fn of(fault: &FaultResult, impact: Impact, seen: Symptoms) -> impl Iterator<Item = &'static str> {
    let retries = super::retries(fault);
    let never_retries = !retries && fault.amplification.is_some_and(|times| times < 1.1);
    let doubles = !fault.suspected_double_writes.is_empty();
    let waited = seen.slowed || seen.timed_out;
    let gave_up = fault.effect.gave_up.is_some();
    let suffered = waited || seen.failed;
    let slows = matches!(impact, Impact::Slows | Impact::CutsOff);
    let rejects = impact == Impact::Rejects;
    [
        (
            slows && waited && (!gave_up || seen.timed_out),
            "the delay reached the user. Give the call a timeout well below what the user will wait.",
        ),
        (
            slows && gave_up && waited && !seen.timed_out,
            "callers have a timeout, but the user still waits for it. Shorten it, or stop calling with a circuit breaker.",
        ),
        (
            (slows || rejects) && seen.failed,
            "the dependency's failure reached the user. Answer from a fallback: a cache, a default or a queue.",
        ),
        (
            rejects && seen.failed && never_retries,
            "failed calls are not retried. If the call is safe to repeat, one retry with backoff hides brief failures.",
        ),
        (
            fault.amplification.is_some_and(|times| times >= RETRYING),
            "retries multiply the load on a dependency in trouble. Set a retry budget, and back off with jitter.",
        ),
        (
            doubles || impact == Impact::LosesAnswers && (retries || suffered) || slows && gave_up && retries,
            "a call whose answer is lost may have been carried out. Send an idempotency key, so that a retry acts only once.",
        ),
        (
            impact == Impact::DropsConnections && suffered,
            "a dead connection reached the user. Have the pool check a connection before it is used, or retry on a new one.",
        ),
        (
            impact == Impact::Corrupts && seen.failed,
            "a damaged answer reached the user as a failure. Validate answers, and fall back on a bad one.",
        ),
        (
            impact == Impact::Kills && suffered,
            "nothing took over. Run a second instance behind a health check, and a supervisor that restarts it.",
        ),
        (
            impact == Impact::Starves && suffered,
            "the service competes for the machine. Reserve resources for it, limit its neighbours, and shed load early.",
        ),
        (
            impact == Impact::FillsDisk && seen.failed,
            "handle failed writes, keep logs and temporary files on a volume of their own, and alert on free space.",
        ),
        (
            seen.stayed_down && suffered && impact != Impact::Kills,
            "the failures outlasted the fault. Look for dead pooled connections, a breaker that stays open, or a backlog.",
        ),
    ]
    .into_iter()
    .filter_map(|(applies, remedy)| applies.then_some(remedy))
}
