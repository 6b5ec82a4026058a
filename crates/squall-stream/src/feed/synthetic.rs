//! Makes a stream after the fact, from a report.

use std::time::Duration;

use serde_json::{Value, json};
use squall_core::result::RunResult;
use squall_report::Recorded;

use super::data::{self, without_nulls};
use super::translator::Sealer;
use super::{Options, ending};
use crate::envelope::{Envelope, POINT, SAMPLE, STARTED, check_run_id};

/// Its events are marked `synthetic`. A report does not hold its scenario, so that option is not used.
pub fn from_report(report: Recorded, options: Options) -> Vec<Envelope> {
    let result = &report.result;
    let mut sealer = Sealer {
        run_id: options.run_id.unwrap_or_else(|| default_id(result)),
        labels: options.labels,
        started_at: result.started_at,
        synthetic: true,
        seq: 0,
    };
    let mut told = timeline(result, options.samples);
    let end = result.elapsed;
    // Stable, so a phase stays ahead of the faults that begin with it.
    told.sort_by(|one, other| one.0.total_cmp(&other.0));
    let mut envelopes = vec![sealer.seal(Duration::ZERO, STARTED, started(result))];
    for (at, kind, data) in told {
        envelopes.push(sealer.seal(Duration::try_from_secs_f64(at).unwrap_or_default().min(end), kind, data));
    }
    let (kind, data) = ending::last_event(report, options.samples, None);
    envelopes.push(sealer.seal(end, kind, data));
    envelopes
}

/// The run's own, or else one from its name and start.
fn default_id(result: &RunResult) -> String {
    if check_run_id(&result.run_id).is_ok() {
        return result.run_id.clone();
    }
    let name = result.name.chars().take(40).map(|c| if c.is_ascii_alphanumeric() { c } else { '-' });
    format!("{}-{}", name.collect::<String>(), result.started_at.as_millisecond())
}

fn started(result: &RunResult) -> Value {
    let faults = (result.fault_log.iter()).map(|fault| {
        without_nulls(json!({ "name": fault.name, "kind": fault.kind, "tunables": fault.tunables }))
    });
    let hypotheses = result.hypotheses.iter().map(|each| {
        json!({ "name": each.name, "metric": each.metric.name(), "operator": each.operator.symbol(), "limit": each.limit })
    });
    json!({
        "name": result.name,
        "faults": faults.collect::<Value>(),
        "hypotheses": hypotheses.collect::<Value>(),
        "probes": result.probe_summary.iter().map(|probe| probe.name.as_str()).collect::<Value>(),
    })
}

/// Each event with the second at which a live stream would have had it.
fn timeline(result: &RunResult, samples: bool) -> Vec<(f64, &'static str, Value)> {
    let phases =
        result.phases.iter().map(|phase| (phase.from_s, data::PHASE_CHANGED, json!({ "phase": phase.name })));
    let mut told: Vec<_> = phases.collect();
    for fault in &result.fault_log {
        let name = &fault.name;
        let kind = &fault.kind;
        let start = json!({
            "name": name, "kind": kind, "intensity": fault.intensity, "tunables": fault.tunables, "targets": fault.targets,
        });
        let end = json!({ "name": name, "kind": kind, "rollback": fault.rollback, "effect": fault.effect });
        told.extend(fault.start_s.map(|at| (at, data::FAULT_STARTED, start)));
        told.extend(fault.end_s.map(|at| (at, data::FAULT_ENDED, end)));
    }
    told.extend(result.timeseries.iter().map(|point| (point.offset_s + 1.0, POINT, data::point(point))));
    told.extend(result.probes.iter().filter(|_| samples).map(|each| {
        let sample = data::sample(&each.name, each.ok, each.latency, each.status, each.error.as_deref());
        (each.offset_s + each.latency.as_secs_f64(), SAMPLE, sample)
    }));
    let end = result.elapsed.as_secs_f64();
    told.extend(result.warnings.iter().map(|warning| (end, data::WARNING, data::warning(warning))));
    told
}
