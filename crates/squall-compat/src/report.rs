//! Reads a JSON report, Squall's own or litmus-lite's, as a `RunResult`.

use std::collections::BTreeMap;
use std::time::Duration;

use jiff::Timestamp;
use serde::Deserialize;
use serde::de::{DeserializeOwned, IgnoredAny};
use squall_core::condition::{Metric, Operator};
use squall_core::diagnostic::Invalid;
use squall_core::event::RunEnd;
use squall_core::fault::{Effect, Impact, Leftover, Reversal};
use squall_core::outline::{Mode, Phase};
use squall_core::result::{
    FaultResult, Figures, Finding, HypothesisResult, PhaseResult, ProbeSummary, RunResult, SCHEMA_VERSION,
    SampleResult, Verdict,
};
use squall_core::words::quote;

use crate::impact::with_impacts;

const TOOL: &str = "litmus-lite";
const GIVE_A_REPORT: &str = "give the JSON file that `squall run` writes, such as report.json";

/// The result and, if another tool wrote it, that tool's name. Such a report measures no fault's effect.
pub fn read_report(text: &str) -> Result<(RunResult, Option<&'static str>), Invalid> {
    let not_a_report = |why: &str| Invalid::new(format!("is not a report: {why}"), GIVE_A_REPORT);
    serde_json::from_str::<IgnoredAny>(text)
        .map_err(|error| Invalid::new(format!("is not JSON: {error}"), GIVE_A_REPORT))?;
    if !text.trim_start().starts_with('{') {
        return Err(not_a_report("it is not one JSON object"));
    }
    let head: Head = parse(text)?;
    if let Some(version) = head.schema_version.filter(|version| *version > SCHEMA_VERSION.into()) {
        let message = format!("has schema {version}, and this Squall reads up to {SCHEMA_VERSION}");
        return Err(Invalid::new(message, "use a newer Squall"));
    }
    match head {
        Head { verdict: Some(_), .. } | Head { probe_summary: Some(_), .. } => {
            Ok((with_impacts(parse(text)?), None))
        }
        Head { name: Some(_), passed: Some(_), .. } => {
            Ok((with_impacts(parse::<Foreign>(text)?.translate()), Some(TOOL)))
        }
        _ => Err(not_a_report("it lacks `name` or `passed`")),
    }
}

fn parse<T: DeserializeOwned>(text: &str) -> Result<T, Invalid> {
    serde_json::from_str(text).map_err(|error| {
        // The message can quote a value of any length.
        let why: String = error.to_string().chars().take(300).collect();
        Invalid::new(format!("is not a whole report: {why}"), GIVE_A_REPORT)
    })
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Head {
    schema_version: Option<u64>,
    name: Option<IgnoredAny>,
    passed: Option<IgnoredAny>,
    verdict: Option<IgnoredAny>,
    probe_summary: Option<IgnoredAny>,
}

/// Another tool's report. Any array can be `null`. `load` is a load tool's raw output, and is not read.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Foreign {
    name: String,
    started_at: Timestamp,
    #[serde(default, rename = "elapsed_ns")]
    elapsed: u64,
    passed: bool,
    #[serde(default, rename = "recovery_ns")]
    recovery: u64,
    phases: Option<Vec<ForeignPhase>>,
    hypotheses: Option<Vec<ForeignHypothesis>>,
    fault_log: Option<Vec<ForeignFault>>,
    probes: Option<Vec<ForeignSample>>,
    warnings: Option<Vec<String>>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct ForeignPhase {
    name: Phase,
    from: Timestamp,
    to: Timestamp,
    error_rate: f64,
    #[serde(default, rename = "p50_ns")]
    p50: u64,
    #[serde(rename = "p95_ns")]
    p95: u64,
    #[serde(default, rename = "p99_ns")]
    p99: u64,
    #[serde(default)]
    rps: f64,
    samples: u64,
    failed: u64,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct ForeignHypothesis {
    #[serde(default)]
    name: String,
    metric: Metric,
    operator: Operator,
    limit: String,
    observed: String,
    passed: bool,
    #[serde(default)]
    no_data: bool,
    #[serde(default)]
    allow_no_data: bool,
}

/// A fault in another tool's report. Its `tunables` are not read, because they hold tokens unmasked.
#[derive(Deserialize)]
struct ForeignFault {
    name: String,
    kind: String,
    start: Option<Timestamp>,
    end: Option<Timestamp>,
    #[serde(default)]
    intensity: f64,
    #[serde(default)]
    rollback: String,
}

#[derive(Deserialize)]
struct ForeignSample {
    at: Timestamp,
    #[serde(default)]
    name: String,
    ok: bool,
    #[serde(rename = "latency_ns")]
    latency: u64,
    status: Option<u16>,
    error: Option<String>,
}

impl Foreign {
    fn translate(self) -> RunResult {
        let start = self.started_at;
        let phases: Vec<_> = self.phases.into_iter().flatten().map(|each| each.translate(start)).collect();
        let mut probes: Vec<_> =
            self.probes.into_iter().flatten().map(|each| each.translate(start, &phases)).collect();
        probes.sort_by_key(|sample| sample.at);
        let hypotheses: Vec<_> =
            self.hypotheses.into_iter().flatten().map(ForeignHypothesis::translate).collect();
        let fault_log: Vec<_> =
            self.fault_log.into_iter().flatten().map(|each| each.translate(start)).collect();
        let reason = match (self.passed, hypotheses.is_empty()) {
            (true, true) => "There was no hypothesis to fail.",
            (true, false) => "Every hypothesis held.",
            (false, _) => "Not every hypothesis held.",
        };
        RunResult {
            prometheus: Vec::new(),
            schema_version: SCHEMA_VERSION,
            name: self.name,
            run_id: String::new(),
            seed: 0,
            started_at: start,
            elapsed: Duration::from_nanos(self.elapsed),
            passed: self.passed,
            verdict: if self.passed { Verdict::Held } else { Verdict::Violated },
            reason: reason.to_owned(),
            suspects: None,
            outcome: RunEnd::Completed,
            aborted: None,
            stalled: None,
            hindered: None,
            command: None,
            services: Vec::new(),
            output: Vec::new(),
            recovery: Duration::from_nanos(self.recovery),
            worst_recovery: None,
            probe_summary: summarise(&probes, &phases),
            left_behind: fault_log.iter().filter_map(leftover).collect(),
            observed_vs_injected: Vec::new(),
            load: None,
            ledgers: Vec::new(),
            metrics: Vec::new(),
            warnings: self.warnings.unwrap_or_default(),
            timeseries: Vec::new(),
            phases,
            hypotheses,
            fault_log,
            probes,
        }
    }
}

fn offset(start: Timestamp, at: Timestamp) -> f64 {
    at.duration_since(start).as_secs_f64()
}

impl ForeignPhase {
    fn translate(self, start: Timestamp) -> PhaseResult {
        let [p50, p95, p99] = [self.p50, self.p95, self.p99].map(Duration::from_nanos);
        let Self { name, from, to, error_rate, rps, samples, failed, .. } = self;
        let availability = if samples == 0 { 0.0 } else { 1.0 - error_rate };
        let figures =
            Figures { error_rate, availability, p50, p95, p99, rps, samples, failed, ..Figures::default() };
        PhaseResult { name, from, to, from_s: offset(start, from), to_s: offset(start, to), figures }
    }
}

impl ForeignHypothesis {
    fn translate(self) -> HypothesisResult {
        let worst = Finding {
            value: self.observed.trim_end_matches(self.metric.unit()).parse().ok(),
            observed: self.observed,
            passed: self.passed,
            no_data: self.no_data,
            ..Finding::default()
        };
        let unnamed = || format!("{} {} {}", self.metric.name(), self.operator.symbol(), self.limit);
        HypothesisResult {
            name: if self.name.is_empty() { unnamed() } else { self.name },
            metric: self.metric,
            operator: self.operator,
            limit: self.limit,
            phase: if self.metric == Metric::Recovery { Phase::Recover } else { Phase::Inject },
            findings: vec![worst.clone()],
            worst,
            allow_no_data: self.allow_no_data,
        }
    }
}

impl ForeignFault {
    fn translate(self, run_start: Timestamp) -> FaultResult {
        // Go writes a time that was never set as the year 1.
        let [start, end] = [self.start, self.end].map(|at| at.filter(|at| *at >= run_start));
        FaultResult {
            reversal: if self.kind == "process.kill" { Reversal::Irreversible } else { Reversal::InProcess },
            name: self.name,
            kind: self.kind,
            impact: Impact::Undeclared,
            start,
            end,
            start_s: start.map(|at| offset(run_start, at)),
            in_place_s: None,
            end_s: end.map(|at| offset(run_start, at)),
            tunables: serde_json::Value::Null,
            targets: Vec::new(),
            intensity: self.intensity,
            ramp: None,
            rollback: self.rollback,
            effect: Effect::none(format!("{TOOL} does not measure a fault's effect")),
            amplification: None,
            retries_per_call: None,
            suspected_double_writes: Vec::new(),
            allow_no_effect: false,
        }
    }
}

fn leftover(fault: &FaultResult) -> Option<Leftover> {
    let error = fault.rollback.strip_prefix("fail:")?.trim().to_owned();
    Some(Leftover { change: format!("fault {}", quote(&fault.name)), error, by_hand: String::new() })
}

impl ForeignSample {
    fn translate(self, start: Timestamp, phases: &[PhaseResult]) -> SampleResult {
        let phase = phases.iter().rev().find(|phase| (phase.from..=phase.to).contains(&self.at));
        SampleResult {
            at: self.at,
            offset_s: offset(start, self.at),
            name: self.name,
            phase: phase.map(|phase| phase.name),
            ok: self.ok,
            latency: Duration::from_nanos(self.latency),
            status: self.status,
            value: None,
            // Go's words for a timeout.
            timed_out: self.error.as_ref().is_some_and(|error| error.contains("deadline exceeded")),
            error: self.error,
        }
    }
}

/// Summarises each probe's samples. The result is empty if a probe has no name to tell it from the others.
fn summarise(samples: &[SampleResult], phases: &[PhaseResult]) -> Vec<ProbeSummary> {
    let mut by_name: BTreeMap<&str, Vec<&SampleResult>> = BTreeMap::new();
    for sample in samples.iter().filter(|sample| sample.phase.is_some()) {
        by_name.entry(&sample.name).or_default().push(sample);
    }
    if by_name.contains_key("") {
        return Vec::new();
    }
    let summary = |(name, samples): (&str, Vec<&SampleResult>)| ProbeSummary {
        name: name.to_owned(),
        mode: Mode::Continuous,
        target: String::new(),
        interval: Duration::ZERO,
        timeout: Duration::ZERO,
        samples: samples.len() as u64,
        failed: samples.iter().filter(|sample| !sample.ok).count() as u64,
        skipped_ticks: 0,
        end_error: None,
        phases: phases.iter().filter_map(|phase| within(phase, &samples)).collect(),
    };
    by_name.into_iter().map(summary).collect()
}

/// Percentiles are by nearest rank, as in Squall's own reports.
fn within(phase: &PhaseResult, all: &[&SampleResult]) -> Option<PhaseResult> {
    let mut own: Vec<_> = all.iter().filter(|sample| sample.phase == Some(phase.name)).collect();
    own.first()?;
    own.sort_by_key(|sample| sample.latency);
    let [p50, p95, p99] = [50, 95, 99].map(|percent| own[(own.len() * percent).div_ceil(100) - 1].latency);
    let samples = own.len() as u64;
    let failed = own.iter().filter(|sample| !sample.ok).count() as u64;
    let timed_out = own.iter().filter(|sample| sample.timed_out).count() as u64;
    let error_rate = failed as f64 / samples as f64;
    let span = phase.to_s - phase.from_s;
    let rps = if span > 0.0 { samples as f64 / span } else { 0.0 };
    let figures = Figures {
        error_rate,
        availability: 1.0 - error_rate,
        p50,
        p95,
        p99,
        rps,
        samples,
        failed,
        timed_out,
        skipped: 0,
    };
    Some(PhaseResult { figures, ..phase.clone() })
}
