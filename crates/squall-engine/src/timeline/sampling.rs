//! Starts samples at a fixed rate, whether or not earlier ones have come back, so a stall cannot hide.

use std::collections::VecDeque;
use std::time::Duration;

use squall_core::Error;
use squall_core::event::{Backlog, EventKind, Sample};
use squall_core::outline::{Mode, Phase, ProbeOutline};
use squall_core::scenario::Experiment;
use tokio::task::JoinSet;

use crate::log::Log;
use crate::probe::Probes;

/// The first tick comes this far into an interval. Phases last a round time, so a round offset
/// would put a tick on every boundary, where it would race the fault.
const FIRST_TICK: f64 = 0.37;
/// Ticks that are later than this, as after a suspend, are skipped rather than sent in a burst.
const LATEST: Duration = Duration::from_millis(100);

pub(super) struct Sampling<'a> {
    probes: &'a Probes,
    clocks: Vec<Clock<'a>>,
    /// Whether each clock ticks as soon as it is started, as in a quick trial.
    is_hurried: bool,
    has_ticked: bool,
    under_way: JoinSet<Result<Sample, Error>>,
}

struct Clock<'a> {
    probe: &'a ProbeOutline,
    max_in_flight: usize,
    next: Option<Duration>,
    /// The samples that are under way, the oldest first.
    open: VecDeque<Open>,
    skipped: u64,
}

struct Open {
    started: Duration,
    /// When the ticks were due that had to be skipped while this was the oldest sample.
    skipped_ticks: Vec<Duration>,
}

impl<'a> Sampling<'a> {
    pub(super) fn new(experiment: &'a Experiment, probes: &'a Probes, is_hurried: bool) -> Self {
        let clocks = experiment.probes.iter().map(|probe| Clock {
            probe: &probe.outline,
            max_in_flight: probe.max_in_flight,
            next: None,
            open: VecDeque::new(),
            skipped: 0,
        });
        Self { probes, clocks: clocks.collect(), is_hurried, has_ticked: false, under_way: JoinSet::new() }
    }

    /// Starts the clocks of one mode, unless they are running.
    pub(super) fn begin(&mut self, mode: Mode, now: Duration) {
        for clock in self.clocks.iter_mut().filter(|clock| clock.probe.mode == mode) {
            let wait = if mode == Mode::OnChaos || self.is_hurried {
                Duration::ZERO
            } else {
                clock.probe.interval.mul_f64(FIRST_TICK)
            };
            clock.next.get_or_insert(now + wait);
        }
    }

    pub(super) fn end(&mut self, mode: Mode) {
        self.clocks.iter_mut().filter(|clock| clock.probe.mode == mode).for_each(|clock| clock.next = None);
    }

    /// Brings the next tick of a running clock forward, unless a sample of its probe is under way.
    pub(super) fn hurry(&mut self, probe: usize, now: Duration) {
        let clock = &mut self.clocks[probe];
        if clock.open.is_empty() {
            clock.next = clock.next.map(|_| now);
        }
    }

    /// Whether a quick trial has yet to start the one sample of its baseline, which may be shorter than a turn of the loop.
    pub(super) fn owes_a_first_sample(&self) -> bool {
        self.is_hurried && !self.has_ticked
    }

    pub(super) fn tick(&mut self, phase: Phase, now: Duration) {
        self.has_ticked = true;
        for (index, clock) in self.clocks.iter_mut().enumerate() {
            while let Some(due) = clock.next.filter(|due| *due <= now) {
                clock.next = Some(due + clock.probe.interval);
                let is_full = clock.open.len() >= clock.max_in_flight;
                if now - due > LATEST.max(clock.probe.interval) {
                    clock.skipped += 1;
                } else if let Some(oldest) = clock.open.front_mut().filter(|_| is_full) {
                    clock.skipped += 1;
                    oldest.skipped_ticks.push(due.max(oldest.started));
                } else {
                    clock.open.push_back(Open { started: now, skipped_ticks: Vec::new() });
                    self.under_way.spawn(self.probes.sample(index, Some(phase), now));
                }
            }
        }
    }

    /// The start of a stall of the API server that a sample has waited out since this was last asked.
    pub(super) fn take_stall(&self) -> Option<tokio::time::Instant> {
        self.probes.take_stall()
    }

    pub(super) fn next_tick(&self) -> Option<Duration> {
        self.clocks.iter().filter_map(|clock| clock.next).min()
    }

    /// Waits for a sample to finish. This is cancel-safe.
    pub(super) async fn next_sample(&mut self) -> Result<Sample, Error> {
        let Some(finished) = self.under_way.join_next().await else { return std::future::pending().await };
        let mut sample = finished.map_err(|_| Error::failed("a probe crashed"))??;
        let open = &mut self.clocks[sample.probe].open;
        let place = open.partition_point(|open| open.started < sample.started);
        sample.skipped_ticks = open.remove(place).map(|open| open.skipped_ticks).unwrap_or_default();
        Ok(sample)
    }

    /// When the oldest sample that is under way started.
    pub(super) fn oldest(&self) -> Option<Duration> {
        self.clocks.iter().filter_map(|clock| Some(clock.open.front()?.started)).min()
    }

    /// The samples that are under way, for each probe that has any.
    pub(super) fn backlogs(&self) -> impl Iterator<Item = Backlog> {
        self.clocks.iter().enumerate().filter_map(|(probe, Clock { open, .. })| {
            Some(Backlog {
                probe: Some(probe),
                requests: Some(open.len() as u64),
                since: open.front()?.started,
            })
        })
    }

    /// Gives up on the samples that are under way.
    pub(super) fn abandon(&mut self) {
        self.under_way = JoinSet::new();
        self.clocks.iter_mut().for_each(|clock| clock.open.clear());
    }

    pub(super) fn report_skipped(&self, log: &mut Log<'_>) {
        for (probe, clock) in self.clocks.iter().enumerate().filter(|(_, clock)| clock.skipped > 0) {
            log.emit(EventKind::TicksSkipped { probe, count: clock.skipped });
        }
    }
}
