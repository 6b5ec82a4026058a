//! Computes each second's chart point during the run, as soon as no later event can change it.
//!
//! A sample is logged only once it has finished. But a probe ticks once in each interval, so counting its samples shows
//! whether one is still in flight. A missing sample is waited for until its timeout.

use std::collections::BTreeMap;
use std::time::Duration;

use super::record::Record;
use super::series;
use crate::event::{Event, EventKind, Sample};
use crate::outline::{Mode, Phase, ProbeOutline};
use crate::result::Point;

const LOOK_EVERY: Duration = Duration::from_millis(200);
/// How long after its timeout a sample may still be logged.
const GRACE: Duration = Duration::from_secs(1);

/// Turns the events of a run in progress into one chart point for each second.
#[derive(Default)]
pub struct LivePoints {
    probes: Vec<ProbeOutline>,
    /// The events that place phases and faults in time.
    frame: Vec<Event>,
    /// The samples of each second that has no point yet.
    open: BTreeMap<u64, Vec<Sample>>,
    /// The first second whose point has not been emitted yet.
    given: u64,
    clocks: Vec<Clock>,
    /// Faults that have acted but not confirmed it, so that their intensity is not known.
    starting: BTreeMap<usize, Duration>,
    ended_last: Option<usize>,
    is_inject_over: bool,
    is_aborted: bool,
    /// When the baseline ended. Later points are held back until inject begins, since the run may end here instead.
    baseline_ended: Option<Duration>,
    looked: Duration,
}

impl LivePoints {
    /// Adds an event, and returns the points that have become final.
    pub fn observe(&mut self, event: &Event) -> Vec<Point> {
        match &event.kind {
            EventKind::Sample(sample) => self.take(sample),
            _ => self.follow(event),
        }
        if event.at < self.looked + LOOK_EVERY {
            return Vec::new();
        }
        // Timeouts are measured at the previous check, because after a suspend the samples in flight are not yet
        // logged.
        let before = std::mem::replace(&mut self.looked, event.at);
        let out = self.clocks.iter_mut().map(|clock| clock.oldest_out(before));
        let settled = out
            .chain(self.starting.values().copied())
            .chain(self.baseline_ended)
            .fold(event.at, Duration::min);
        self.given = self.given.max(settled.as_secs());
        let later = self.open.split_off(&self.given);
        let samples = std::mem::replace(&mut self.open, later).into_values().flatten();
        let length = self.frame.len();
        self.frame.extend(samples.map(|sample| Event { at: event.at, kind: EventKind::Sample(sample) }));
        let record =
            Some(&self.frame).filter(|frame| frame.len() > length).and_then(|frame| Record::new(frame));
        let points = record.map(|record| series::points(&record)).unwrap_or_default();
        self.frame.truncate(length);
        points
    }

    /// The points of the final result that have not been emitted yet.
    pub fn rest<'a>(&self, all: &'a [Point]) -> &'a [Point] {
        &all[all.partition_point(|point| point.offset_s < self.given as f64)..]
    }

    fn take(&mut self, sample: &Sample) {
        if sample.phase.is_none() {
            return;
        }
        let is_own = |clock: &&mut Clock| clock.probe == sample.probe && clock.origin <= sample.started;
        if let Some(clock) = self.clocks.iter_mut().rev().find(is_own) {
            clock.uncounted.push(sample.started);
        }
        if sample.started.as_secs() >= self.given {
            self.open.entry(sample.started.as_secs()).or_default().push(sample.clone());
        }
    }

    fn follow(&mut self, event: &Event) {
        match &event.kind {
            EventKind::RunStarted(start) => self.probes.clone_from(&start.outline.probes),
            EventKind::PhaseStarted { phase: Phase::Recover } | EventKind::PhasesEnded => {
                self.is_inject_over = true
            }
            // Inject begins only once every sample of the baseline has finished.
            EventKind::PhaseStarted { .. } => {
                self.baseline_ended = None;
                self.clocks.clear();
                self.start_clocks(Mode::Continuous, event.at);
            }
            EventKind::Aborted { .. } => self.is_aborted = true,
            EventKind::BaselineEnded => self.baseline_ended = Some(event.at),
            EventKind::FaultStarting { fault } => _ = self.starting.insert(*fault, event.at),
            EventKind::FaultUnderway { fault, .. } | EventKind::FaultStarted { fault, .. } => {
                self.starting.remove(fault);
                self.start_clocks(Mode::OnChaos, event.at);
            }
            // Unless the run is aborted, a fault's last measurement comes after every sample that it could affect.
            EventKind::FaultMeasured { fault, .. } if self.is_inject_over => {
                if self.ended_last == Some(*fault) && !self.is_aborted {
                    self.clocks.retain(|clock| clock.mode != Mode::OnChaos);
                }
                return;
            }
            // A fault that matched no target, where that is allowed, counts as active from here.
            EventKind::FaultMeasured { fault, .. } if !self.starting.contains_key(fault) => {
                return self.start_clocks(Mode::OnChaos, event.at);
            }
            EventKind::FaultEnded { fault, .. } => {
                self.starting.remove(fault);
                self.ended_last = Some(*fault);
            }
            _ => return,
        }
        self.frame.push(event.clone());
    }

    /// Starts a clock for each probe with this mode, unless their clocks are already running.
    fn start_clocks(&mut self, mode: Mode, at: Duration) {
        if self.clocks.iter().any(|clock| clock.mode == mode) {
            return;
        }
        let probes =
            self.probes.iter().enumerate().filter(|(_, probe)| probe.mode == mode && !probe.is_passive);
        self.clocks.extend(probes.map(|(index, probe)| {
            // The first `on-chaos` tick is due at once, which can be a moment before the event.
            let origin = if mode == Mode::OnChaos { at.saturating_sub(probe.interval / 4) } else { at };
            Clock {
                probe: index,
                mode,
                interval: probe.interval.max(Duration::from_nanos(1)),
                timeout: probe.timeout,
                origin,
                next: origin,
                uncounted: Vec::new(),
            }
        }));
    }
}

/// A stretch in which one probe ticks. Each interval from `origin` on has one tick due.
struct Clock {
    probe: usize,
    mode: Mode,
    interval: Duration,
    timeout: Duration,
    origin: Duration,
    /// The beginning of the first interval whose sample has not been seen.
    next: Duration,
    /// The start times of later samples, which finished while the one due at `next` was still missing.
    uncounted: Vec<Duration>,
}

impl Clock {
    /// The earliest time at which a sample that is still in flight can have started.
    fn oldest_out(&mut self, now: Duration) -> Duration {
        let overdue = now.saturating_sub(self.timeout.saturating_add(GRACE));
        self.uncounted.sort_unstable();
        let mut counted = 0;
        let mut reach = self.next;
        for (place, started) in self.uncounted.iter().enumerate() {
            reach = reach.saturating_add(self.interval);
            // There are as many samples as intervals up to here, or the missing ones were skipped.
            if *started < reach || *started < overdue {
                let into = (*started - self.origin).as_nanos() % self.interval.as_nanos();
                self.next = (*started - Duration::from_nanos(into as u64)).saturating_add(self.interval);
                (counted, reach) = (place + 1, self.next);
            }
        }
        self.uncounted.drain(..counted);
        self.next.max(overdue)
    }
}
