//! The last event of a stream, and how an event is made to fit its limit.

use serde_json::{Value, json};
use squall_core::event::RunEnd;
use squall_report::Recorded;

use crate::envelope::{FAILED, FINISHED, MAX_BYTES};

/// The rest is for the envelope, with its labels, and for the notes on what was left out.
const MOST_DATA: usize = MAX_BYTES - (128 << 10);

/// Its type and data. `reason` is for a run that got no end of its own.
pub(super) fn last_event(mut report: Recorded, samples: bool, reason: Option<&str>) -> (&'static str, Value) {
    let diagnosis = squall_report::diagnose(&report, squall_compat::impact_by_name);
    if !samples {
        report.result.probes.clear();
    }
    let mut result = json!(report.result);
    let (reason, detail) = match (reason, &report.result.outcome) {
        (Some(reason), _) => (reason, None),
        (None, RunEnd::Interrupted { reason }) => ("interrupted", Some(reason)),
        (None, RunEnd::Failed { reason } | RunEnd::Refused { reason }) => (reason.as_str(), None),
        (None, RunEnd::Completed) => {
            result["diagnosis"] = diagnosis.into();
            return (FINISHED, result);
        }
    };
    (FAILED, json!({ "reason": reason, "detail": detail, "result": result }))
}

/// Drops a report's samples, then thins its series, then cuts whatever is long. The report's warnings say so.
pub(super) fn fit(data: &mut Value) {
    let fits = |data: &Value| data.to_string().len() <= MOST_DATA;
    if fits(data) {
        return;
    }
    let at = if data.get("result").is_some() { "/result" } else { "" };
    let mut notes = Vec::new();
    let samples = data.pointer_mut(&format!("{at}/probes")).and_then(Value::as_array_mut);
    if let Some(samples) = samples.filter(|samples| samples.first().is_some_and(Value::is_object)) {
        samples.clear();
        notes.push("its samples were left out".to_owned());
    }
    let mut step = 1;
    while !fits(data) && data.pointer_mut(at).is_some_and(thin_series) {
        step *= 2;
    }
    if step > 1 {
        notes.push(format!("its series keep one point in {step}"));
    }
    let mut longest = MOST_DATA;
    while longest > 1 && !fits(data) {
        longest /= 4;
        cut(data, longest);
    }
    if longest < MOST_DATA {
        notes.push("its long texts and lists were cut".to_owned());
    }
    if let Some(report) = data.pointer_mut(at).and_then(Value::as_object_mut)
        && let Some(warnings) = report.entry("warnings").or_insert(json!([])).as_array_mut()
    {
        warnings.push(format!("this event was too large for a stream, so {}", notes.join(", and ")).into());
    }
}

/// Drops every second point. False if there was none to drop.
fn thin_series(report: &mut Value) -> bool {
    let metrics = report["metrics"].as_array().map_or(0, Vec::len);
    let own = ["/timeseries", "/load/series", "/prometheus"].map(str::to_owned);
    let mut has_thinned = false;
    for path in own.into_iter().chain((0..metrics).map(|place| format!("/metrics/{place}/points"))) {
        if let Some(points) = report.pointer_mut(&path).and_then(Value::as_array_mut) {
            has_thinned |= points.len() > 1;
            *points = std::mem::take(points).into_iter().step_by(2).collect();
        }
    }
    has_thinned
}

fn cut(value: &mut Value, longest: usize) {
    match value {
        Value::String(text) => {
            if let Some((end, _)) = text.char_indices().nth(longest.max(64)) {
                text.truncate(end);
            }
        }
        Value::Array(items) => {
            items.truncate(longest);
            items.iter_mut().for_each(|item| cut(item, longest));
        }
        Value::Object(fields) => fields.values_mut().for_each(|field| cut(field, longest)),
        _ => {}
    }
}
