//! The page of `compare`: the regressions, both runs on each chart, and then every check.

use askama::Template;
use squall_core::result::SampleResult;
use squall_core::words::number;

use super::escape_controls;
use super::prose::Prose;
use crate::chart::{LineChart, Overlay};
use crate::compare::{Comparison, Row};
use crate::recorded::{Recorded, Source, Subject};
use crate::wording::{self, Tone};

/// One of the two runs, with the name of the file that it was read from.
#[derive(Clone, Copy)]
pub struct Compared<'a> {
    pub file: &'a str,
    pub run: &'a Recorded,
}

/// Draws the comparison of a baseline run with a candidate as one document.
pub fn comparison_html(comparison: &Comparison, runs: [Compared; 2]) -> String {
    let checks: Vec<Check> = comparison.rows.iter().map(Check::of).collect();
    escape_controls(&Page { comparison, runs, checks, charts: charts(comparison, runs) }.to_string())
}

#[derive(Template)]
#[template(path = "compare/page.html")]
struct Page<'a> {
    comparison: &'a Comparison,
    runs: [Compared<'a>; 2],
    checks: Vec<Check<'a>>,
    charts: Vec<Chart<'a>>,
}

impl Page<'_> {
    fn regressions(&self) -> Vec<&Check<'_>> {
        self.checks.iter().filter(|check| check.row.regressed).collect()
    }
}

struct Chart<'a> {
    title: &'a str,
    has_regressed: bool,
    chart: LineChart,
}

/// A chart for each probe and for the load, those with a regression first.
fn charts<'a>(comparison: &Comparison, runs: [Compared<'a>; 2]) -> Vec<Chart<'a>> {
    let Some(overlay) = Overlay::of(runs.map(|each| each.run)) else { return Vec::new() };
    let per_probe = runs.iter().all(|each| each.run.tells_probes_apart());
    let subjects = runs.map(|each| each.run.subjects(per_probe));
    let mut sources: Vec<Source> = Vec::new();
    for subject in subjects.iter().flatten() {
        if !sources.contains(&subject.source) {
            sources.push(subject.source);
        }
    }
    let charts = sources.into_iter().filter_map(|source| {
        let samples = [samples_of(&subjects[0], source), samples_of(&subjects[1], source)];
        let (title, chart) = match source {
            Source::Probe(name) => (name, overlay.of_samples(name, samples)),
            Source::Pooled => ("All probes", overlay.of_samples("all probes", samples)),
            Source::Load => ("load", overlay.of_loads()),
        };
        let has_regressed = comparison.rows.iter().any(|row| row.regressed && source_of(row) == Some(source));
        Some(Chart { title, has_regressed, chart: chart? })
    });
    let mut charts: Vec<Chart> = charts.collect();
    charts.sort_by_key(|chart| !chart.has_regressed);
    charts
}

fn samples_of<'s, 'a>(subjects: &'s [Subject<'a>], source: Source<'a>) -> &'s [&'a SampleResult] {
    subjects.iter().find(|each| each.source == source).map_or(&[], |subject| &subject.samples)
}

/// What a row is about, or `None` if that is the whole run.
fn source_of(row: &Row) -> Option<Source<'_>> {
    match &row.probe {
        Some(name) => Some(Source::Probe(name)),
        None if row.load => Some(Source::Load),
        None => (row.phase != "run").then_some(Source::Pooled),
    }
}

/// A row in the words and units of a report.
struct Check<'a> {
    row: &'a Row,
    subject: &'a str,
    /// The figure, and the phase that it is from.
    what: String,
    /// The baseline run's figure, the candidate's, and the change. A check of the whole run has only its note.
    figures: Option<[String; 3]>,
}

impl<'a> Check<'a> {
    fn of(row: &'a Row) -> Self {
        let subject = match source_of(row) {
            None => return Self { row, subject: row.metric, what: String::new(), figures: None },
            Some(Source::Probe(name)) => name,
            Some(Source::Load) => "load",
            Some(Source::Pooled) => "all probes",
        };
        let values = [row.baseline, row.candidate];
        let rise = row.candidate - row.baseline;
        let (metric, [before, after], change) = match row.metric.rsplit_once('_') {
            Some((metric, "ms")) => {
                let change = signed((100.0 * rise / row.baseline).round(), "%");
                (metric.to_owned(), values.map(|value| wording::seconds(value / 1e3)), change)
            }
            Some((noun, "rate")) => {
                (format!("{noun}s"), values.map(wording::share), signed(100.0 * rise, " points"))
            }
            _ => (row.metric.to_owned(), values.map(|value| value.to_string()), String::new()),
        };
        let phase = if row.phase == "steady" { "baseline" } else { row.phase };
        Self { row, subject, what: format!("{metric} in {phase}"), figures: Some([before, after, change]) }
    }
}

/// A change with its sign, or nothing if there is none to tell.
fn signed(change: f64, unit: &str) -> String {
    match number(change.abs()) {
        size if size == "0" || !change.is_finite() => String::new(),
        size => format!("{}{size}{unit}", if change > 0.0 { '+' } else { '−' }),
    }
}
