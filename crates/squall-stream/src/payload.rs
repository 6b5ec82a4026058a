//! The types of event, and the `data` of each. This is a public format.
//!
//! These types are what Squall writes, and `squall stream schema` and `squall stream validate` are derived from them.
//! Other tools write the format too, so a field that Squall always writes may still be optional in the schema.

use std::time::Duration;

use schemars::{JsonSchema, Schema};
use serde::Serialize;
use serde_json::{Map, Value};
use squall_core::fault::Effect;
use squall_core::load::Bucket;
use squall_core::outline::{Mode, Phase};
use squall_core::result::{LoadResult, Point, RunResult};

use crate::translate::SampleGroup;

/// An object whose fields the format leaves open.
type AnyObject = Map<String, Value>;

/// An event's `type` with its `data`. A field that is `None` is left out when the payload is put in its envelope.
#[derive(Serialize, JsonSchema)]
#[serde(tag = "type", content = "data", rename_all_fields = "camelCase")]
pub(crate) enum Payload<'a> {
    #[serde(rename = "run.started")]
    RunStarted(RunStarted<'a>),
    #[serde(rename = "phase.changed")]
    PhaseChanged {
        #[schemars(with = "String")]
        phase: Phase,
    },
    #[serde(rename = "fault.started")]
    FaultStarted {
        name: &'a str,
        kind: &'a str,
        intensity: f64,
        #[schemars(with = "Option<AnyObject>")]
        tunables: &'a Value,
        targets: Option<&'a [String]>,
    },
    #[serde(rename = "fault.ended")]
    FaultEnded {
        name: &'a str,
        kind: &'a str,
        /// `ok`, or `fail: REASON`.
        rollback: String,
        #[schemars(with = "Option<promised::Effect>")]
        effect: Option<&'a Effect>,
    },
    #[serde(rename = "point")]
    Point(#[schemars(with = "promised::Point")] &'a Point),
    #[serde(rename = "probe.sample")]
    Sample { name: &'a str, ok: bool, latency_ms: f64, status: Option<u16>, error: Option<&'a str> },
    #[serde(rename = "load.started")]
    LoadStarted { tool: &'a str, start_offset_s: f64 },
    #[serde(rename = "load.point")]
    LoadPoint {
        offset_s: f64,
        rps: f64,
        error_rate: f64,
        p50_ms: Option<f64>,
        p95_ms: Option<f64>,
        p99_ms: Option<f64>,
        requests: Option<u64>,
        failed: Option<u64>,
        end_s: Option<f64>,
        /// The counts that the figures are made from, as the journal stores them.
        #[schemars(with = "Option<AnyObject>")]
        bucket: Option<&'a Bucket>,
        /// How many buckets the stream has had before this one.
        before: Option<u64>,
    },
    #[serde(rename = "load.finished")]
    LoadFinished { series: Option<Vec<LoadRate>>, error: Option<String> },
    #[serde(rename = "warning")]
    Warning { message: String },
    #[serde(rename = "run.finished")]
    RunFinished(#[schemars(with = "promised::Report")] RunFinished<'a>),
    #[serde(rename = "run.failed")]
    RunFailed {
        reason: &'a str,
        detail: Option<String>,
        #[schemars(with = "Option<AnyObject>")]
        result: Option<&'a RunResult>,
    },
    #[serde(rename = "probe.samples")]
    Samples {
        groups: Vec<SampleGroup>,
        /// How many samples the stream has had before these.
        before: u64,
    },
    #[serde(rename = "requests.waiting")]
    Waiting { backlogs: Vec<Backlog> },
    #[serde(rename = "heartbeat")]
    Heartbeat {},
    #[serde(rename = "phases.ended")]
    PhasesEnded {},
}

/// The requests of one probe, or of the load, that have no answer yet.
#[derive(Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Backlog {
    /// The probe's place in the lists of `run.started`. The load has none.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) probe: Option<usize>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) requests: Option<u64>,
    pub(crate) since_s: f64,
}

/// A run's place among the runs of one command, with the stream ids of its neighbours.
#[derive(Clone, Debug, Serialize, JsonSchema)]
pub struct Series {
    /// It counts from 1.
    pub(crate) number: usize,
    pub(crate) count: usize,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) previous: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) next: Option<String>,
}

/// What a run is going to do. Durations are texts such as `30s`.
#[derive(Default, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[schemars(transform = in_published_order)]
pub(crate) struct RunStarted<'a> {
    pub(crate) name: &'a str,
    /// The run's id in the journal, which differs from the envelope's under `--run-id`.
    pub(crate) run_id: Option<&'a str>,
    pub(crate) faults: Vec<PlannedFault<'a>>,
    pub(crate) hypotheses: Vec<PlannedHypothesis<'a>>,
    pub(crate) baseline: Option<String>,
    pub(crate) recover: Option<String>,
    pub(crate) planned_s: Option<f64>,
    pub(crate) probes: Option<Vec<&'a str>>,
    pub(crate) load: Option<PlannedLoad<'a>>,
    pub(crate) version: Option<&'a str>,
    /// The scenario's YAML, with its secrets masked.
    pub(crate) scenario: Option<String>,
    pub(crate) probe_details: Option<Vec<PlannedProbe<'a>>>,
    /// The longest that the stream is silent while its run lives.
    pub(crate) heartbeat_s: Option<f64>,
    /// Whether the stream carries `probe.samples` and the load's buckets.
    pub(crate) detailed: Option<bool>,
    pub(crate) host: Option<&'a str>,
    pub(crate) series: Option<&'a Series>,
}

#[derive(Serialize, JsonSchema)]
pub(crate) struct PlannedProbe<'a> {
    pub(crate) name: &'a str,
    #[schemars(with = "String")]
    pub(crate) mode: Mode,
    pub(crate) target: &'a str,
    pub(crate) interval: String,
    pub(crate) timeout: String,
    pub(crate) passive: bool,
}

/// The published schema lists the fields of `run.started` in another order than events have them.
fn in_published_order(schema: &mut Schema) {
    let Some(Value::Object(fields)) = schema.get_mut("properties") else { return };
    let first = ["probes", "baseline", "recover", "plannedS", "version", "scenario", "load", "runId"];
    for name in first.into_iter().chain(["probeDetails", "heartbeatS", "detailed", "host", "series"]) {
        let last = fields.shift_remove_entry(name);
        fields.extend(last);
    }
}

#[derive(Serialize, JsonSchema)]
pub(crate) struct PlannedFault<'a> {
    pub(crate) name: &'a str,
    pub(crate) kind: &'a str,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) duration: Option<String>,
    #[serde(skip_serializing_if = "Value::is_null")]
    #[schemars(with = "Option<AnyObject>")]
    pub(crate) tunables: &'a Value,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) summary: Option<&'a str>,
}

#[derive(Serialize, JsonSchema)]
pub(crate) struct PlannedHypothesis<'a> {
    #[schemars(with = "Option<String>")]
    pub(crate) name: &'a str,
    pub(crate) metric: &'a str,
    pub(crate) operator: &'a str,
    pub(crate) limit: &'a str,
}

#[derive(Serialize, JsonSchema)]
pub(crate) struct PlannedLoad<'a> {
    #[schemars(with = "Option<String>")]
    pub(crate) tool: &'a str,
    #[schemars(with = "Option<String>")]
    pub(crate) start: &'a str,
    #[schemars(with = "Option<String>")]
    pub(crate) summary: &'a str,
}

#[derive(Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub(crate) struct LoadRate {
    offset_s: f64,
    rps: f64,
    error_rate: f64,
}

/// The JSON report of a completed run, with its diagnosis.
#[derive(Serialize)]
pub(crate) struct RunFinished<'a> {
    #[serde(flatten)]
    pub(crate) result: &'a RunResult,
    pub(crate) diagnosis: String,
}

/// Some events carry a type of the JSON report as it is. These are the fields of it that the stream promises.
#[expect(dead_code, reason = "only the schemas of these types are used")]
mod promised {
    use super::{AnyObject, JsonSchema};

    #[derive(JsonSchema)]
    pub(super) struct Effect {
        landed: bool,
        detail: String,
    }

    #[derive(JsonSchema)]
    #[schemars(rename_all = "camelCase")]
    pub(super) struct Point {
        offset_s: f64,
        phase: String,
        p95_ms: f64,
        error_rate: f64,
        availability: f64,
        rps: f64,
        intensity: f64,
        t: Option<String>,
        probes: Option<Vec<ProbePoint>>,
    }

    #[derive(JsonSchema)]
    #[schemars(rename_all = "camelCase")]
    pub(super) struct ProbePoint {
        probe: usize,
        p95_ms: f64,
        p99_ms: f64,
        error_rate: f64,
        rps: f64,
    }

    #[derive(JsonSchema)]
    #[schemars(rename_all = "camelCase")]
    pub(super) struct Report {
        name: String,
        passed: bool,
        verdict: Option<String>,
        diagnosis: Option<String>,
        phases: Option<Vec<AnyObject>>,
        hypotheses: Option<Vec<AnyObject>>,
        fault_log: Option<Vec<AnyObject>>,
        timeseries: Option<Vec<AnyObject>>,
        probes: Option<Vec<AnyObject>>,
        warnings: Option<Vec<String>>,
    }
}

fn milliseconds(duration: Duration) -> f64 {
    duration.as_nanos() as f64 / 1e6
}

impl<'a> Payload<'a> {
    pub(crate) fn sample(
        name: &'a str,
        ok: bool,
        latency: Duration,
        status: Option<u16>,
        error: Option<&'a str>,
    ) -> Self {
        Self::Sample { name, ok, latency_ms: milliseconds(latency), status, error }
    }

    /// The bucket itself is sent only if `before` is given.
    pub(crate) fn load_point(bucket: &'a Bucket, before: Option<u64>) -> Self {
        let figures = bucket.demand.figures(bucket.to.saturating_sub(bucket.from));
        // A load tool that reports no latencies leaves them at zero.
        let known = |latency: Duration| (!latency.is_zero()).then(|| milliseconds(latency));
        Self::LoadPoint {
            offset_s: bucket.from.as_secs_f64(),
            rps: figures.rps,
            error_rate: figures.error_rate,
            p50_ms: known(figures.p50),
            p95_ms: known(figures.p95),
            p99_ms: known(figures.p99),
            requests: Some(figures.samples),
            failed: Some(figures.failed),
            end_s: Some(bucket.to.as_secs_f64()),
            bucket: before.and(Some(bucket)),
            before,
        }
    }

    pub(crate) fn load_finished(load: &LoadResult) -> Self {
        let series = load.series.iter().map(|point| LoadRate {
            offset_s: point.offset_s,
            rps: point.figures.rps,
            error_rate: point.figures.error_rate,
        });
        Self::LoadFinished {
            series: Some(series.collect()),
            error: load.error.as_ref().map(ToString::to_string),
        }
    }

    pub(crate) fn warning(message: impl ToString) -> Self {
        Self::Warning { message: message.to_string() }
    }
}
