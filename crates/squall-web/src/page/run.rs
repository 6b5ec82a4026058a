//! The page of one run, built up from its events.
//!
//! Ingest accepts any data from any tool, so fields are read one by one, and one that is missing or wrong is blank.

use std::sync::Arc;

use serde::Deserialize;
use serde_json::Value;
use squall_core::outline::Phase;
use squall_core::result::RunResult;
use squall_core::units::Dur;
use squall_report::live::{Fault, Live, LiveVerdict, Point};

use super::Frame;
use crate::error::ApiError;
use crate::follower::{Follower, Step};
use crate::state::{AppState, blocking};
use squall_stream::envelope::{
    Envelope, FAILED, FAULT_ENDED, FAULT_STARTED, FINISHED, LOAD_POINT, PHASE_CHANGED, POINT, STARTED,
    WARNING,
};

/// The most points that a chart keeps, which is six hours of them. Past that, the oldest are dropped.
const MAX_POINTS: usize = 21_600;
/// The most phases, faults, hypotheses or warnings that a page lists.
const MAX_ITEMS: usize = 200;

pub(super) struct RunView {
    follower: Follower,
    live: Live,
}

impl RunView {
    pub(super) async fn open(state: &Arc<AppState>, id: String) -> Result<Box<Self>, ApiError> {
        let live = Live { run_id: id.clone(), ..Live::default() };
        Ok(Box::new(Self { follower: Follower::open(state, id).await?, live }))
    }

    /// Catches up with the run, and draws it.
    pub(super) async fn draw(&mut self) -> Result<Frame, ApiError> {
        let last = loop {
            match self.follower.step().await {
                Step::Event(event) if event.is_last() => break Some(*event),
                Step::Event(event) => apply(&mut self.live, &event),
                Step::Waiting => {
                    return Ok(Frame { html: squall_report::live_html(&self.live), is_final: false });
                }
                Step::End => break None,
            }
        };
        let mut live = std::mem::take(&mut self.live);
        let source = self.follower.source.clone();
        let html = blocking(move || {
            let streamed = || {
                last.as_ref().and_then(result_of).filter(|(_, tool)| tool.is_none()).map(|(result, _)| result)
            };
            if let Some(result) = source.full_result(&live.run_id).or_else(streamed) {
                return squall_report::report_html(&result, &live);
            }
            live.verdict = Some(verdict_of(last.as_ref()));
            squall_report::live_html(&live)
        });
        Ok(Frame { html: html.await?, is_final: true })
    }
}

/// The report in a run's last event and, if another tool wrote it, that tool's name.
pub(super) fn result_of(last: &Envelope) -> Option<(RunResult, Option<&'static str>)> {
    let mut report = if last.kind == FAILED { &last.data["result"] } else { &last.data }.as_object()?.clone();
    report.entry("probes").or_insert(Value::Array(Vec::new()));
    squall_compat::read_report(&Value::Object(report).to_string()).ok()
}

fn verdict_of(last: Option<&Envelope>) -> LiveVerdict {
    match last {
        Some(last) if last.kind == FINISHED => {
            LiveVerdict { passed: last.data["passed"].as_bool(), reason: text(&last.data["diagnosis"]) }
        }
        Some(last) => LiveVerdict { passed: None, reason: text(&last.data["reason"]) },
        None => LiveVerdict { passed: None, reason: "Its events broke off before the run ended.".to_owned() },
    }
}

fn text(value: &Value) -> String {
    value.as_str().unwrap_or_default().to_owned()
}

fn seconds(value: &Value) -> f64 {
    value.as_str().and_then(|text| text.parse::<Dur>().ok()).map_or(0.0, |time| time.0.as_secs_f64())
}

fn apply(live: &mut Live, event: &Envelope) {
    let data = &event.data;
    let at = event.offset_s;
    live.now_s = live.now_s.max(at);
    // Names need not be unique.
    let name = text(&data["name"]);
    let mut named = live.faults.iter_mut().filter(|fault| fault.name == name);
    match event.kind.as_str() {
        STARTED => apply_start(live, data),
        PHASE_CHANGED if live.phases.len() < MAX_ITEMS => {
            live.phases.extend(Phase::deserialize(&data["phase"]).map(|phase| (phase, at)));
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
        POINT => add_point(&mut live.points, data),
        LOAD_POINT => add_point(&mut live.load, data),
        WARNING if live.warnings.len() < MAX_ITEMS => live.warnings.push(text(&data["message"])),
        _ => {}
    }
}

fn apply_start(live: &mut Live, data: &Value) {
    let items = |key: &str| data[key].as_array().into_iter().flatten().take(MAX_ITEMS);
    let inject = items("faults").map(|fault| seconds(&fault["duration"]));
    live.name = text(&data["name"]);
    let phases = seconds(&data["baseline"]) + inject.fold(0.0, f64::max) + seconds(&data["recover"]);
    live.planned_s = data["plannedS"].as_f64().unwrap_or(phases);
    let fault =
        |fault: &Value| Fault { name: text(&fault["name"]), kind: text(&fault["kind"]), ..Fault::default() };
    live.faults = items("faults").map(fault).collect();
    let hypothesis = |each: &Value| {
        let name = text(&each["name"]);
        let rule = ["metric", "operator", "limit"].map(|key| text(&each[key])).join(" ");
        match name.as_str() {
            "" => rule,
            _ if name.ends_with(&rule) => name,
            _ => format!("{name}: {rule}"),
        }
    };
    live.hypotheses = items("hypotheses").map(hypothesis).collect();
}

fn add_point(points: &mut Vec<Point>, data: &Value) {
    if points.len() >= MAX_POINTS {
        points.drain(..MAX_POINTS / 10);
    }
    points.extend(Point::deserialize(data));
}
