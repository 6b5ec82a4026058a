//! Turns a run's events into its stream. It does no I/O and reads no clock, so the same events give the same stream.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use jiff::Timestamp;
use serde_json::{Value, json};
use squall_compat::stream::SCHEMA;
use squall_core::event::{Event, EventKind, Start};
use squall_core::fault::Effect;
use squall_core::judge::{LivePoints, judge};
use squall_core::outline::Outline;
use squall_core::secrets::mask_json;
use squall_core::units::format_duration;
use squall_core::words::quote;
use squall_report::Recorded;

use super::data::{self, without_nulls};
use super::{ending, scenario};
use crate::envelope::{Envelope, FAILED, LOAD_POINT, Labels, POINT, SAMPLE, STARTED};

#[derive(Clone, Debug, Default)]
pub struct Options {
    /// By default the run's own id.
    pub run_id: Option<String>,
    pub labels: Labels,
    /// Gives every sample, as an event and in the final report.
    pub samples: bool,
    /// The scenario's text as it was written. It is masked here.
    pub scenario: Option<String>,
}

/// Numbers a stream's events, and masks them.
pub(super) struct Sealer {
    pub(super) run_id: String,
    pub(super) labels: Labels,
    pub(super) started_at: Timestamp,
    pub(super) synthetic: bool,
    pub(super) seq: u64,
}

impl Sealer {
    pub(super) fn seal(&mut self, at: Duration, kind: &str, data: Value) -> Envelope {
        let mut data = without_nulls(data);
        // It is masked already, and a second pass would break its quotes.
        let scenario = data.as_object_mut().and_then(|fields| fields.remove("scenario"));
        mask_json(&mut data);
        if let Some(scenario) = scenario {
            data["scenario"] = scenario;
        }
        ending::fit(&mut data);
        self.seq += 1;
        Envelope {
            schema: SCHEMA.to_owned(),
            run_id: self.run_id.clone(),
            seq: self.seq,
            ts: self.started_at.checked_add(at).unwrap_or(self.started_at),
            offset_s: at.as_secs_f64(),
            labels: self.labels.clone(),
            synthetic: self.synthetic,
            kind: kind.to_owned(),
            data,
        }
    }
}

pub struct Translator {
    options: Options,
    /// From the first event to the last.
    sealer: Option<Sealer>,
    outline: Outline,
    events: Vec<Event>,
    points: LivePoints,
    /// The faults that have acted, with what they were last seen to do.
    effects: BTreeMap<usize, Option<Effect>>,
    /// The faults whose start has been told.
    underway: BTreeSet<usize>,
}

impl Translator {
    pub fn new(options: Options) -> Self {
        Self {
            options,
            sealer: None,
            outline: Outline::default(),
            events: Vec::new(),
            points: LivePoints::default(),
            effects: BTreeMap::new(),
            underway: BTreeSet::new(),
        }
    }

    /// Gives nothing before `RunStarted`, or after the end.
    pub fn translate(&mut self, event: &Event) -> Vec<Envelope> {
        if let EventKind::RunStarted(start) = &event.kind {
            if !self.events.is_empty() {
                return Vec::new();
            }
            self.outline = start.outline.clone();
            self.sealer = Some(Sealer {
                run_id: self.options.run_id.clone().unwrap_or_else(|| start.run_id.clone()),
                labels: self.options.labels.clone(),
                started_at: start.started_at,
                synthetic: false,
                seq: 0,
            });
        }
        if self.sealer.is_none() {
            return Vec::new();
        }
        self.events.push(event.clone());
        if matches!(event.kind, EventKind::RunEnded { .. }) {
            return self.end(None);
        }
        let mut told: Vec<_> =
            self.points.observe(event).iter().map(|point| (POINT, data::point(point))).collect();
        told.extend(self.tell(event));
        if matches!(event.kind, EventKind::RunStarted(_)) {
            told.extend(self.outline.warnings.iter().map(|warning| (data::WARNING, data::warning(warning))));
        }
        self.seal(told)
    }

    /// Ends a stream that got no `RunEnded`. Gives nothing if it has ended, or never began.
    pub fn abandon(&mut self, reason: &str) -> Vec<Envelope> {
        if self.sealer.is_none() { Vec::new() } else { self.end(Some(reason)) }
    }

    fn end(&mut self, reason: Option<&str>) -> Vec<Envelope> {
        let told = match judge(&self.events) {
            Some(result) => {
                let rest = self.points.rest(&result.timeseries).iter();
                let mut told: Vec<_> = rest.map(|point| (POINT, data::point(point))).collect();
                told.push(ending::last_event(
                    Recorded { result, foreign_tool: None },
                    self.options.samples,
                    reason,
                ));
                told
            }
            None => vec![(FAILED, json!({ "reason": reason.unwrap_or("its record cannot be judged") }))],
        };
        let envelopes = self.seal(told);
        self.sealer = None;
        envelopes
    }

    fn seal(&mut self, told: Vec<(&str, Value)>) -> Vec<Envelope> {
        let (Some(sealer), Some(last)) = (&mut self.sealer, self.events.last()) else { return Vec::new() };
        told.into_iter().map(|(kind, data)| sealer.seal(last.at, kind, data)).collect()
    }

    fn tell(&mut self, event: &Event) -> Option<(&'static str, Value)> {
        let warning = |message: &str| (data::WARNING, data::warning(message));
        Some(match &event.kind {
            EventKind::RunStarted(start) => (STARTED, started(start, self.options.scenario.as_deref())),
            EventKind::PhaseStarted { phase } => (data::PHASE_CHANGED, json!({ "phase": phase })),
            EventKind::FaultStarting { fault } => {
                self.effects.insert(*fault, None);
                return None;
            }
            EventKind::FaultMeasured { fault, effect } => {
                self.effects.insert(*fault, Some(effect.clone()));
                return None;
            }
            EventKind::FaultStarted { fault, .. } if self.underway.contains(fault) => return None,
            EventKind::FaultUnderway { fault, targets } | EventKind::FaultStarted { fault, targets } => {
                self.underway.insert(*fault);
                let fault = self.outline.faults.get(*fault)?;
                let data = json!({
                    "name": fault.name, "kind": fault.kind, "intensity": fault.intensity,
                    "tunables": fault.params, "targets": targets,
                });
                (data::FAULT_STARTED, data)
            }
            EventKind::FaultEnded { fault, leftovers } => {
                let effect = self.effects.get(fault)?;
                let fault = self.outline.faults.get(*fault)?;
                let left: Vec<_> =
                    leftovers.iter().map(|left| format!("{}: {}", left.change, left.error)).collect();
                let rollback =
                    if left.is_empty() { "ok".to_owned() } else { format!("fail: {}", left.join("; ")) };
                let data =
                    json!({ "name": fault.name, "kind": fault.kind, "rollback": rollback, "effect": effect });
                (data::FAULT_ENDED, data)
            }
            EventKind::Sample(sample) if self.options.samples => {
                let name = &self.outline.probes.get(sample.probe)?.name;
                (
                    SAMPLE,
                    data::sample(name, sample.ok(), sample.latency, sample.status, sample.error.as_deref()),
                )
            }
            EventKind::LoadStarted => {
                let tool = &self.outline.load.as_ref()?.tool;
                (data::LOAD_STARTED, json!({ "tool": tool, "startOffsetS": event.at.as_secs_f64() }))
            }
            EventKind::LoadBucket(bucket) => {
                let figures = bucket.demand.figures(bucket.to.saturating_sub(bucket.from));
                (LOAD_POINT, data::load_point(bucket.from, &figures))
            }
            EventKind::LoadEnded(_) => {
                (data::LOAD_FINISHED, data::load_finished(&judge(&self.events)?.load?))
            }
            EventKind::Warning { message } => warning(message),
            EventKind::Hindered { reason } => warning(&format!("Squall itself {reason}")),
            EventKind::Aborted { reason } => warning(&format!("aborted: {reason}")),
            EventKind::FaultLost { fault, reason } => warning(&format!(
                "fault {} ended early: {reason}",
                quote(&self.outline.faults.get(*fault)?.name)
            )),
            EventKind::LeftBehind(left) => warning(&format!("left behind: {}: {}", left.change, left.error)),
            _ => return None,
        })
    }
}

fn started(start: &Start, text: Option<&str>) -> Value {
    let outline = &start.outline;
    let faults = outline.faults.iter().map(|fault| {
        without_nulls(json!({
            "name": fault.name, "kind": fault.kind, "duration": fault.duration.map(format_duration),
            "tunables": fault.params, "summary": fault.summary,
        }))
    });
    let hypotheses = outline.hypotheses.iter().map(|each| {
        json!({
            "name": each.name, "metric": each.condition.metric.name(),
            "operator": each.condition.operator.symbol(), "limit": each.condition.limit_text,
        })
    });
    json!({
        "name": outline.name,
        "runId": start.run_id,
        "faults": faults.collect::<Value>(),
        "hypotheses": hypotheses.collect::<Value>(),
        "baseline": format_duration(outline.baseline),
        "recover": format_duration(outline.recover),
        "plannedS": outline.length().map(|length| length.as_secs_f64()),
        "probes": outline.probes.iter().map(|probe| probe.name.as_str()).collect::<Value>(),
        "load": outline.load.as_ref().map(|load| json!({ "tool": load.tool, "start": load.start.label() })),
        "version": env!("CARGO_PKG_VERSION"),
        "scenario": text.map(scenario::masked),
    })
}
