//! The HTML report: one file that needs no network, and reads well without its script.

mod badge;
mod compare;
mod explore;
mod faults;
mod find;
mod fixes;
mod live;
mod map;
mod probes;
mod prose;
pub(crate) mod script;

use std::collections::HashMap;

use askama::Template;
use squall_core::event::RunEnd;
use squall_core::result::{Finding, HypothesisResult, ProbeSummary, RunResult};
use squall_core::words::quote;

pub use self::badge::Badge;
pub use self::compare::{Compared, comparison_html};
pub use self::explore::{exploration_body, exploration_html};
use self::faults::FaultCard;
pub use self::find::{Reproduction, search_body, search_html};
use self::fixes::Fixes;
pub use self::live::live_html;
pub use self::map::map_html;
use self::prose::Prose;
pub use self::script::CHART_SCRIPT;
use crate::chart::{Gauge, Legend, LineChart, ProbeChart, Timeline};
use crate::failures::FailureReasons;
use crate::ledger;
use crate::live::Live;
use crate::wording::{self, Tone};

/// The stylesheet of every page.
pub const STYLE: &str = include_str!("../../templates/style.css");
/// What a page needs besides, to show the dependency map.
pub const MAP_STYLE: &str = concat!(
    include_str!("../../templates/picture/picture.css"),
    include_str!("../../templates/picture/figure.css")
);

/// The whole report as one document.
pub fn html(result: &RunResult) -> String {
    escape_controls(&Page { result, body: body(result, None) }.to_string())
}

/// The report without its document. If it has no samples, the points that were seen are drawn instead.
pub fn report_html(result: &RunResult, seen: &Live) -> String {
    escape_controls(&body(result, Some(seen).filter(|_| result.probes.is_empty())).to_string())
}

fn body<'a>(result: &'a RunResult, in_place_of_samples: Option<&Live>) -> Body<'a> {
    let timeline = Timeline::of(result);
    let points = in_place_of_samples.zip(timeline.as_ref());
    let pooled = points.filter(|(seen, _)| seen.is_pooled());
    let points_chart = pooled.and_then(|(seen, timeline)| LineChart::of_points(&seen.points, timeline));
    let probe_points = points.iter().flat_map(|(seen, timeline)| {
        let probes = result.probe_summary.iter().zip(&seen.probes);
        probes.filter_map(|(probe, seen)| Some((&*probe.name, LineChart::of_points(&seen.points, timeline)?)))
    });
    let probe_points = probe_points.collect();
    let charts = timeline.as_ref().filter(|_| points_chart.is_none());
    let charts = charts.map(|timeline| ProbeChart::all(result, timeline)).unwrap_or_default();
    let load_chart = result
        .load
        .as_ref()
        .zip(timeline.as_ref())
        .and_then(|(load, timeline)| LineChart::of_load(load, timeline));
    let metric_charts =
        timeline.iter().flat_map(|timeline| LineChart::of_metrics(result, timeline)).collect();
    let value_charts = timeline.iter().flat_map(|timeline| LineChart::of_values(result, timeline)).collect();
    Body {
        result,
        points_chart,
        probe_points,
        load_chart,
        metric_charts,
        value_charts,
        timeline,
        charts,
        fixes: Fixes::of(result),
        faults: FaultCard::all(result),
        failures: FailureReasons::of(result),
    }
}

#[derive(Template)]
#[template(path = "report/page.html")]
struct Page<'a> {
    result: &'a RunResult,
    body: Body<'a>,
}

#[derive(Template)]
#[template(path = "report/body.html")]
struct Body<'a> {
    result: &'a RunResult,
    points_chart: Option<LineChart>,
    /// The chart of each probe's points, by its name, for a stream without samples.
    probe_points: HashMap<&'a str, LineChart>,
    timeline: Option<Timeline>,
    charts: Vec<(&'a ProbeSummary, Option<ProbeChart>)>,
    load_chart: Option<LineChart>,
    metric_charts: Vec<(&'a str, LineChart)>,
    value_charts: Vec<(&'a str, LineChart)>,
    fixes: Option<Fixes<'a>>,
    faults: Vec<FaultCard<'a>>,
    failures: FailureReasons<'a>,
}

impl Body<'_> {
    fn tone(&self) -> Tone {
        Tone::of_verdict(self.result.verdict)
    }

    /// The faults that the heading of a violated run names.
    fn suspects(&self) -> Option<String> {
        let names: Vec<String> = self.result.suspects.iter().flatten().map(|name| quote(name)).collect();
        let noun = if names.len() == 1 { "fault" } else { "faults" };
        (!names.is_empty()).then(|| format!("{noun} {}", names.join(", ")))
    }

    /// The labels and figures under the verdict.
    fn headline(&self) -> Vec<(&'static str, String)> {
        let result = self.result;
        let of = |part: u64, all: u64| if all == 0 { "none".to_owned() } else { format!("{part} of {all}") };
        let held = result.hypotheses.iter().filter(|each| Tone::of_finding(&each.worst) == Tone::Good);
        let landed = result.fault_log.iter().filter(|fault| fault.effect.landed);
        let mut figures = vec![
            match result.command.as_ref().filter(|_| result.hypotheses.is_empty()) {
                Some(end) => {
                    ("The command", if end.symptom.is_some() { "failed" } else { "succeeded" }.to_owned())
                }
                None => ("Hypotheses held", of(held.count() as u64, result.hypotheses.len() as u64)),
            },
            ("Faults landed", of(landed.count() as u64, result.fault_log.len() as u64)),
        ];
        figures.extend(failure_counts(result));
        figures.push(("Duration", wording::time(result.elapsed)));
        figures
    }

    /// What follows the first line of why the run stopped, such as a service's last output.
    fn stop_details(&self) -> Option<&str> {
        match &self.result.outcome {
            RunEnd::Completed => None,
            RunEnd::Interrupted { reason } | RunEnd::Refused { reason } | RunEnd::Failed { reason, .. } => {
                reason.trim_end().split_once('\n').map(|(_, rest)| rest)
            }
        }
    }

    fn legend(&self) -> Option<Legend> {
        let charts = self.charts.iter().filter_map(|(_, chart)| chart.as_ref());
        charts.clone().next()?;
        Some(Legend::of(self.timeline.as_ref()?, charts))
    }

    fn points_of(&self, probe: &ProbeSummary) -> Option<&LineChart> {
        self.probe_points.get(probe.name.as_str())
    }

    fn started(&self) -> String {
        self.result.started_at.strftime("%Y-%m-%d %H:%M:%S UTC").to_string()
    }
}

/// How many of the probes' samples and of the load's requests have failed, for the headline of a report or a live page.
fn failure_counts(result: &RunResult) -> Vec<(&'static str, String)> {
    let phases = || result.phases.iter().map(|phase| &phase.figures);
    let samples =
        ("Samples failed", phases().map(|each| each.failed).sum(), phases().map(|each| each.samples).sum());
    let has_probes = result.probe_summary.iter().any(|probe| probe.mode.repeats());
    let load = result.load.iter().map(|load| ("Load requests failed", load.failed, load.requests));
    let counts = (has_probes || result.load.is_none()).then_some(samples).into_iter().chain(load);
    let text = |failed: u64, all: u64| {
        if all == 0 { wording::NO_FIGURE.to_owned() } else { format!("{failed} of {all}") }
    };
    counts.map(|(label, failed, all)| (label, text(failed, all))).collect()
}

/// The findings to list for a hypothesis. One that had no probe to judge still gets a row.
fn findings(hypothesis: &HypothesisResult) -> &[Finding] {
    if hypothesis.findings.is_empty() {
        std::slice::from_ref(&hypothesis.worst)
    } else {
        &hypothesis.findings
    }
}

/// The limit, as a number where it was relative to the baseline.
fn limit(hypothesis: &HypothesisResult, finding: &Finding) -> String {
    let resolved = finding.baseline.and(finding.threshold).map(|limit| hypothesis.metric.format(limit));
    format!("{} {}", hypothesis.operator.symbol(), resolved.as_deref().unwrap_or(&hypothesis.limit))
}

impl Tone {
    /// The stylesheet's class for this tone.
    pub(crate) fn css_class(self) -> &'static str {
        match self {
            Self::Good => "good",
            Self::Bad => "bad",
            Self::Doubtful => "doubtful",
            Self::Excused => "excused",
        }
    }
}

/// Escapes control characters, because HTML cannot hold them and the file may be read in a terminal.
pub(crate) fn escape_controls(page: &str) -> String {
    let mut escaped = String::with_capacity(page.len());
    for c in page.chars() {
        if c.is_control() && !matches!(c, '\n' | '\r' | '\t') {
            escaped.extend(c.escape_default());
        } else {
            escaped.push(c);
        }
    }
    escaped
}
