//! The `data` of the events that a live run and a report both give.

use std::time::Duration;

use serde_json::{Value, json};
use squall_core::result::{Figures, LoadResult, Point};

pub(super) const PHASE_CHANGED: &str = "phase.changed";
pub(super) const FAULT_STARTED: &str = "fault.started";
pub(super) const FAULT_ENDED: &str = "fault.ended";
pub(super) const LOAD_STARTED: &str = "load.started";
pub(super) const LOAD_FINISHED: &str = "load.finished";
pub(super) const WARNING: &str = "warning";

/// An optional field is left out, never `null`.
pub(super) fn without_nulls(mut data: Value) -> Value {
    if let Some(fields) = data.as_object_mut() {
        fields.retain(|_, value| !value.is_null());
    }
    data
}

fn milliseconds(duration: Duration) -> f64 {
    duration.as_nanos() as f64 / 1e6
}

pub(super) fn point(point: &Point) -> Value {
    json!(point)
}

pub(super) fn sample(
    name: &str,
    ok: bool,
    latency: Duration,
    status: Option<u16>,
    error: Option<&str>,
) -> Value {
    json!({ "name": name, "ok": ok, "latencyMs": milliseconds(latency), "status": status, "error": error })
}

pub(super) fn load_point(from: Duration, figures: &Figures) -> Value {
    // Not every tool tells latencies.
    let known = |latency: Duration| (!latency.is_zero()).then(|| milliseconds(latency));
    json!({
        "offsetS": from.as_secs_f64(), "rps": figures.rps, "errorRate": figures.error_rate,
        "p50Ms": known(figures.p50), "p95Ms": known(figures.p95), "p99Ms": known(figures.p99),
        "requests": figures.samples, "failed": figures.failed,
    })
}

pub(super) fn load_finished(load: &LoadResult) -> Value {
    let series = load.series.iter().map(
        |point| json!({ "offsetS": point.offset_s, "rps": point.figures.rps, "errorRate": point.figures.error_rate }),
    );
    json!({ "series": series.collect::<Value>(), "error": load.error })
}

pub(super) fn warning(message: &str) -> Value {
    json!({ "message": message })
}
