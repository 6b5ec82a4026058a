//! Shrinks an event that is over the size limit, which only the last event of a long run usually is.

use serde_json::Value;

use crate::envelope::MAX_BYTES;

/// The largest size of an event's data. It leaves room for the envelope, and for the warning about what was left out.
const MAX_DATA: usize = MAX_BYTES - (128 << 10);

/// Drops a report's samples, then thins its series, then cuts whatever is long, and adds a warning that says so.
pub(super) fn to_fit(data: &mut Value) {
    let fits = |data: &Value| data.to_string().len() <= MAX_DATA;
    if fits(data) {
        return;
    }
    tracing::debug!("a stream event is over its size limit, so it is being shortened");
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
    let mut longest = MAX_DATA;
    while longest > 1 && !fits(data) {
        longest /= 4;
        cut(data, longest);
    }
    if longest < MAX_DATA {
        notes.push("its long texts and lists were cut".to_owned());
    }
    if let Some(report) = data.pointer_mut(at).and_then(Value::as_object_mut)
        && let Some(warnings) = report.entry("warnings").or_insert(Value::Array(Vec::new())).as_array_mut()
    {
        warnings.push(format!("this event was too large for a stream, so {}", notes.join(", and ")).into());
    }
}

/// Drops every second point of each of the report's series. Returns false if there was none to drop.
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

/// Cuts every list in `value` to `longest` items, and every text to that many characters but no fewer than 64.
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
