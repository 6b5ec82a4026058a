//! Sorts a run's events by what they are about.

use std::ops::Range;
use std::time::Duration;

use jiff::Timestamp;

use super::samples::Samples;
use crate::event::{Event, Outcome, Sample, Start, What};
use crate::fault::{Effect, Leftover};
use crate::load::{Bucket, LoadEnd};
use crate::outline::{Outline, Phase};
use crate::result::{Figures, MetricSeries, PhaseResult};

pub(super) struct Record<'a> {
    pub(super) start: &'a Start,
    /// The time of the last event.
    pub(super) last: Duration,
    /// In the order in which they started, as is each list of `by_probe`.
    pub(super) samples: Vec<&'a Sample>,
    pub(super) by_probe: Vec<Vec<&'a Sample>>,
    pub(super) skipped: Vec<u64>,
    pub(super) stalls: Vec<Range<Duration>>,
    pub(super) faults: Vec<FaultRecord<'a>>,
    pub(super) load: LoadRecord<'a>,
    pub(super) metrics: Vec<&'a MetricSeries>,
    pub(super) leftovers: Vec<&'a Leftover>,
    pub(super) warnings: Vec<&'a str>,
    pub(super) aborted: Option<(Duration, &'a str)>,
    pub(super) outcome: Option<&'a Outcome>,
    phases: Vec<(Phase, Duration)>,
    baseline_ended: Option<Duration>,
    phases_ended: Option<Duration>,
}

#[derive(Clone, Default)]
pub(super) struct FaultRecord<'a> {
    pub(super) acted: Option<Duration>,
    pub(super) confirmed: Option<Duration>,
    pub(super) ended: Option<Duration>,
    pub(super) targets: &'a [String],
    pub(super) lost: Option<&'a str>,
    pub(super) leftovers: &'a [Leftover],
    pub(super) effect: Option<&'a Effect>,
    /// Through its proxy: before inject, and while it was on.
    pub(super) calls: Option<(u64, u64)>,
}

#[derive(Default)]
pub(super) struct LoadRecord<'a> {
    pub(super) started: Option<Duration>,
    stopped: Option<Duration>,
    pub(super) ended: Option<(Duration, &'a LoadEnd)>,
    parts: Vec<&'a Bucket>,
    /// The parts, added up and in order of time.
    pub(super) buckets: Vec<Bucket>,
}

impl LoadRecord<'_> {
    /// When requests were due.
    pub(super) fn window(&self) -> Range<Duration> {
        let end = self.stopped.or(self.ended.map(|(at, _)| at));
        self.started.unwrap_or(Duration::MAX)..end.unwrap_or(Duration::MAX)
    }
}

impl FaultRecord<'_> {
    /// When it was in place, if it ever was.
    pub(super) fn window(&self) -> Option<Range<Duration>> {
        self.confirmed.and(self.acted).map(|acted| acted..self.ended.unwrap_or(Duration::MAX))
    }
}

impl<'a> Record<'a> {
    pub(super) fn new(events: &'a [Event]) -> Option<Self> {
        let What::RunStarted(start) = &events.first()?.what else { return None };
        let probes = start.outline.probes.len();
        let mut record = Self {
            start,
            last: events.last()?.at,
            samples: Vec::new(),
            by_probe: vec![Vec::new(); probes],
            skipped: vec![0; probes],
            stalls: Vec::new(),
            faults: vec![FaultRecord::default(); start.outline.faults.len()],
            load: LoadRecord::default(),
            metrics: Vec::new(),
            leftovers: Vec::new(),
            warnings: Vec::new(),
            aborted: None,
            outcome: None,
            phases: Vec::new(),
            baseline_ended: None,
            phases_ended: None,
        };
        for event in events {
            record.add(event)?;
        }
        record.load.buckets = super::load::merged(&record.load.parts);
        record.samples.sort_by_key(|sample| sample.started);
        for sample in &record.samples {
            record.by_probe.get_mut(sample.probe)?.push(sample);
        }
        Some(record)
    }

    /// `None` if the event names a probe or fault that the outline lacks.
    fn add(&mut self, event: &'a Event) -> Option<()> {
        match &event.what {
            What::PhaseStarted { phase } => self.phases.push((*phase, event.at)),
            What::CallsCounted { fault, before, during } => {
                self.faults.get_mut(*fault)?.calls = Some((*before, *during));
            }
            What::LoadStarted => self.load.started = Some(event.at),
            What::LoadBucket(bucket) => self.load.parts.push(bucket),
            What::LoadStopped => self.load.stopped = Some(event.at),
            What::LoadEnded(end) => self.load.ended = Some((event.at, end)),
            What::MetricFetched(series) => self.metrics.push(series),
            What::BaselineEnded => self.baseline_ended = Some(event.at),
            What::PhasesEnded => self.phases_ended = Some(event.at),
            What::FaultStarting { fault } => self.faults.get_mut(*fault)?.acted = Some(event.at),
            What::FaultStarted { fault, targets } => {
                let fault = self.faults.get_mut(*fault)?;
                (fault.confirmed, fault.targets) = (Some(event.at), targets);
            }
            What::FaultLost { fault, reason } => self.faults.get_mut(*fault)?.lost = Some(reason),
            What::FaultEnded { fault, leftovers } => {
                let fault = self.faults.get_mut(*fault)?;
                (fault.ended, fault.leftovers) = (Some(event.at), leftovers);
                self.leftovers.extend(leftovers);
            }
            What::FaultMeasured { fault, effect } => self.faults.get_mut(*fault)?.effect = Some(effect),
            What::Sample(sample) => self.samples.push(sample),
            What::TicksSkipped { probe, count } => *self.skipped.get_mut(*probe)? += count,
            What::Stalled { since } => self.stalls.push(*since..event.at),
            What::Aborted { reason } => self.aborted = Some((event.at, reason)),
            What::Warning { message } => self.warnings.push(message),
            What::LeftBehind(leftover) => self.leftovers.push(leftover),
            What::RunEnded { outcome } => self.outcome = Some(outcome),
            What::RunStarted(_)
            | What::ProxyListening { .. }
            | What::ServiceStarting { .. }
            | What::ServiceReady { .. } => {}
        }
        Some(())
    }

    pub(super) fn outline(&self) -> &'a Outline {
        &self.start.outline
    }

    pub(super) fn timestamp(&self, offset: Duration) -> Timestamp {
        self.start.started_at.checked_add(offset).unwrap_or(self.start.started_at)
    }

    pub(super) fn window(&self, phase: Phase) -> Option<Range<Duration>> {
        let place = self.phases.iter().position(|(each, _)| *each == phase)?;
        let next = self.phases.get(place + 1).map(|(_, at)| *at);
        let own_end = self.baseline_ended.filter(|_| phase == Phase::Steady);
        Some(self.phases[place].1..own_end.or(next).or(self.phases_ended).unwrap_or(self.last))
    }

    pub(super) fn phase_result(&self, phase: Phase, figures: Figures) -> Option<PhaseResult> {
        let window = self.window(phase)?;
        Some(PhaseResult {
            name: phase,
            from: self.timestamp(window.start),
            to: self.timestamp(window.end),
            from_s: window.start.as_secs_f64(),
            to_s: window.end.as_secs_f64(),
            figures,
        })
    }

    /// The phase at a moment. Before the first it is the baseline.
    pub(super) fn phase_at(&self, offset: Duration) -> Phase {
        self.phases.iter().rev().find(|(_, at)| *at <= offset).map_or(Phase::Steady, |(phase, _)| *phase)
    }

    /// The samples that started in a phase: one probe's, or those of all.
    pub(super) fn samples_in(&self, phase: Phase, probe: Option<usize>) -> Samples<'a> {
        let all = probe.map_or(Some(&self.samples), |probe| self.by_probe.get(probe));
        Samples {
            samples: all
                .into_iter()
                .flatten()
                .copied()
                .filter(|sample| sample.phase == Some(phase))
                .collect(),
            span: self
                .window(phase)
                .map(|window| window.end.saturating_sub(window.start))
                .unwrap_or_default(),
            rules: self.outline().rules,
        }
    }
}
