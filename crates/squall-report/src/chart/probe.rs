//! One probe's latency and errors over time.

use std::collections::HashMap;

use askama::Template;
use squall_core::result::{ProbeSummary, RunResult, SampleResult};
use squall_core::words::count;

use super::axis::{Span, ValueAxis, XPos, latency_label};
use super::readings::{Columns, Readings};
use super::series::{Detail, PATH_WIDTH, Series, milliseconds};
use super::timeline::{Backdrop, Timeline};
use crate::wording::{seconds, time};

const TIMEOUT_ROW: u32 = 18;
const HEADROOM: u32 = 26;
const LATENCY_HEIGHT: u32 = 140;
const ERRORS_GAP: u32 = 30;
const ERRORS_HEIGHT: u32 = 36;
/// How many times the slowest sample a limit may be and still be drawn. A higher one would flatten the data.
const LIMIT_REACH: f64 = 5.0;
const MAX_LIMITS: usize = 4;

#[derive(Template)]
#[template(path = "chart/probe.html")]
pub(crate) struct ProbeChart {
    description: String,
    backdrop: Backdrop,
    readings: Readings,
    latency_top: u32,
    latency_ticks: Vec<(u32, String)>,
    latency_path: String,
    pub(super) failures: Vec<(XPos, u32)>,
    pub(super) timeouts: Vec<XPos>,
    limits: Vec<LimitLine>,
    errors_top: u32,
    sampled_path: String,
    errors_path: String,
}

struct LimitLine {
    /// The span of the phase in which the limit applies.
    span: Span,
    y: u32,
    label: String,
}

impl ProbeChart {
    /// Each sampling probe with its chart, or with `None` if it has no samples.
    pub(crate) fn all<'a>(
        result: &'a RunResult,
        timeline: &Timeline,
    ) -> Vec<(&'a ProbeSummary, Option<Self>)> {
        let mut by_name = HashMap::<&str, Vec<&SampleResult>>::new();
        for sample in result.probes.iter().filter(|sample| sample.phase.is_some()) {
            by_name.entry(&sample.name).or_default().push(sample);
        }
        let detail = Detail::among(by_name.len());
        let sampling = result.probe_summary.iter().filter(|probe| probe.mode.repeats());
        let charts = sampling.map(|probe| {
            let series = by_name.get(probe.name.as_str()).map(|samples| Series {
                probe,
                samples,
                time: timeline.axis,
                detail,
            });
            (probe, series.map(|series| Self::new(result, timeline, &series)))
        });
        charts.collect()
    }

    fn new(result: &RunResult, timeline: &Timeline, series: &Series) -> Self {
        let timeouts = series.timeouts();
        let top = HEADROOM + if timeouts.is_empty() { 0 } else { TIMEOUT_ROW };
        let backdrop = timeline.behind(top + LATENCY_HEIGHT + ERRORS_GAP + ERRORS_HEIGHT);
        let errors_top = top + LATENCY_HEIGHT + ERRORS_GAP;

        let answered = series.samples.iter().filter(|sample| !sample.timed_out);
        let slowest = answered.max_by_key(|sample| sample.latency);
        let highest = slowest.map_or(0.0, |sample| milliseconds(sample));
        let mut limits = limits_on(result, series);
        limits.retain(|limit| slowest.is_none() || limit.milliseconds <= highest * LIMIT_REACH);
        limits.truncate(MAX_LIMITS);
        let reach = limits.iter().fold(highest, |reach, limit| reach.max(limit.milliseconds));
        let latency = ValueAxis::covering([reach].into_iter(), top, top + LATENCY_HEIGHT);

        let (sampled_path, errors_path) = series.error_paths(errors_top + ERRORS_HEIGHT, ERRORS_HEIGHT);
        let mut columns = Columns::new(timeline, series.detail.readings);
        columns.add_samples("", series.samples, |sample| sample.offset_s, latency);
        let line =
            |Limit { milliseconds, span, label }| LimitLine { span, y: latency.at(milliseconds), label };
        Self {
            description: format!(
                "Latency and errors of {} over time: {}, {} failed{}",
                series.probe.name,
                count(series.samples.len() as u64, "sample"),
                series.samples.iter().filter(|sample| !sample.ok).count(),
                slowest
                    .map(|sample| format!(", slowest answer {}", time(sample.latency)))
                    .unwrap_or_default()
            ),
            readings: columns.finish(),
            latency_top: top,
            latency_ticks: latency.ticks(latency_label),
            latency_path: series.latency_path(latency),
            failures: series.failures(latency),
            limits: limits.into_iter().map(line).collect(),
            timeouts,
            backdrop,
            errors_top,
            sampled_path,
            errors_path,
        }
    }
}

struct Limit {
    milliseconds: f64,
    span: Span,
    label: String,
}

/// The latency limits that this probe was held to, lowest first.
fn limits_on(result: &RunResult, series: &Series) -> Vec<Limit> {
    let on_latency = result.hypotheses.iter().filter(|each| each.metric.is_latency());
    let mut limits: Vec<Limit> = on_latency
        .filter_map(|hypothesis| {
            let mut findings = hypothesis.findings.iter();
            let finding =
                findings.find(|each| each.probe.as_ref().is_none_or(|name| *name == series.probe.name))?;
            let milliseconds = finding.threshold.filter(|threshold| threshold.is_finite())?;
            let phase = series.probe.phases.iter().find(|phase| phase.name == hypothesis.phase)?;
            let metric = hypothesis.metric.name();
            let operator = hypothesis.operator.symbol();
            let label = format!(
                "limit in {}: {metric} {operator} {}",
                phase.name.label(),
                seconds(milliseconds / 1e3)
            );
            Some(Limit { milliseconds, span: series.time.span(phase.from_s, phase.to_s), label })
        })
        .collect();
    limits.sort_by(|one, other| one.milliseconds.total_cmp(&other.milliseconds));
    limits
}
