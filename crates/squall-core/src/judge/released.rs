//! Detects requests that succeeded only because a fault ended.
//!
//! A request to a frozen service succeeds the moment the service is thawed. Had the fault gone on, so would the wait,
//! so such a request is called released and counts as a timeout. A request that merely happens to be in flight as the
//! fault ends is recognised by comparing its wait with the latency of the others.

use std::collections::{HashMap, HashSet};
use std::time::Duration;

use super::span::{Span, covered, length};
use crate::event::{Event, EventKind, Sample};
use crate::fault::{Effect, Reversal};
use crate::outline::{Outline, Phase};

/// The error recorded for a request that hung until a fault was rolled back.
pub const RELEASED: &str = "no answer until the fault was rolled back";
/// A request counts as hanging once it has waited twice the usual latency plus this margin.
const SLACK: Duration = Duration::from_millis(200);

/// How long a request may wait before it counts as hanging.
pub(super) fn patience_for(usual: Duration) -> Duration {
    usual.saturating_mul(2).saturating_add(SLACK)
}

/// One request or sample that has finished.
#[derive(Clone, Copy)]
pub struct Answer {
    /// Its probe, or `None` for the load.
    pub probe: Option<usize>,
    /// The longest time that its probe or load lets pass between two requests.
    pub spacing: Duration,
    pub started: Duration,
    pub finished: Duration,
    pub ok: bool,
    pub timed_out: bool,
}

impl Answer {
    fn latency(&self) -> Duration {
        self.finished.saturating_sub(self.started)
    }

    /// Whether the request took long enough to have met `delay`. Jitter may have shortened the delay by half.
    fn may_have_met(&self, delay: Duration) -> bool {
        self.latency() >= delay / 2
    }

    /// Whether the latency is at most `margin` above two or more times `delay`, as it is after several slowed calls.
    fn is_multiple_of(&self, delay: Duration, margin: Duration) -> bool {
        let remainder = self.latency().as_nanos().checked_rem(delay.as_nanos());
        self.latency() >= delay.saturating_mul(2) && remainder.is_some_and(|own| own <= margin.as_nanos())
    }
}

/// How a finished request counts towards the verdict.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Correction {
    /// The answer counts as it was recorded.
    Keep,
    /// It hung until a fault was rolled back, and counts as a timeout.
    CountAsTimeout,
    /// An abort took the faults away before it could show anything about them, so it is left out.
    Discard,
}

/// Detects requests that hung until a fault was rolled back, so that they count as timeouts.
pub struct ReleaseWatch<'a> {
    outline: &'a Outline,
    faults: Vec<FaultTimes>,
    stalls: Vec<Span>,
    inject_began: Option<Duration>,
    recover_began: Option<Duration>,
    aborted: Option<Duration>,
    baselines: HashMap<Option<usize>, Baseline>,
    /// Statistics of the answers during each fault, keyed by probe and fault.
    under_fault: HashMap<(Option<usize>, usize), UnderFault>,
    /// The probes whose answers have been put down to a fault's delay, each with that fault.
    delayed: HashSet<(Option<usize>, usize)>,
}

#[derive(Clone, Default)]
struct FaultTimes {
    /// The period from when the fault was in place until its planned end, or until an abort.
    on: Option<Span>,
    undone: Option<Duration>,
    /// The wait that it adds, if it is a delay.
    delay: Option<Duration>,
    /// Whether a request that the fault slows stays slow to its end, even if the fault ends first.
    lasts_for_the_request: bool,
    /// Whether callers disconnected while the fault made them wait, and so may be retrying.
    has_lost_callers: bool,
}

/// The healthy answers before any fault.
#[derive(Clone, Copy, Default)]
struct Baseline {
    answers: u32,
    total: Duration,
    slowest: Duration,
}

/// The answers that came while one fault was on.
#[derive(Clone, Copy, Default)]
struct UnderFault {
    /// The longest latency of a healthy answer, without the delays that other faults added to it.
    slowest_healthy: Duration,
    /// The start time of the newest request that got an answer, even an error.
    last_answered: Option<Duration>,
    has_released: bool,
}

impl<'a> ReleaseWatch<'a> {
    pub fn new(outline: &'a Outline) -> Self {
        Self {
            outline,
            faults: vec![FaultTimes::default(); outline.faults.len()],
            stalls: Vec::new(),
            inject_began: None,
            recover_began: None,
            aborted: None,
            baselines: HashMap::new(),
            under_fault: HashMap::new(),
            delayed: HashSet::new(),
        }
    }

    /// Takes each event of the run, in order.
    pub fn follow(&mut self, event: &Event) {
        let cut = |times: &mut FaultTimes| times.on.iter_mut().for_each(|on| on.end = on.end.min(event.at));
        match &event.kind {
            EventKind::PhaseStarted { phase: Phase::Inject } => self.inject_began = Some(event.at),
            EventKind::PhaseStarted { phase: Phase::Recover } => self.recover_began = Some(event.at),
            EventKind::FaultStarted { fault, .. } => {
                let planned = &self.outline.faults[*fault];
                let end = planned.duration.map_or(Duration::MAX, |duration| event.at + duration);
                let start = self.faults[*fault].on.as_ref().map_or(event.at, |underway| underway.start);
                self.faults[*fault].on = (!planned.reversal.is_final()).then_some(start..end);
            }
            EventKind::FaultUnderway { fault, .. } if !self.outline.faults[*fault].reversal.is_final() => {
                self.faults[*fault].on = Some(event.at..Duration::MAX);
            }
            EventKind::FaultEnded { fault, .. } => {
                cut(&mut self.faults[*fault]);
                self.faults[*fault].undone = Some(event.at);
            }
            EventKind::Aborted { .. } => {
                self.aborted = Some(event.at);
                self.faults.iter_mut().for_each(cut);
            }
            EventKind::Stalled { since } => super::span::push_joined(&mut self.stalls, *since..event.at),
            _ => {}
        }
    }

    /// Takes a fault's effect so far.
    pub fn measured(&mut self, fault: usize, effect: &Effect) {
        self.faults[fault].delay = effect.requested_delay();
        self.faults[fault].lasts_for_the_request = effect.slowdown.is_some();
        self.faults[fault].has_lost_callers = effect.gave_up.is_some();
    }

    /// The sample as it is to be logged, or `None` if an abort cut it short.
    pub fn correct(&mut self, sample: Sample) -> Option<Sample> {
        let answer = Answer {
            probe: Some(sample.probe),
            spacing: self.outline.probes[sample.probe].interval,
            started: sample.started,
            finished: sample.finished(),
            ok: sample.ok(),
            timed_out: sample.timed_out,
        };
        match self.observe(answer) {
            // On a busy machine it may have been sent well after its tick, and so after the rollback.
            Correction::Keep
                if sample.ok() && sample.phase == Some(Phase::Inject) && self.aborted.is_some() =>
            {
                None
            }
            Correction::Keep => Some(sample),
            Correction::CountAsTimeout => {
                Some(Sample { error: Some(RELEASED.to_owned()), timed_out: true, ..sample })
            }
            Correction::Discard => None,
        }
    }

    pub fn observe(&mut self, answer: Answer) -> Correction {
        let latency = answer.latency();
        if self.inject_began.is_none_or(|inject| answer.finished < inject) {
            if answer.ok {
                let baseline = self.baselines.entry(answer.probe).or_default();
                baseline.answers = baseline.answers.saturating_add(1);
                baseline.total += latency;
                baseline.slowest = baseline.slowest.max(latency);
            }
            return Correction::Keep;
        }
        if answer.ok
            && let Some(fault) = (0..self.faults.len()).find(|fault| self.was_released_by(*fault, answer))
        {
            self.under_fault.entry((answer.probe, fault)).or_default().has_released = true;
            return Correction::CountAsTimeout;
        }
        let came_under =
            |times: &FaultTimes| times.on.as_ref().is_some_and(|on| on.contains(&answer.finished));
        let came_under_other =
            |fault| self.faults.iter().enumerate().any(|(other, times)| other != fault && came_under(times));
        for (fault, times) in self.faults.iter().enumerate() {
            if !answer.timed_out && came_under(times) {
                let delays = self.other_delays(fault, answer, answer.started..answer.finished);
                let seen = self.under_fault.entry((answer.probe, fault)).or_default();
                seen.last_answered = seen.last_answered.max(Some(answer.started));
                seen.slowest_healthy = seen.slowest_healthy.max(if answer.ok {
                    latency.saturating_sub(delays)
                } else {
                    Duration::ZERO
                });
            }
            // An answer that came during another fault had the delay subtracted above, and so must get it back later.
            let is_enough =
                |delay| latency >= delay || (came_under_other(fault) && answer.may_have_met(delay));
            let was_on =
                times.on.as_ref().is_some_and(|on| on.start < answer.finished && answer.started < on.end);
            if was_on && !answer.timed_out && times.delay.is_some_and(is_enough) {
                self.delayed.insert((answer.probe, fault));
            }
        }
        let is_of_inject = self.recover_began.is_none_or(|recover| answer.started < recover);
        let met_an_abort = self.aborted.is_some_and(|aborted| answer.finished > aborted);
        if answer.ok && is_of_inject && met_an_abort { Correction::Discard } else { Correction::Keep }
    }

    fn was_released_by(&self, fault: usize, answer: Answer) -> bool {
        let times = &self.faults[fault];
        let Some(on) = times.on.as_ref().filter(|on| answer.started < on.end && on.end <= answer.finished)
        else {
            return false;
        };
        if self.has_sat_out_its_delay(fault, answer) {
            return false;
        }
        let seen = self.under_fault.get(&(answer.probe, fault)).copied().unwrap_or_default();
        let baseline = self.baselines.get(&answer.probe).copied().unwrap_or_default();
        let silent_since =
            seen.last_answered.unwrap_or_default().max(on.start).saturating_add(answer.spacing);
        // Doubling the delays of other faults would hide a hang of that length, so they are added once. Those that
        // outlast the fault are added again if the request met them repeatedly, and the rollback does not explain it.
        let once = self.other_delays(fault, answer, answer.started.min(silent_since)..on.end);
        let margin = patience_for(baseline.slowest);
        let came_late = times.undone.is_some_and(|undone| answer.finished.saturating_sub(undone) > margin);
        let still_on = self.other_delays(fault, answer, on.end..on.end);
        let is_repeated = came_late && answer.is_multiple_of(once, margin);
        let delays = if is_repeated { once.saturating_add(still_on) } else { once };
        let patience = |usual: Duration| patience_for(usual.max(seen.slowest_healthy)).saturating_add(delays);
        let waited_since = |since: Duration| {
            let span = since.max(on.start)..on.end;
            length(&span).saturating_sub(covered(&span, &self.stalls))
        };
        let mean = baseline.total / baseline.answers.max(1);

        let hung_alone = waited_since(answer.started) > patience(baseline.slowest);
        // The newest requests of an outage have waited only briefly, but none has been answered for long.
        let is_unanswered = seen.last_answered.is_none_or(|last| last < answer.started);
        let silence = if is_unanswered { waited_since(silent_since) } else { Duration::ZERO };
        // With no baseline, nothing tells a hang from a service that is always slow.
        let is_outage = baseline.answers > 0 && silence > patience(baseline.slowest);
        if is_outage || (seen.has_released && (is_unanswered || hung_alone)) {
            return true;
        }
        // It may only be one of the service's slow answers, unless it came just as the fault was undone.
        let came_with_the_rollback =
            times.undone.is_none_or(|undone| answer.finished <= undone + patience(mean));
        (hung_alone || silence > patience(mean)) && came_with_the_rollback
    }

    /// The sum of the delays that faults other than `fault` injected at some time during `span`. A delay is left out if
    /// neither this answer nor an earlier one of its probe was slow enough to have met it.
    fn other_delays(&self, fault: usize, answer: Answer, span: Span) -> Duration {
        let others = self.faults.iter().enumerate().filter(|(other, _)| *other != fault);
        others
            .filter(|(_, times)| {
                times.on.as_ref().is_some_and(|on| on.start < span.end && span.start < on.end)
            })
            .filter_map(|(other, times)| {
                times.delay.filter(|delay| {
                    answer.may_have_met(*delay) || self.delayed.contains(&(answer.probe, other))
                })
            })
            .sum()
    }

    /// Whether the request waited out the fault's full delay or throttle, so that the fault's end did not release it. A
    /// proxy keeps slowing the requests that it holds; for other faults, the latency shows the full delay.
    fn has_sat_out_its_delay(&self, fault: usize, answer: Answer) -> bool {
        let times = &self.faults[fault];
        let keeps_holding =
            self.outline.faults[fault].reversal == Reversal::InProcess && self.aborted.is_none();
        !times.has_lost_callers
            && ((times.lasts_for_the_request && keeps_holding)
                || times.delay.is_some_and(|delay| answer.latency() >= delay))
    }
}
