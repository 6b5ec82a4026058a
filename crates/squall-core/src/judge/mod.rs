//! Turns a run's events into its result. The same events always give the same result.

mod abort;
mod amplification;
mod certain;
mod confidence;
mod hypothesis;
mod interception;
mod ledger;
mod live;
mod load;
mod overlap;
mod passive;
mod population;
mod record;
mod recovery;
mod released;
mod samples;
mod series;
mod services;
mod side_effect;
mod span;
mod stall;
mod story;
mod suspects;
mod unjudged;
mod verdict;
mod window;

use std::time::Duration;

pub use abort::AbortWatch;
pub use certain::EarlyVerdict;
pub use live::LivePoints;
pub(crate) use passive::reads_failures;
pub(crate) use recovery::STREAK;
pub use released::{Answer, Correction, RELEASED, ReleaseWatch};
pub use samples::unhealthy_baseline;
pub(crate) use window::Window;

use self::record::Record;
pub use self::stall::STALL_PRECISION;
use crate::event::{Event, RunEnd, Sample};
use crate::fault::{Effect, Evidence};
use crate::outline::{Mode, Phase, Rules};
use crate::result::{
    Abort, FaultResult, ObservedVsInjected, PhaseResult, ProbeSummary, PrometheusPoint, RunResult,
    SCHEMA_VERSION, SampleResult, Verdict,
};
use crate::words::{count, quote};

/// Judges a run, finished or not. `None` if the log does not begin with `RunStarted`.
pub fn judge(events: &[Event]) -> Option<RunResult> {
    let record = Record::new(events)?;
    let outline = record.outline();
    let recoveries = (0..outline.probes.len()).filter_map(|probe| recovery::of(&record, probe));
    let fault_log = fault_log(&record);
    let load = load::result(&record);
    let mut hypotheses = hypothesis::judge_all(&record);
    let excused_by_stalls = stall::excuse_failures(&record, &mut hypotheses);
    let together = passive::counted_together(outline);
    let mut result = RunResult {
        schema_version: SCHEMA_VERSION,
        name: outline.name.clone(),
        run_id: record.start.run_id.clone(),
        seed: record.start.seed,
        started_at: record.start.started_at,
        elapsed: record.last,
        passed: false,
        verdict: Verdict::Inconclusive,
        reason: String::new(),
        suspects: None,
        outcome: record
            .outcome
            .cloned()
            .unwrap_or(RunEnd::Interrupted { reason: "no end is on record".into() }),
        aborted: record
            .aborted
            .map(|(at, reason)| Abort { reason: reason.to_owned(), offset_s: at.as_secs_f64() }),
        stalled: stall::unwatched_fault(&record)
            .or(excused_by_stalls)
            .or_else(|| stall::beside_failed_command(&record)),
        hindered: record.hindered.map(str::to_owned),
        recovery: recoveries.map(|recovery| recovery.time).max().unwrap_or_default(),
        worst_recovery: recovery::worst(&record),
        phases: Phase::ALL.into_iter().filter_map(|phase| phase_result(&record, phase, &together)).collect(),
        hypotheses,
        command: record.command.cloned(),
        services: services::results(&record),
        output: record.output.iter().copied().cloned().collect(),
        probe_summary: (0..outline.probes.len()).map(|probe| probe_summary(&record, probe)).collect(),
        observed_vs_injected: (outline.faults.iter().zip(&fault_log))
            .map(|(fault, logged)| ObservedVsInjected {
                name: fault.name.clone(),
                injected: fault.summary.clone(),
                observed: logged.effect.detail.clone(),
            })
            .collect(),
        left_behind: record.leftovers.iter().copied().cloned().collect(),
        warnings: (warnings(&record, &fault_log).into_iter())
            .chain(load.iter().flat_map(|load| load::warnings(&record, load)))
            .collect(),
        load,
        ledgers: ledger::results(&record),
        metrics: record.metrics.iter().copied().cloned().collect(),
        prometheus: first_metric(&record),
        fault_log,
        timeseries: series::points(&record),
        probes: record.samples.iter().map(|sample| sample_result(&record, sample)).collect(),
    };
    result.stalled = result.stalled.or_else(|| stall::eased_limit(&record, &result.hypotheses));
    (result.verdict, result.reason, result.suspects) = verdict::decide(&result, &record);
    // A stall of Squall itself may have delayed the very samples that failed.
    if result.verdict != Verdict::Held {
        result.stalled = result.stalled.or_else(|| stall::longest(&record));
    }
    result.warnings.extend(result.stalled.clone().filter(|_| result.verdict == Verdict::Violated));
    result.passed = result.verdict == Verdict::Held;
    Some(result)
}

fn phase_result(record: &Record, phase: Phase, probes: &[usize]) -> Option<PhaseResult> {
    record.phase_result(phase, record.samples_in(phase, probes.iter().copied()).figures())
}

/// The first fetched metric series. It is included only for scenarios in another tool's format, whose report readers
/// expect it.
fn first_metric(record: &Record) -> Vec<PrometheusPoint> {
    let series = record.metrics.first().filter(|_| record.outline().rules != Rules::default());
    let point = |&(offset_s, rps): &(f64, f64)| PrometheusPoint {
        t: record.timestamp(Duration::try_from_secs_f64(offset_s).unwrap_or_default()),
        offset_s,
        rps,
        phase: "prometheus".to_owned(),
    };
    series.iter().flat_map(|series| &series.points).map(point).collect()
}

fn probe_summary(record: &Record, index: usize) -> ProbeSummary {
    let probe = &record.outline().probes[index];
    let taken = record.ticks[index].iter().filter(|tick| !tick.was_skipped);
    let samples: Vec<&Sample> = taken.map(|tick| tick.sample).collect();
    ProbeSummary {
        name: probe.name.clone(),
        mode: probe.mode,
        target: probe.target.clone(),
        interval: probe.interval,
        timeout: probe.timeout,
        samples: samples.len() as u64,
        failed: samples.iter().filter(|sample| !sample.ok()).count() as u64,
        skipped_ticks: record.skipped[index],
        end_error: samples.last().filter(|_| probe.mode == Mode::End).and_then(|sample| sample.error.clone()),
        phases: (Phase::ALL.into_iter())
            .filter(|phase| probe.mode.samples_in(*phase))
            .filter_map(|phase| phase_result(record, phase, &[index]))
            .collect(),
    }
}

fn fault_log(record: &Record) -> Vec<FaultResult> {
    let logged =
        record.outline().faults.iter().zip(&record.faults).enumerate().map(|(index, (fault, seen))| {
            let start = seen.window().map(|window| window.start);
            let end = start.and(seen.ended);
            let failures: Vec<_> =
                seen.leftovers.iter().map(|left| format!("{}: {}", left.change, left.error)).collect();
            FaultResult {
                name: fault.name.clone(),
                kind: fault.kind.clone(),
                impact: fault.impact,
                start: start.map(|at| record.timestamp(at)),
                end: end.map(|at| record.timestamp(at)),
                start_s: start.map(|at| at.as_secs_f64()),
                in_place_s: record.time_under(index).map(|under| under.start.as_secs_f64()),
                end_s: end.map(|at| at.as_secs_f64()),
                tunables: fault.params.clone(),
                targets: seen.targets.to_vec(),
                intensity: fault.intensity,
                ramp: fault.ramp.clone(),
                reversal: fault.reversal,
                rollback: match (seen.acted, seen.ended) {
                    _ if !failures.is_empty() => format!("fail: {}", failures.join("; ")),
                    (Some(_), None) => "unknown".to_owned(),
                    _ => "ok".to_owned(),
                },
                effect: seen
                    .effect
                    .map(|effect| Effect { calls: Vec::new(), ..effect.clone() })
                    .unwrap_or_else(|| {
                        Effect::none(if start.is_some() {
                            "no measurement is on record"
                        } else {
                            "it never started"
                        })
                    }),
                amplification: amplification::of(record, seen),
                retries_per_call: amplification::retries_per_call(record, seen),
                suspected_double_writes: amplification::double_writes(record, seen),
                allow_no_effect: fault.allow_no_effect && !seen.effect.is_some_and(|effect| effect.blocked),
            }
        });
    logged.collect()
}

fn warnings(record: &Record, fault_log: &[FaultResult]) -> Vec<String> {
    let outline = record.outline();
    let mut warnings = outline.warnings.clone();
    warnings.extend(record.warnings.iter().map(|warning| (*warning).to_owned()));
    warnings.extend(unjudged::warnings(record));
    warnings.extend(ledger::warnings(record));
    for (probe, skipped) in outline.probes.iter().zip(&record.skipped).filter(|(_, skipped)| **skipped > 0) {
        warnings.push(format!(
            "probe {} skipped {} because it could not keep up; raise its `interval` or `maxInFlight`",
            quote(&probe.name),
            count(*skipped, "tick")
        ));
    }
    for (fault, seen) in fault_log.iter().zip(&record.faults) {
        let name = quote(&fault.name);
        warnings.extend(seen.lost.map(|reason| format!("fault {name} ended early: {reason}")));
        warnings.extend(
            fault
                .suspected_double_writes
                .iter()
                .map(|write| format!("under fault {name}, {}", write.describe())),
        );
        let lasting = fault.effect.lasting.iter();
        warnings.extend(lasting.map(|what| format!("fault {name} did what cannot be undone: {what}")));
        if fault.effect.evidence == Evidence::Confirmed {
            warnings.push(format!("fault {name} was confirmed by its target or its commands, not measured"));
        }
    }
    warnings
}

fn sample_result(record: &Record, sample: &Sample) -> SampleResult {
    SampleResult {
        at: record.timestamp(sample.started),
        offset_s: sample.started.as_secs_f64(),
        name: record.outline().probes[sample.probe].name.clone(),
        phase: sample.phase,
        ok: sample.ok(),
        latency: sample.latency,
        status: sample.status,
        value: sample.value,
        error: sample.error.clone(),
        timed_out: sample.timed_out,
    }
}
