//! Sorts a run's events by what they are about.

use std::ops::Range;
use std::time::Duration;

use jiff::Timestamp;

use super::samples::{Samples, Tick};
use super::span::{Span, covered, length};
use crate::event::{CommandEnd, Event, EventKind, ExitCause, RunEnd, Sample, ServiceExit, Start};
use crate::fault::{Effect, Leftover, Reversal};
use crate::load::{Bucket, LoadEnd};
use crate::outline::{Outline, Phase};
use crate::output::Excerpt;
use crate::result::{Figures, MetricSeries, PhaseResult};
use crate::writes::Findings;

#[derive(Clone)]
pub(super) struct Record<'a> {
    pub(super) start: &'a Start,
    /// The time of the last event.
    pub(super) last: Duration,
    /// All samples, in the order in which they started.
    pub(super) samples: Vec<&'a Sample>,
    /// Each probe's ticks, in order of time.
    pub(super) ticks: Vec<Vec<Tick<'a>>>,
    pub(super) skipped: Vec<u64>,
    pub(super) stalls: Vec<Span>,
    /// Whether stalls have been subtracted from the samples, and so must be subtracted from durations too.
    pub(super) discounts_stalls: bool,
    pub(super) hindered: Option<&'a str>,
    /// How many intercepted calls a signal interrupted.
    pub(super) interrupted_calls: u64,
    pub(super) bypass: Option<&'a str>,
    /// When new containers or pods were at work without their proxies.
    pub(super) lapses: Vec<Span>,
    /// How many of their connections were reset as the proxies moved in.
    pub(super) late_resets: u64,
    pub(super) command: Option<&'a CommandEnd>,
    /// The services that exited, in the order of their first exit.
    pub(super) services: Vec<ServiceRecord<'a>>,
    pub(super) faults: Vec<FaultRecord<'a>>,
    pub(super) load: LoadRecord<'a>,
    /// What the read-back of each ledger showed, if it was made.
    pub(super) ledgers: Vec<Option<&'a Findings>>,
    pub(super) metrics: Vec<&'a MetricSeries>,
    pub(super) output: Vec<&'a Excerpt>,
    pub(super) leftovers: Vec<&'a Leftover>,
    pub(super) warnings: Vec<&'a str>,
    pub(super) aborted: Option<(Duration, &'a str)>,
    pub(super) outcome: Option<&'a RunEnd>,
    phases: Vec<(Phase, Duration)>,
    baseline_ended: Option<Duration>,
    phases_ended: Option<Duration>,
}

#[derive(Clone, Default)]
pub(super) struct FaultRecord<'a> {
    pub(super) acted: Option<Duration>,
    pub(super) underway: Option<Duration>,
    pub(super) confirmed: Option<Duration>,
    pub(super) ended: Option<Duration>,
    pub(super) targets: &'a [String],
    pub(super) lost: Option<&'a str>,
    pub(super) leftovers: &'a [Leftover],
    pub(super) effect: Option<&'a Effect>,
    /// The number of calls through the fault's proxy before inject, and while the fault was active.
    pub(super) calls: Option<(u64, u64)>,
    pub(super) writes: &'a [crate::event::WriteTally],
}

#[derive(Clone)]
pub(super) struct ServiceRecord<'a> {
    pub(super) last_exit: &'a ServiceExit,
    pub(super) exited: Duration,
    pub(super) restarts: u64,
    pub(super) is_running: bool,
    /// How often it crashed by itself after the faults had ended.
    pub(super) late_crashes: u64,
}

#[derive(Clone, Default)]
pub(super) struct LoadRecord<'a> {
    pub(super) started: Option<Duration>,
    stopped: Option<Duration>,
    pub(super) ended: Option<(Duration, &'a LoadEnd)>,
    parts: Vec<&'a Bucket>,
    /// The parts, added up and in order of time.
    pub(super) buckets: Vec<Bucket>,
}

impl LoadRecord<'_> {
    /// The period in which the load was sending requests.
    pub(super) fn window(&self) -> Range<Duration> {
        let end = self.stopped.or(self.ended.map(|(at, _)| at));
        self.started.unwrap_or(Duration::MAX)..end.unwrap_or(Duration::MAX)
    }
}

impl FaultRecord<'_> {
    /// The moments at which a fault with no undo acted. Unless its effect lists them, there is one, at its start.
    pub(super) fn acts(&self) -> Vec<Duration> {
        let Some(Range { start, .. }) = self.window() else { return Vec::new() };
        let listed = self.effect.map(|effect| effect.acts.as_slice()).filter(|acts| !acts.is_empty());
        let moment =
            |after: &f64| start.saturating_add(Duration::try_from_secs_f64(*after).unwrap_or_default());
        listed.map_or(vec![start], |acts| acts.iter().map(moment).collect())
    }

    /// The period in which the fault was in place, if it ever was.
    pub(super) fn window(&self) -> Option<Range<Duration>> {
        self.confirmed
            .or(self.underway)
            .and(self.acted)
            .map(|acted| acted..self.ended.unwrap_or(Duration::MAX))
    }
}

impl<'a> Record<'a> {
    pub(super) fn new(events: &'a [Event]) -> Option<Self> {
        let EventKind::RunStarted(start) = &events.first()?.kind else { return None };
        let probes = start.outline.probes.len();
        let mut record = Self {
            start,
            last: events.last()?.at,
            samples: Vec::new(),
            ticks: vec![Vec::new(); probes],
            skipped: vec![0; probes],
            stalls: Vec::new(),
            discounts_stalls: false,
            hindered: None,
            interrupted_calls: 0,
            bypass: None,
            lapses: Vec::new(),
            late_resets: 0,
            command: None,
            services: Vec::new(),
            faults: vec![FaultRecord::default(); start.outline.faults.len()],
            load: LoadRecord::default(),
            ledgers: vec![None; start.outline.ledgers.len()],
            metrics: Vec::new(),
            output: Vec::new(),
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
        for tick in record.samples.iter().copied().flat_map(Tick::all_of) {
            let phase = if tick.was_skipped { Some(record.phase_at(tick.at)) } else { tick.phase };
            record.ticks.get_mut(tick.sample.probe)?.push(Tick { phase, ..tick });
        }
        record.ticks.iter_mut().for_each(|ticks| ticks.sort_by_key(|tick| tick.at));
        Some(record)
    }

    /// Records one event. Returns `None` if it names a probe or fault that the outline lacks.
    fn add(&mut self, event: &'a Event) -> Option<()> {
        match &event.kind {
            EventKind::PhaseStarted { phase } => self.phases.push((*phase, event.at)),
            EventKind::CallsCounted { fault, before, during, writes } => {
                let fault = self.faults.get_mut(*fault)?;
                (fault.calls, fault.writes) = (Some((*before, *during)), writes);
            }
            EventKind::LoadStarted => self.load.started = Some(event.at),
            EventKind::LoadBucket(bucket) => self.load.parts.push(bucket),
            EventKind::LoadStopped => self.load.stopped = Some(event.at),
            EventKind::LoadEnded(end) => self.load.ended = Some((event.at, end)),
            EventKind::ReadBackEnded(findings) => *self.ledgers.get_mut(findings.ledger)? = Some(findings),
            EventKind::MetricFetched(series) => self.metrics.push(series),
            EventKind::OutputCaptured(excerpt) => self.output.push(excerpt),
            EventKind::BaselineEnded => self.baseline_ended = Some(event.at),
            EventKind::PhasesEnded => self.phases_ended = Some(event.at),
            EventKind::FaultStarting { fault } => self.faults.get_mut(*fault)?.acted = Some(event.at),
            EventKind::FaultUnderway { fault, targets } => {
                let fault = self.faults.get_mut(*fault)?;
                (fault.underway, fault.targets) = (Some(event.at), targets);
            }
            EventKind::FaultStarted { fault, targets } => {
                let fault = self.faults.get_mut(*fault)?;
                (fault.confirmed, fault.targets) = (Some(event.at), targets);
            }
            EventKind::FaultLost { fault, reason } => self.faults.get_mut(*fault)?.lost = Some(reason),
            EventKind::FaultEnded { fault, leftovers } => {
                let fault = self.faults.get_mut(*fault)?;
                (fault.ended, fault.leftovers) = (Some(event.at), leftovers);
                self.leftovers.extend(leftovers);
            }
            EventKind::FaultMeasured { fault, effect } => self.faults.get_mut(*fault)?.effect = Some(effect),
            EventKind::Sample(sample) => self.samples.push(sample),
            EventKind::TicksSkipped { probe, count } => *self.skipped.get_mut(*probe)? += count,
            EventKind::Stalled { since } => super::span::push_joined(&mut self.stalls, *since..event.at),
            EventKind::Hindered { reason } => _ = self.hindered.get_or_insert(reason),
            EventKind::InterceptionFellShort { interrupted, bypass } => {
                self.interrupted_calls += interrupted;
                self.bypass = self.bypass.or(bypass.as_deref());
            }
            EventKind::ProxyLapsed { since, until } => {
                super::span::push_joined(&mut self.lapses, *since..*until)
            }
            EventKind::ConnectionsReset { count } => self.late_resets += count,
            EventKind::CommandEnded(end) => self.command = Some(end),
            EventKind::ServiceExited(exit) => {
                let is_late = self.phases.last().is_some_and(|(phase, _)| *phase == Phase::Recover);
                let late_crash = u64::from(is_late && !exit.is_clean && exit.cause == ExitCause::Itself);
                let exited = ServiceRecord {
                    last_exit: exit,
                    exited: event.at,
                    restarts: 0,
                    is_running: false,
                    late_crashes: late_crash,
                };
                match self.service(&exit.name) {
                    Some(known) => {
                        *known = ServiceRecord {
                            restarts: known.restarts,
                            late_crashes: known.late_crashes + late_crash,
                            ..exited
                        }
                    }
                    None => self.services.push(exited),
                }
            }
            EventKind::ServiceRestarted { name } => {
                if let Some(service) = self.service(name) {
                    service.restarts += 1;
                    service.is_running = true;
                }
            }
            EventKind::Aborted { reason } => self.aborted = Some((event.at, reason)),
            EventKind::Warning { message } => self.warnings.push(message),
            EventKind::LeftBehind(leftover) => self.leftovers.push(leftover),
            EventKind::RunEnded { outcome } => self.outcome = Some(outcome),
            EventKind::RunStarted(_)
            | EventKind::RecoveryAwaited { .. }
            | EventKind::ProxyListening { .. }
            | EventKind::ProxyIntercepting { .. }
            | EventKind::ProxyMovedIn { .. }
            | EventKind::ReadBackStarted { .. }
            | EventKind::CommandStarted
            | EventKind::Waiting { .. }
            | EventKind::ServiceStarting { .. }
            | EventKind::ServiceReady { .. } => {}
        }
        Some(())
    }

    fn service(&mut self, name: &str) -> Option<&mut ServiceRecord<'a>> {
        self.services.iter_mut().find(|service| service.last_exit.name == name)
    }

    /// When a fault had its full effect, without the time that it took to be put in place and to be undone.
    ///
    /// One that acts once counts from the act, because it may be over by the time that it is confirmed.
    pub(super) fn time_under(&self, fault: usize) -> Option<Span> {
        let planned = &self.outline().faults[fault];
        let seen = &self.faults[fault];
        let start = match (seen.underway, planned.reversal) {
            (Some(underway), _) => underway,
            (None, Reversal::Irreversible | Reversal::Repeated) => seen.confirmed.and(seen.acted)?,
            (None, _) => seen.confirmed?,
        };
        let due = seen
            .confirmed
            .zip(planned.duration)
            .map(|(confirmed, duration)| confirmed.saturating_add(duration));
        let ends = [due, seen.ended, self.aborted.map(|(at, _)| at)];
        Some(start..ends.into_iter().flatten().fold(self.last, Duration::min))
    }

    /// The time over which a rate in `span` is counted.
    pub(super) fn length_of(&self, span: &Span) -> Duration {
        let stalled = if self.discounts_stalls { covered(span, &self.stalls) } else { Duration::ZERO };
        length(span).saturating_sub(stalled)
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

    /// The ticks that some probes had in a phase.
    pub(super) fn samples_in(&self, phase: Phase, probes: impl IntoIterator<Item = usize>) -> Samples<'a> {
        let ticks = probes.into_iter().filter_map(|probe| self.ticks.get(probe)).flatten();
        Samples {
            ticks: ticks.copied().filter(|tick| tick.phase == Some(phase)).collect(),
            span: self.window(phase).map(|window| self.length_of(&window)).unwrap_or_default(),
            rules: self.outline().rules,
        }
    }

    /// The ticks that a probe had in a part of the inject phase.
    pub(super) fn samples_during(&self, span: &Span, probe: usize) -> Samples<'a> {
        let all = &self.ticks[probe];
        let from = all.partition_point(|tick| tick.at < span.start);
        let inside = all[from..].iter().take_while(|tick| tick.at < span.end);
        let ticks: Vec<Tick> = inside.copied().filter(|tick| tick.phase == Some(Phase::Inject)).collect();
        // A short window holds one tick more or less by chance, which must not move its rate.
        let span = self.outline().probes[probe].interval.saturating_mul(ticks.len() as u32);
        Samples { ticks, span, rules: self.outline().rules }
    }
}
