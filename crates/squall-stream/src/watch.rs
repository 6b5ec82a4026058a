//! Reads a stream back into the run that it tells of.
//!
//! The samples and the load's buckets become the events that they were made from, so that the report's own code can
//! work out every figure. Any tool may write a stream, so a field that is missing or wrong is left blank.

use std::time::Duration;

use serde::Deserialize;
use serde_json::Value;
use squall_core::event::{Backlog, Event, EventKind, Start};
use squall_core::load::Bucket;
use squall_core::outline::{LoadOutline, Mode, Outline, Phase, ProbeOutline};
use squall_core::units::Dur;
use squall_report::live::{Fault, Live, Point, Probe};

use crate::envelope::{
    Envelope, FAULT_ENDED, FAULT_STARTED, LOAD_POINT, PHASE_CHANGED, PHASES_ENDED, POINT, SAMPLES, STARTED,
    WAITING, WARNING,
};
use crate::measurements::{cut_short, weight};
use crate::translate::SampleGroup;

/// The most points that a chart keeps, which is six hours of them. Past that, the oldest are dropped.
const MAX_POINTS: usize = 21_600;
/// The most points that the charts of all probes keep together.
const MAX_PROBE_POINTS: usize = 20 * MAX_POINTS;
/// The most bytes of samples and buckets that are kept, which is over three hours at 20 a second. Past that, the oldest
/// are dropped.
const MAX_LOG_BYTES: usize = 64 << 20;
/// The most phases, probes, faults, hypotheses or warnings that are kept.
const MAX_ITEMS: usize = 200;

/// Follows one run's stream.
#[derive(Default)]
pub struct Watch {
    /// The run as far as its stream has told it.
    pub live: Live,
    /// How many samples and how many buckets have come.
    samples: u64,
    buckets: u64,
    /// The weight of the events in the log.
    bytes: usize,
}

impl Watch {
    pub fn observe(&mut self, event: &Envelope) {
        let (live, data, at) = (&mut self.live, &event.data, event.offset_s);
        live.now_s = live.now_s.max(at);
        // Names need not be unique.
        let name = text(&data["name"]);
        let mut named = live.faults.iter_mut().filter(|fault| fault.name == name);
        match event.kind.as_str() {
            STARTED => {
                start(live, event);
                self.bytes = 0;
            }
            PHASE_CHANGED if live.phases.len() < MAX_ITEMS => {
                if let Ok(phase) = Phase::deserialize(&data["phase"]) {
                    live.phases.push((phase, at));
                    self.log(at, EventKind::PhaseStarted { phase });
                }
            }
            PHASES_ENDED if live.phases_ended_s.is_none() => {
                live.phases_ended_s = Some(at);
                self.log(at, EventKind::PhasesEnded);
            }
            FAULT_STARTED => {
                if let Some(fault) = named.find(|fault| fault.start_s.is_none()) {
                    fault.start_s = Some(at);
                }
            }
            FAULT_ENDED => {
                if let Some(fault) = named.find(|fault| fault.end_s.is_none()) {
                    fault.end_s = Some(at);
                    fault.rollback = text(&data["rollback"]);
                }
            }
            POINT => {
                add_point(&mut live.points, Point::deserialize(data).ok(), MAX_POINTS);
                add_probe_points(&mut live.probes, data);
            }
            LOAD_POINT if live.log.is_empty() => {
                add_point(&mut live.load, Point::deserialize(data).ok(), MAX_POINTS)
            }
            LOAD_POINT => {
                live.has_gaps |= data["before"] != self.buckets;
                self.buckets += 1;
                match Bucket::deserialize(&data["bucket"]) {
                    Ok(bucket) => self.log(at, EventKind::LoadBucket(bucket)),
                    Err(_) => live.has_gaps = true,
                }
            }
            SAMPLES => {
                let groups = Vec::<SampleGroup>::deserialize(&data["groups"]);
                live.has_gaps |= groups.is_err() || data["before"] != self.samples;
                for sample in groups.into_iter().flatten().flat_map(SampleGroup::into_samples) {
                    self.samples += 1;
                    self.log(at, EventKind::Sample(sample));
                }
            }
            WAITING => live.backlogs = items(&data["backlogs"]).map(backlog).collect(),
            WARNING if live.warnings.len() < MAX_ITEMS => live.warnings.push(text(&data["message"])),
            _ => {}
        }
    }

    /// Adds an event to the log, if the stream has one. What is refused or dropped leaves a gap.
    fn log(&mut self, at: f64, kind: EventKind) {
        let Live { log, has_gaps, .. } = &mut self.live;
        let Some(EventKind::RunStarted(start)) = log.first().map(|first| &first.kind) else { return };
        let probes = &start.outline.probes;
        let Some(bytes) = weight(&kind, probes).filter(|bytes| *bytes <= MAX_LOG_BYTES / 10) else {
            *has_gaps = true;
            return;
        };
        self.bytes += bytes;
        if self.bytes > MAX_LOG_BYTES {
            let probes = probes.clone();
            log.retain(|event| {
                let goes = self.bytes > MAX_LOG_BYTES / 10 * 9
                    && matches!(event.kind, EventKind::Sample(_) | EventKind::LoadBucket(_));
                if goes {
                    self.bytes -= weight(&event.kind, &probes).unwrap_or_default();
                }
                !goes
            });
            *has_gaps = true;
        }
        log.push(Event { at: offset(at), kind });
    }
}

fn text(value: &Value) -> String {
    cut_short(value.as_str().unwrap_or_default())
}

fn items(value: &Value) -> impl Iterator<Item = &Value> {
    value.as_array().into_iter().flatten().take(MAX_ITEMS)
}

fn duration(value: &Value) -> Duration {
    value.as_str().and_then(|text| text.parse::<Dur>().ok()).map(|time| time.0).unwrap_or_default()
}

fn offset(seconds: f64) -> Duration {
    Duration::try_from_secs_f64(seconds).unwrap_or_default()
}

fn backlog(data: &Value) -> Backlog {
    Backlog {
        probe: Option::deserialize(&data["probe"]).unwrap_or_default(),
        requests: data["requests"].as_u64(),
        since: offset(data["sinceS"].as_f64().unwrap_or_default()),
    }
}

fn start(live: &mut Live, event: &Envelope) {
    let data = &event.data;
    let seconds = |value| duration(value).as_secs_f64();
    let inject = items(&data["faults"]).map(|fault| seconds(&fault["duration"]));
    live.name = text(&data["name"]);
    let phases = seconds(&data["baseline"]) + inject.fold(0.0, f64::max) + seconds(&data["recover"]);
    live.planned_s = data["plannedS"].as_f64().unwrap_or(phases);
    let fault = |fault: &Value| Fault {
        name: text(&fault["name"]),
        kind: text(&fault["kind"]),
        summary: text(&fault["summary"]),
        ..Fault::default()
    };
    live.faults = items(&data["faults"]).map(fault).collect();
    let hypothesis = |each: &Value| {
        let name = text(&each["name"]);
        let rule = ["metric", "operator", "limit"].map(|key| text(&each[key])).join(" ");
        match name.as_str() {
            "" => rule,
            _ if name.ends_with(&rule) => name,
            _ => format!("{name}: {rule}"),
        }
    };
    live.hypotheses = items(&data["hypotheses"]).map(hypothesis).collect();
    let details = |place: usize| &data["probeDetails"][place];
    let probe = |(place, name)| Probe {
        name: text(name),
        target: text(&details(place)["target"]),
        is_charted: Mode::deserialize(&details(place)["mode"]).is_ok_and(|mode| mode.repeats()),
        points: Vec::new(),
    };
    live.probes = items(&data["probes"]).enumerate().map(probe).collect();
    let first = outline(data).filter(|_| data["detailed"] == true).map(|outline| {
        let started_at = event.ts.checked_sub(offset(event.offset_s)).unwrap_or(event.ts);
        let start = Start { run_id: text(&data["runId"]), seed: 0, started_at, outline };
        Event { at: Duration::ZERO, kind: EventKind::RunStarted(Box::new(start)) }
    });
    live.log = first.into_iter().collect();
}

/// What is measured in the run, or `None` if its stream does not say.
fn outline(data: &Value) -> Option<Outline> {
    let probe = |probe: &Value| {
        Some(ProbeOutline {
            name: text(&probe["name"]),
            mode: Mode::deserialize(&probe["mode"]).ok()?,
            target: text(&probe["target"]),
            interval: duration(&probe["interval"]),
            timeout: duration(&probe["timeout"]),
            is_passive: probe["passive"] == true,
        })
    };
    let load = &data["load"];
    let load = Phase::deserialize(&load["start"]).ok().map(|start| LoadOutline {
        tool: text(&load["tool"]),
        summary: text(&load["summary"]),
        start,
        rate: None,
        duration: None,
    });
    let probes = data["probeDetails"].as_array().filter(|probes| probes.len() <= MAX_ITEMS)?;
    Some(Outline { probes: probes.iter().map(probe).collect::<Option<_>>()?, load, ..Outline::default() })
}

fn add_point(points: &mut Vec<Point>, point: Option<Point>, most: usize) {
    if points.len() >= most {
        points.drain(..most / 10);
    }
    points.extend(point);
}

fn add_probe_points(probes: &mut [Probe], data: &Value) {
    let most = MAX_POINTS.min(MAX_PROBE_POINTS / probes.len().max(1));
    for own in items(&data["probes"]) {
        if let Some(probe) = usize::deserialize(&own["probe"]).ok().and_then(|place| probes.get_mut(place)) {
            let point = Point::deserialize(own).ok().zip(data["offsetS"].as_f64());
            add_point(&mut probe.points, point.map(|(point, offset_s)| Point { offset_s, ..point }), most);
            probe.is_charted = true;
        }
    }
}
