//! How long one probe took to be healthy again, and to stay so.

use std::time::Duration;

use super::record::Record;
use super::samples::Tick;
use crate::fault::Reversal;
use crate::outline::{Mode, Phase};

/// Healthy samples in a row that count as recovered.
pub(crate) const STREAK: usize = 3;
/// After a recovery, a failure is a relapse if it comes within this many samples of another.
const RELAPSE_WITHIN: usize = 10;

/// Its times count from the end of inject, or from the act of a fault that acts once.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) struct Recovery {
    pub(super) state: State,
    /// When the healthy stretch began, or if there is none, when the last sample did.
    pub(super) time: Duration,
    /// When the last failure before that stretch began. The true recovery lies between the two.
    pub(super) last_failure: Option<Duration>,
    pub(super) samples: u64,
}

/// Ordered from the best to the worst.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum State {
    Recovered,
    /// It had recovered, but its very last sample failed, which may be a lone failure or the start of a relapse.
    EndsOnFailure,
    /// Its last sample is healthy, but it had no time for a streak.
    TooFewSamples,
    NotRecovered,
}

/// `None` if the probe has no sample to tell by.
pub(super) fn of(record: &Record, probe: usize) -> Option<Recovery> {
    let outline = record.outline();
    let recover = record.window(Phase::Recover).filter(|_| outline.probes[probe].mode == Mode::Continuous)?;
    // A skipped tick prolongs a failure, but only samples that were taken can show health.
    let is_evidence = |tick: &Tick| tick.phase.is_some() && !(tick.was_skipped && tick.ok());
    let ticks = record.ticks[probe].iter().copied().filter(is_evidence);
    let all_act_once = outline.faults.iter().all(|fault| fault.reversal == Reversal::Irreversible);
    let mut acts: Vec<Duration> =
        record.faults.iter().filter_map(|fault| Some(fault.window()?.start)).collect();
    if all_act_once && !outline.rules.recovery_from_inject_end && !acts.is_empty() {
        acts.sort();
        return after_acts(&acts, &ticks.collect::<Vec<_>>());
    }
    until_healthy(recover.start, &ticks.filter(|tick| tick.phase == Some(Phase::Recover)).collect::<Vec<_>>())
}

/// The worst recovery from any act. A failure is put down to the last act before it.
fn after_acts(acts: &[Duration], ticks: &[Tick]) -> Option<Recovery> {
    let first_after = |act: Duration| {
        let is_after = |tick: &Tick| tick.at >= act || (!tick.ok() && tick.sample.finished() >= act);
        ticks.iter().position(is_after).unwrap_or(ticks.len())
    };
    let each = acts.iter().enumerate().filter_map(|(place, act)| {
        let from = first_after(*act);
        let next = acts.get(place + 1).map_or(ticks.len(), |next| first_after(*next));
        let own = until_healthy(*act, &ticks[from..next])?;
        let recovery = match own.state {
            _ if next == ticks.len() => own,
            State::Recovered => own,
            // The next act came too soon to tell, and answers for what follows.
            State::EndsOnFailure => Recovery { state: State::Recovered, ..own },
            _ if own.last_failure.is_none() => Recovery { state: State::Recovered, ..own },
            _ => until_healthy(*act, &ticks[from..])?,
        };
        // A probe that never noticed the act had nothing to recover from.
        Some(Recovery { time: recovery.last_failure.map_or(Duration::ZERO, |_| recovery.time), ..recovery })
    });
    let samples = (ticks.len() - first_after(acts[0])) as u64;
    each.max_by_key(|recovery| (recovery.state, recovery.time)).map(|worst| Recovery { samples, ..worst })
}

fn until_healthy(from: Duration, ticks: &[Tick]) -> Option<Recovery> {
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
        (None, true) if ticks.len() <= STREAK => State::TooFewSamples,
        (None, _) => State::NotRecovered,
    };
    let since = |tick: &Tick| tick.at.saturating_sub(from);
    Some(Recovery {
        state,
        time: since(healthy_since.map_or(last, |place| &ticks[place])),
        last_failure: ticks[..healthy_since.unwrap_or(ticks.len())]
            .iter()
            .rfind(|tick| !tick.ok())
            .map(since),
        samples: ticks.len() as u64,
    })
}
