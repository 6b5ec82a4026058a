//! Makes a stream after the fact, from a report.

use std::time::Duration;

use serde::Deserialize;
use squall_core::result::{FaultResult, Point, RunResult};
use squall_report::Recorded;

use super::sequencer::{Sequencer, StreamOptions};
use crate::envelope::{Envelope, check_run_id};
use crate::payload::{Payload, PlannedFault, PlannedHypothesis, RunStarted};

/// Makes the events of a report, marked `synthetic`. A report does not hold its scenario, so that option is not used.
pub fn from_report(report: Recorded, options: &StreamOptions) -> Vec<Envelope> {
    let result = &report.result;
    let mut sequencer = Sequencer::new(options, &default_id(result), result.started_at);
    sequencer.synthetic = true;
    let mut timeline = timeline(result, options.samples);
    // The sort is stable, so a phase stays ahead of the faults that begin with it.
    timeline.sort_by(|one, other| one.0.total_cmp(&other.0));
    let end = result.elapsed;
    let mut envelopes = vec![sequencer.wrap(Duration::ZERO, &Payload::RunStarted(started(result)))];
    for (at, payload) in timeline {
        envelopes
            .push(sequencer.wrap(Duration::try_from_secs_f64(at).unwrap_or_default().min(end), &payload));
    }
    envelopes.push(sequencer.wrap_report(end, report, None));
    envelopes
}

/// Reads the points of another tool's report. They are skipped when the report is read, since only a stream needs them.
pub fn foreign_points(report_json: &str) -> Option<Vec<Point>> {
    #[derive(Deserialize)]
    struct Report {
        timeseries: Vec<Point>,
    }
    serde_json::from_str::<Report>(report_json).ok().map(|report| report.timeseries)
}

/// The run's own id if it is valid, or else one made from the run's name and start time.
fn default_id(result: &RunResult) -> String {
    if check_run_id(&result.run_id).is_ok() {
        return result.run_id.clone();
    }
    let name = result.name.chars().take(40).map(|c| if c.is_ascii_alphanumeric() { c } else { '-' });
    format!("{}-{}", name.collect::<String>(), result.started_at.as_millisecond())
}

fn started(result: &RunResult) -> RunStarted<'_> {
    let faults = result.fault_log.iter().map(|fault| PlannedFault {
        name: &fault.name,
        kind: &fault.kind,
        duration: None,
        tunables: &fault.tunables,
        summary: None,
    });
    let hypotheses = result.hypotheses.iter().map(|each| PlannedHypothesis {
        name: &each.name,
        metric: each.metric.name(),
        operator: each.operator.symbol(),
        limit: &each.limit,
    });
    RunStarted {
        name: &result.name,
        faults: faults.collect(),
        hypotheses: hypotheses.collect(),
        probes: Some(result.probe_summary.iter().map(|probe| probe.name.as_str()).collect()),
        ..RunStarted::default()
    }
}

/// The events between the first and the last, each with the second at which a live stream would have had it.
fn timeline(result: &RunResult, samples: bool) -> Vec<(f64, Payload<'_>)> {
    let phases =
        result.phases.iter().map(|phase| (phase.from_s, Payload::PhaseChanged { phase: phase.name }));
    let mut events: Vec<_> = phases.collect();
    for fault in &result.fault_log {
        let FaultResult { name, kind, tunables, .. } = fault;
        let targets = Some(fault.targets.as_slice());
        let start = Payload::FaultStarted { name, kind, intensity: fault.intensity, tunables, targets };
        let end =
            Payload::FaultEnded { name, kind, rollback: fault.rollback.clone(), effect: Some(&fault.effect) };
        events.extend(fault.start_s.map(|at| (at, start)));
        events.extend(fault.end_s.map(|at| (at, end)));
    }
    events.extend(result.timeseries.iter().map(|point| (point.offset_s + 1.0, Payload::Point(point))));
    events.extend(result.probes.iter().filter(|_| samples).map(|each| {
        let sample = Payload::sample(&each.name, each.ok, each.latency, each.status, each.error.as_deref());
        (each.offset_s + each.latency.as_secs_f64(), sample)
    }));
    let end = result.elapsed.as_secs_f64();
    events.extend(result.warnings.iter().map(|warning| (end, Payload::warning(warning))));
    events
}
