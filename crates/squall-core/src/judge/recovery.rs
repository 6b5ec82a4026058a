//! How long one probe took to be healthy again, and to stay so.

use std::time::Duration;

use super::record::Record;
use super::released::patience_for;
use super::samples::Tick;
use crate::condition::Metric;
use crate::outline::{Mode, Phase};
use crate::result::WorstRecovery;

/// Healthy samples in a row that count as recovered.
pub(crate) const STREAK: usize = 3;
/// After a recovery, a failure is a relapse if it comes within this many samples of another.
const RELAPSE_WITHIN: usize = 10;

/// One probe's recovery. Times count from the end of inject, or from the injection of a one-shot fault.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) struct Recovery {
    pub(super) state: State,
    /// When the healthy stretch began, or if there is none, when the last sample did.
    pub(super) time: Duration,
    /// When the last failure before that stretch began. The true recovery lies between the two.
    pub(super) last_failure: Option<Duration>,
    /// The probe saw nothing of a fault that acts once, so an outage can only have been shorter than its interval.
    pub(super) went_unnoticed: bool,
    pub(super) samples: u64,
}

/// Whether a probe recovered, ordered from the best outcome to the worst.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum State {
    Recovered,
    /// It had recovered, but its very last sample failed, which may be a lone failure or the start of a relapse.
    EndsOnFailure,
    /// Its last sample is healthy, but the run ended before there was a streak.
    TooFewSamples,
    NotRecovered,
}

/// The worst recovery of any probe.
pub(super) fn worst(record: &Record) -> Option<WorstRecovery> {
    let probes = record.outline().probes.iter().enumerate();
    let each = probes.filter_map(|(index, probe)| Some((probe, of(record, index)?)));
    let (probe, recovery) =
        each.max_by_key(|(_, recovery)| (recovery.state.max(State::EndsOnFailure), recovery.time))?;
    let time = recovery.time.as_secs_f64();
    let (observed, value) = match recovery.state {
        State::Recovered | State::EndsOnFailure => (Metric::Recovery.format(time), Some(time)),
        State::TooFewSamples => ("too few samples".to_owned(), None),
        State::NotRecovered => ("not recovered".to_owned(), None),
    };
    Some(WorstRecovery { probe: probe.name.clone(), observed, value })
}

/// Measures a probe's recovery. `None` if the probe has no samples to judge it by.
pub(super) fn of(record: &Record, probe: usize) -> Option<Recovery> {
    let outline = record.outline();
    let recover = record.window(Phase::Recover).filter(|_| outline.probes[probe].mode == Mode::Continuous)?;
    // A skipped tick prolongs a hang. It neither shows health nor makes a lone failure into several.
    let is_evidence = |tick: &Tick| tick.phase.is_some() && (!tick.was_skipped || tick.sample.timed_out);
    let baseline = record.samples_in(Phase::Steady, [probe]).ticks;
    let slowest = baseline.iter().filter(|tick| tick.ok()).map(|tick| tick.latency).max();
    let patience = slowest.map_or(Duration::MAX, patience_for);
    let ticks = record.ticks[probe].iter().copied().filter(is_evidence);
    let all_act_once = outline.faults.iter().all(|fault| fault.reversal.is_final());
    let mut acts: Vec<Duration> = record.faults.iter().flat_map(|fault| fault.acts()).collect();
    if all_act_once && !outline.rules.recovery_from_inject_end && !acts.is_empty() {
        acts.sort();
        return after_acts(&acts, &ticks.collect::<Vec<_>>(), patience);
    }
    until_healthy(
        recover.start,
        &ticks.filter(|tick| tick.phase == Some(Phase::Recover)).collect::<Vec<_>>(),
        patience,
    )
}

/// The worst recovery from any one-shot fault, given their injection times. A failure is attributed to the last
/// injection before it.
fn after_acts(acts: &[Duration], ticks: &[Tick], patience: Duration) -> Option<Recovery> {
    let first_after = |act: Duration| {
        let is_after = |tick: &Tick| tick.at >= act || (!tick.ok() && tick.sample.finished() >= act);
        ticks.iter().position(is_after).unwrap_or(ticks.len())
    };
    let each = acts.iter().enumerate().filter_map(|(place, act)| {
        let from = first_after(*act);
        let next = acts.get(place + 1).map_or(ticks.len(), |next| first_after(*next));
        let own = until_healthy(*act, &ticks[from..next], patience)?;
        let recovery = match own.state {
            _ if next == ticks.len() => own,
            State::Recovered => own,
            // The next injection came too soon to tell, so later failures are attributed to that one.
            State::EndsOnFailure => Recovery { state: State::Recovered, ..own },
            _ if own.last_failure.is_none() => Recovery { state: State::Recovered, ..own },
            _ => until_healthy(*act, &ticks[from..], patience)?,
        };
        // A probe that never noticed the act had nothing to recover from.
        let went_unnoticed = recovery.last_failure.is_none();
        Some(Recovery {
            time: if went_unnoticed { Duration::ZERO } else { recovery.time },
            went_unnoticed,
            ..recovery
        })
    });
    let samples = (ticks.len() - first_after(acts[0])) as u64;
    each.max_by_key(|recovery| (recovery.state, recovery.time)).map(|worst| Recovery { samples, ..worst })
}

/// Measures the time from `from` until the probe stayed healthy. A successful sample that took longer than `patience`
/// is treated as having hung until its answer came.
fn until_healthy(from: Duration, ticks: &[Tick], patience: Duration) -> Option<Recovery> {
    let last = ticks.last()?;
    let mut healthy_since = None;
    let mut lone_failure = None;
    let mut streak = 0;
    for (place, tick) in ticks.iter().enumerate() {
        streak = if tick.ok() { streak + 1 } else { 0 };
        if streak == STREAK {
            healthy_since.get_or_insert(place + 1 - STREAK);
        } else if streak == 0 && healthy_since.is_some() {
            let is_relapse = lone_failure.is_some_and(|earlier| place - earlier <= RELAPSE_WITHIN);
            lone_failure = Some(place);
            healthy_since = healthy_since.filter(|_| !is_relapse);
        }
    }
    let state = match (healthy_since, last.ok()) {
        (Some(_), true) => State::Recovered,
        (Some(_), false) => State::EndsOnFailure,
        (None, true) => State::TooFewSamples,
        (None, false) => State::NotRecovered,
    };
    let (before, stretch) = ticks.split_at(healthy_since.unwrap_or(ticks.len()));
    let first_answer = stretch.iter().map(|tick| tick.at.saturating_add(tick.latency)).min();
    let began = stretch.first().unwrap_or(last).at;
    let hung_until = first_answer.filter(|answer| answer.saturating_sub(began) > patience);
    let last_failure = hung_until.or_else(|| Some(before.iter().rfind(|tick| !tick.ok())?.at));
    Some(Recovery {
        state,
        time: hung_until.unwrap_or(began).saturating_sub(from),
        last_failure: last_failure.map(|at| at.saturating_sub(from)),
        went_unnoticed: false,
        samples: ticks.len() as u64,
    })
}
