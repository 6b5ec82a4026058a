//! Turns a run's events into its stream. It does no I/O and reads no clock, so the same events give the same stream.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use squall_core::event::{Event, EventKind, Start};
use squall_core::fault::Effect;
use squall_core::judge::{LivePoints, judge};
use squall_core::outline::Outline;
use squall_core::units::format_duration;
use squall_core::words::quote;
use squall_report::Recorded;

use super::samples::SampleGroup;
use super::scenario;
use super::sequencer::{Sequencer, StreamOptions};
use crate::envelope::Envelope;
use crate::payload::{
    Backlog, Payload, PlannedFault, PlannedHypothesis, PlannedLoad, PlannedProbe, RunStarted,
};

/// How long samples are gathered for one event.
const GATHER_FOR: Duration = Duration::from_secs(1);

/// The state of one run's stream between the engine's events.
#[derive(Default)]
pub struct Translator {
    options: StreamOptions,
    /// `Some` from the run's first event until its last.
    sequencer: Option<Sequencer>,
    outline: Outline,
    events: Vec<Event>,
    points: LivePoints,
    /// The faults that have begun to act, by index, each with its latest measured effect.
    effects: BTreeMap<usize, Option<Effect>>,
    /// The faults for which `fault.started` has been sent.
    announced: BTreeSet<usize>,
    /// The samples that have not been sent yet.
    gathered: Vec<SampleGroup>,
    gathered_since: Duration,
    /// How many samples and how many buckets have been sent.
    samples_sent: u64,
    buckets_sent: u64,
}

impl Translator {
    pub fn new(options: StreamOptions) -> Self {
        Self { options, ..Self::default() }
    }

    /// Returns the stream's events for one event of the engine. There are none before `RunStarted` or after the end.
    pub fn translate(&mut self, event: &Event) -> Vec<Envelope> {
        if let EventKind::RunStarted(start) = &event.kind {
            if !self.events.is_empty() {
                return Vec::new();
            }
            self.outline = start.outline.clone();
            self.sequencer = Some(Sequencer::new(&self.options, &start.run_id, start.started_at));
        }
        let Some(mut sequencer) = self.sequencer.take() else { return Vec::new() };
        self.events.push(event.clone());
        if matches!(event.kind, EventKind::RunEnded { .. }) {
            return self.end(sequencer, None);
        }
        let mut envelopes = Vec::new();
        let mut send = |payload: Payload| envelopes.push(sequencer.wrap(event.at, &payload));
        self.points.observe(event).iter().map(Payload::Point).for_each(&mut send);
        if let EventKind::Sample(sample) = &event.kind
            && self.options.detail
        {
            SampleGroup::add(&mut self.gathered, sample);
        }
        let is_routine = matches!(event.kind, EventKind::Sample(_) | EventKind::LoadBucket(_));
        if !is_routine || event.at >= self.gathered_since + GATHER_FOR {
            self.take_samples(event.at).into_iter().for_each(&mut send);
        }
        self.payload(event).into_iter().for_each(&mut send);
        if matches!(event.kind, EventKind::RunStarted(_)) {
            self.outline.warnings.iter().map(Payload::warning).for_each(send);
        }
        self.sequencer = Some(sequencer);
        envelopes
    }

    /// Returns the one event which shows that the run lived `at` this time, though nothing has happened.
    pub(crate) fn beat(&mut self, at: Duration) -> Option<Envelope> {
        let payload = self.take_samples(at).unwrap_or(Payload::Heartbeat {});
        Some(self.sequencer.as_mut()?.wrap(at, &payload))
    }

    /// Returns the samples that are being held back for a later event, if there are any.
    pub fn flush(&mut self) -> Option<Envelope> {
        let at = self.events.last()?.at;
        let payload = self.take_samples(at)?;
        Some(self.sequencer.as_mut()?.wrap(at, &payload))
    }

    fn take_samples(&mut self, at: Duration) -> Option<Payload<'static>> {
        self.gathered.first()?;
        self.gathered_since = at;
        let (groups, before) = (std::mem::take(&mut self.gathered), self.samples_sent);
        self.samples_sent += groups.iter().map(SampleGroup::count).sum::<u64>();
        Some(Payload::Samples { groups, before })
    }

    /// Ends a stream that got no `RunEnded`. Returns nothing if the stream has ended already, or never began.
    pub fn abandon(&mut self, reason: &str) -> Vec<Envelope> {
        self.sequencer.take().map(|sequencer| self.end(sequencer, Some(reason))).unwrap_or_default()
    }

    fn end(&mut self, mut sequencer: Sequencer, abandoned: Option<&str>) -> Vec<Envelope> {
        let at = self.events.last().map(|last| last.at).unwrap_or_default();
        let Some(result) = judge(&self.events).map(squall_compat::with_impacts) else {
            let reason = abandoned.unwrap_or("its record cannot be judged");
            return vec![sequencer.wrap(at, &Payload::RunFailed { reason, detail: None, result: None })];
        };
        let rest = self.points.rest(&result.timeseries).iter();
        let mut envelopes: Vec<_> = rest.map(|point| sequencer.wrap(at, &Payload::Point(point))).collect();
        envelopes.extend(self.take_samples(at).map(|samples| sequencer.wrap(at, &samples)));
        envelopes.push(sequencer.wrap_report(at, Recorded { result, foreign_tool: None }, abandoned));
        envelopes
    }

    /// The payload for an event of the engine, or `None` if the stream does not show that event.
    fn payload<'a>(&'a mut self, event: &'a Event) -> Option<Payload<'a>> {
        Some(match &event.kind {
            EventKind::RunStarted(start) => Payload::RunStarted(started(start, &self.options)),
            EventKind::PhaseStarted { phase } => Payload::PhaseChanged { phase: *phase },
            EventKind::PhasesEnded => Payload::PhasesEnded {},
            EventKind::FaultStarting { fault } => {
                self.effects.insert(*fault, None);
                return None;
            }
            EventKind::FaultMeasured { fault, effect } => {
                self.effects.insert(*fault, Some(effect.clone()));
                return None;
            }
            EventKind::FaultStarted { fault, .. } if self.announced.contains(fault) => return None,
            EventKind::FaultUnderway { fault, targets } | EventKind::FaultStarted { fault, targets } => {
                self.announced.insert(*fault);
                let fault = self.outline.faults.get(*fault)?;
                Payload::FaultStarted {
                    name: &fault.name,
                    kind: &fault.kind,
                    intensity: fault.intensity,
                    tunables: &fault.params,
                    targets: Some(targets),
                }
            }
            EventKind::FaultEnded { fault, leftovers } => {
                let effect = self.effects.get(fault)?.as_ref();
                let fault = self.outline.faults.get(*fault)?;
                let left: Vec<_> =
                    leftovers.iter().map(|left| format!("{}: {}", left.change, left.error)).collect();
                let rollback =
                    if left.is_empty() { "ok".to_owned() } else { format!("fail: {}", left.join("; ")) };
                Payload::FaultEnded { name: &fault.name, kind: &fault.kind, rollback, effect }
            }
            EventKind::Sample(sample) if self.options.samples => {
                let name = &self.outline.probes.get(sample.probe)?.name;
                Payload::sample(name, sample.ok(), sample.latency, sample.status, sample.error.as_deref())
            }
            EventKind::LoadStarted => Payload::LoadStarted {
                tool: &self.outline.load.as_ref()?.tool,
                start_offset_s: event.at.as_secs_f64(),
            },
            EventKind::LoadBucket(bucket) => {
                self.buckets_sent += 1;
                Payload::load_point(bucket, self.options.detail.then_some(self.buckets_sent - 1))
            }
            EventKind::Waiting { backlogs } => {
                let backlogs = backlogs.iter().map(|each| Backlog {
                    probe: each.probe,
                    requests: each.requests,
                    since_s: each.since.as_secs_f64(),
                });
                Payload::Waiting { backlogs: backlogs.collect() }
            }
            EventKind::LoadEnded(_) => Payload::load_finished(&judge(&self.events)?.load?),
            EventKind::Warning { message } => Payload::warning(message),
            EventKind::Hindered { reason } => Payload::warning(format!("Squall itself {reason}")),
            EventKind::Aborted { reason } => Payload::warning(format!("aborted: {reason}")),
            EventKind::FaultLost { fault, reason } => {
                let name = quote(&self.outline.faults.get(*fault)?.name);
                Payload::warning(format!("fault {name} ended early: {reason}"))
            }
            EventKind::LeftBehind(left) => {
                Payload::warning(format!("left behind: {}: {}", left.change, left.error))
            }
            _ => return None,
        })
    }
}

fn started<'a>(start: &'a Start, options: &'a StreamOptions) -> RunStarted<'a> {
    let outline = &start.outline;
    let faults = outline.faults.iter().map(|fault| PlannedFault {
        name: &fault.name,
        kind: &fault.kind,
        duration: fault.duration.map(format_duration),
        tunables: &fault.params,
        summary: Some(&fault.summary),
    });
    let hypotheses = outline.hypotheses.iter().map(|each| PlannedHypothesis {
        name: &each.name,
        metric: each.condition.metric.name(),
        operator: each.condition.operator.symbol(),
        limit: &each.condition.limit_text,
    });
    let probes = outline.probes.iter().map(|probe| PlannedProbe {
        name: &probe.name,
        mode: probe.mode,
        target: &probe.target,
        interval: format_duration(probe.interval),
        timeout: format_duration(probe.timeout),
        passive: probe.is_passive,
    });
    RunStarted {
        name: &outline.name,
        run_id: Some(&start.run_id),
        faults: faults.collect(),
        hypotheses: hypotheses.collect(),
        baseline: Some(format_duration(outline.baseline)),
        recover: Some(format_duration(outline.recover)),
        planned_s: outline.length().map(|length| length.as_secs_f64()),
        probes: Some(outline.probes.iter().map(|probe| probe.name.as_str()).collect()),
        load: outline.load.as_ref().map(|load| PlannedLoad {
            tool: &load.tool,
            start: load.start.label(),
            summary: &load.summary,
        }),
        version: Some(env!("CARGO_PKG_VERSION")),
        scenario: options.scenario.as_deref().map(scenario::masked),
        probe_details: Some(probes.collect()),
        heartbeat_s: options.heartbeat.map(|every| every.as_secs_f64()),
        detailed: options.detail.then_some(true),
        host: options.host.as_deref(),
        series: options.series.as_ref(),
    }
}
