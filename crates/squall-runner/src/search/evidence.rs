//! Puts a harm in words: one sentence on what a trial measured, and what usually helps.

use std::time::Duration;

use squall_core::condition::Metric;
use squall_core::outline::Phase;
use squall_core::result::{RunResult, ServiceState};
use squall_core::search::Harm;
use squall_core::units::format_duration;
use squall_core::words::{count, quote};

use super::signs::{self, Facts};

/// What the result of a trial does not say.
pub(super) struct Circumstances<'a> {
    /// The proxies or written faults of the set, quoted and joined.
    pub(super) places: &'a str,
    /// The same for those of them that keep their callers waiting, if any does.
    pub(super) slowed: Option<String>,
    /// How the system showed that it was unhealthy after the trial, and for how long it was given.
    pub(super) aftermath: Option<&'a str>,
    pub(super) settle: Duration,
    pub(super) client_timeout: Option<Duration>,
}

pub(super) fn sentence(harm: Harm, facts: &Facts, circumstances: &Circumstances) -> String {
    let result = facts.result;
    let Circumstances { places, slowed, aftermath, settle, client_timeout } = circumstances;
    let repeated = facts.repeated_write().map(|(_, fault)| &fault.suspected_double_writes[0]).map(|write| {
        format!(
            "{} was carried out again {} after its answer was withheld, with {} idempotency key",
            quote(&write.call),
            count(write.times, "time"),
            if write.new_key { "a new" } else { "no" }
        )
    });
    let sentence = match harm {
        Harm::Lost => ledger(result, harm),
        Harm::Doubled => {
            let parts: Vec<String> =
                ledger(result, harm).or_else(|| closing(result)).into_iter().chain(repeated).collect();
            Some(parts.join(", and "))
        }
        Harm::Spoilt => closing(result),
        Harm::Crash => {
            let mut dead = result.services.iter().filter(|service| service.state != ServiceState::Finished);
            let dead =
                dead.next().map(|service| format!("Service {} {}", quote(&service.name), service.describe()));
            dead.or(aftermath.map(|how| {
                format!(
                    "The system did not recover by itself within {} of the fault's end, which is what --settle allows: {how}",
                    format_duration(*settle)
                )
            }))
        }
        Harm::NoTimeout => failures(result).map(|failures| match (slowed, client_timeout) {
            (Some(slowed), Some(timeout)) => format!(
                "Each call to {slowed} was given up after {}, but the waits added up, and {failures}",
                format_duration(*timeout)
            ),
            (Some(slowed), None) => format!("The service was still waiting for {slowed} when its own caller gave up, and {failures}"),
            (None, _) => format!("The calls to {places} failed at once, but the service went on retrying or waiting for something else, and {failures}"),
        }),
        Harm::RetryStorm => facts.storm().map(|(_, factor)| match facts.broken_limit() {
            Some(limit) => format!("The calls to {places} broke the hypothesis `{}`, with {factor:.2}", limit.name),
            None => format!(
                "Each request made {factor:.1} times its usual number of calls to {places}, less than {} apart",
                format_duration(signs::LEAST_BACKOFF)
            ),
        }),
        Harm::NoRetry => {
            failures(result).map(|failures| format!("A single call to {places} failed, and {failures}"))
        }
        Harm::Outage => failures(result)
            .or_else(|| measured(result))
            .map(|what| format!("Under the faults on {places}, {what}")),
    };
    let sentence = sentence.unwrap_or_else(|| facts.trial.reason.clone());
    format!("{}.", sentence.lines().next().unwrap_or_default().trim_end_matches('.'))
}

pub(super) fn remedy(harm: Harm) -> &'static str {
    match harm {
        Harm::Lost => {
            "Acknowledge a write only once it is stored, and pass a failed write on to the caller or to a durable queue."
        }
        Harm::Doubled => {
            "Send an idempotency key that stays the same across retries, or make the write unique, so that a retry acts only once."
        }
        Harm::Spoilt => {
            "Make the steps of this operation succeed or fail together, in one transaction or with a step that undoes the others."
        }
        Harm::Crash => {
            "Handle this error where the call is made, and look for dead pooled connections, a lock that stays held or a backlog."
        }
        Harm::NoTimeout => {
            "Give the call a timeout, and the request one deadline for all its attempts, well below what the caller will wait."
        }
        Harm::RetryStorm => {
            "Back off between attempts, with jitter, and stop retrying when a budget or a circuit breaker says so."
        }
        Harm::NoRetry => "If the call is safe to repeat, retry it once or twice with backoff.",
        Harm::Outage => {
            "Answer from a fallback, such as a cache, a default or a queue, or accept that the service needs this."
        }
    }
}

fn ledger(result: &RunResult, harm: Harm) -> Option<String> {
    result.ledgers.iter().find_map(|ledger| {
        let counts = ledger.counts?;
        let (harmed, of, fate) = match harm {
            Harm::Lost => {
                (counts.lost, count(ledger.acknowledged, "acknowledged write"), "missing afterwards")
            }
            _ => (counts.duplicated, count(ledger.sent, "write"), "stored more than once"),
        };
        let verb = if harmed == 1 { "was" } else { "were" };
        (harmed > 0).then(|| format!("{harmed} of {of} of {} {verb} {fate}", ledger.writer))
    })
}

fn closing(result: &RunResult) -> Option<String> {
    result.closing_probes().find_map(|probe| {
        Some(format!("The closing probe {} failed ({})", quote(&probe.name), probe.end_error.as_ref()?))
    })
}

/// How the command, or the requests of the probe that suffered most or of the load, failed under the faults.
fn failures(result: &RunResult) -> Option<String> {
    if let Some(end) = result.command.as_ref().filter(|end| end.symptom.is_some()) {
        return Some(format!("the command {}", end.how));
    }
    let of_probes = result.probe_summary.iter().filter_map(|probe| {
        let own = signs::samples(result, Phase::Inject).filter(|sample| sample.name == probe.name);
        let errors: Vec<&str> = own.clone().filter_map(|sample| sample.error.as_deref()).collect();
        Some((
            errors.len() as u64,
            own.count() as u64,
            format!("probe {}", quote(&probe.name)),
            *errors.first()?,
        ))
    });
    let of_load = signs::load_phase(result, Phase::Inject).and_then(|phase| {
        let failed = phase.figures.failed;
        let why = result.load.as_ref()?.failures.first().filter(|_| failed > 0)?;
        Some((failed, phase.figures.samples, "the load".to_owned(), why.reason.as_str()))
    });
    let (failed, all, sender, why) = of_probes.chain(of_load).max_by_key(|(failed, ..)| *failed)?;
    Some(format!("{failed} of {} of {sender} failed ({why})", count(all, "request")))
}

/// The value that broke a hypothesis although no request failed.
fn measured(result: &RunResult) -> Option<String> {
    let failed =
        signs::failed(result).find(|each| each.metric.is_of_samples() && each.metric != Metric::Recovery)?;
    Some(format!(
        "{} was {}, where the hypothesis is {}",
        failed.metric.name(),
        failed.worst.observed,
        quote(&failed.name)
    ))
}
