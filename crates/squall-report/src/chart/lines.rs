//! Figures over time as lines, in panels that share the run's time axis: the load, probes' numbers and the team's own metrics.

use std::fmt::Write;

use askama::Template;
use squall_core::condition::Metric;
use squall_core::result::{LoadPoint, LoadResult, MetricSeries, RunResult, SampleResult};

use super::axis::{TimeAxis, ValueAxis, compact, latency_label, share_label};
use super::readings::{Columns, Figure, Readings};
use super::series::PATH_WIDTH;
use super::timeline::{Backdrop, Timeline};
use crate::live::Point;
use crate::wording::{condition, shorten};

const PANEL_GAP: u32 = 34;
pub(super) const TALL: u32 = 130;
pub(super) const SHORT: u32 = 48;
/// The most lines in one panel, which is as many as the stylesheet has colours.
const MAX_LINES: usize = 6;
const COLUMNS: f64 = 500.0;
const READINGS: f64 = 200.0;
/// The CSS class of a line that is a limit, and so has no readings.
const LIMIT: &str = "limit";
/// How many times the usual time between two points counts as missing data.
const GAP: f64 = 2.5;
const LABEL_WIDTH: usize = 80;

#[derive(Template)]
#[template(path = "chart/lines.html")]
pub(crate) struct LineChart {
    description: String,
    pub(super) backdrop: Backdrop,
    pub(super) readings: Readings,
    panels: Vec<Panel>,
    /// How many series were left out.
    hidden: usize,
}

struct Panel {
    name: &'static str,
    top: u32,
    axis: ValueAxis,
    ticks: Vec<(u32, String)>,
    lines: Vec<Drawn>,
}

struct Drawn {
    class: String,
    label: String,
    path: String,
}

pub(super) struct Line {
    pub(super) class: String,
    /// The line's name in the legend. An empty name is not listed.
    pub(super) label: String,
    /// Pairs of seconds since the start of the run and a value, in order of time.
    pub(super) points: Vec<(f64, f64)>,
}

pub(super) struct PanelPlan {
    /// What the panel measures. It is empty for the user's own numbers, whose unit is unknown.
    pub(super) name: &'static str,
    pub(super) height: u32,
    pub(super) label: fn(f64) -> String,
    pub(super) lines: Vec<Line>,
}

impl PanelPlan {
    fn of_traffic(latency: Vec<Line>, answered: Vec<Line>, errors: Vec<Line>) -> [Self; 3] {
        [
            Self { name: "latency", height: TALL, label: latency_label, lines: latency },
            Self { name: "rps", height: SHORT, label: compact, lines: answered },
            Self { name: "errors", height: SHORT, label: share_label, lines: errors },
        ]
    }
}

impl LineChart {
    /// The chart of the probes' points in a stream, or `None` if there are none.
    ///
    /// It has no rate: a probe's is only its interval, and would spike in the partial second at the end of a run.
    pub(crate) fn of_points(points: &[Point], timeline: &Timeline) -> Option<Self> {
        Self::of_stream(points, false, timeline)
    }

    /// The chart of the load's points in a stream, or `None` if there are none.
    pub(crate) fn of_load_points(points: &[Point], timeline: &Timeline) -> Option<Self> {
        Self::of_stream(points, true, timeline)
    }

    fn of_stream(points: &[Point], has_rate: bool, timeline: &Timeline) -> Option<Self> {
        points.first()?;
        let line = |class: &str, label: &str, value: fn(&Point) -> Option<f64>| {
            // A point stands for the second that follows its offset.
            let points = points.iter().filter_map(|point| Some((point.offset_s + 0.5, value(point)?)));
            vec![Line { class: class.to_owned(), label: label.to_owned(), points: points.collect() }]
        };
        let mut latency = line("line-1", "p99", |point| point.p99_ms);
        latency.retain(|line| !line.points.is_empty());
        latency.extend(line("line-0", "p95", |point| point.p95_ms));
        let [latency, rate, errors] = PanelPlan::of_traffic(
            latency,
            line("line-2", "rate a second", |point| Some(point.rps)),
            line("line-bad", "errors", |point| Some(point.error_rate * 100.0)),
        );
        let panels = if has_rate { vec![latency, rate, errors] } else { vec![latency, errors] };
        Some(Self::new(format!("{} points over time", points.len()), panels, timeline))
    }

    /// The chart of the load, or `None` if the load reported no request.
    pub(crate) fn of_load(load: &LoadResult, timeline: &Timeline) -> Option<Self> {
        // The slivers at the ends of a phase hold too few requests for a rate.
        let widest = load.series.iter().map(|point| point.end_s - point.offset_s).reduce(f64::max)?;
        let line = |class: &str, label: &str, least_width: f64, value: fn(&LoadPoint) -> f64| {
            let shown = load.series.iter().filter(|point| point.end_s - point.offset_s >= least_width);
            let points = shown.map(|point| (point.offset_s.midpoint(point.end_s), value(point)));
            Line { class: class.to_owned(), label: label.to_owned(), points: points.collect() }
        };
        let latency = vec![
            line("line-1", "p99", 0.0, |point| point.figures.p99.as_secs_f64() * 1e3),
            line("line-0", "p50", 0.0, |point| point.figures.p50.as_secs_f64() * 1e3),
        ];
        let answered = vec![line("line-2", "successes a second", widest / 2.0, |point| point.figures.rps)];
        let errors = vec![line("line-bad", "errors", 0.0, |point| point.figures.error_rate * 100.0)];
        let panels = PanelPlan::of_traffic(latency, answered, errors);
        let description = format!("The load over time: {} requests, {} failed", load.requests, load.failed);
        let panels = panels.into_iter().skip(usize::from(!load.has_latencies)).collect();
        Some(Self::with_more_readings(description, panels, timeline, |columns| {
            let period = |point: &LoadPoint| (point.offset_s, point.end_s);
            columns.cover(load.series.iter().map(period));
            columns.add("failed", &load.series, period, Figure::of_failed_requests);
        }))
    }

    /// A chart for each probe that yielded numbers, with the limits that hypotheses set on them.
    pub(crate) fn of_values<'a>(result: &'a RunResult, timeline: &Timeline) -> Vec<(&'a str, Self)> {
        let charts = result.probe_summary.iter().filter(|probe| probe.mode.repeats()).filter_map(|probe| {
            let own =
                result.probes.iter().filter(|sample| sample.phase.is_some() && sample.name == probe.name);
            let own: Vec<&SampleResult> = own.collect();
            let points: Vec<_> =
                own.iter().filter_map(|sample| Some((sample.offset_s, sample.value?))).collect();
            let highest = points.iter().map(|(_, value)| *value).reduce(f64::max)?;
            let on_value = result.hypotheses.iter().filter(|each| each.metric == Metric::Value);
            let limits =
                on_value.filter(|each| each.worst.probe.as_ref() == Some(&probe.name)).filter_map(|each| {
                    let limit = each.worst.threshold?;
                    let phase = probe.phases.iter().find(|phase| phase.name == each.phase)?;
                    let points = vec![(phase.from_s, limit), (phase.to_s, limit)];
                    Some((condition(each), points))
                });
            let limits = limits.enumerate().map(|(place, (label, points))| Line {
                class: format!("{LIMIT} limit-{place}"),
                label,
                points,
            });
            let values = Line { class: "line-0".to_owned(), label: "value".to_owned(), points };
            let lines = [values].into_iter().chain(limits).take(MAX_LINES).collect();
            let panel = PanelPlan { name: "", height: TALL, label: compact, lines };
            let description = format!("The value of {} over time: at most {highest}", probe.name);
            let chart = Self::with_more_readings(description, vec![panel], timeline, |columns| {
                columns.add("probe", &own, |sample| (sample.offset_s, sample.offset_s), Figure::of_failures);
            });
            Some((probe.name.as_str(), chart))
        });
        charts.collect()
    }

    /// A chart for each Prometheus query that gave a series.
    pub(crate) fn of_metrics<'a>(result: &'a RunResult, timeline: &Timeline) -> Vec<(&'a str, Self)> {
        let chart = |all: &'a [MetricSeries]| {
            let lines = all.iter().take(MAX_LINES).enumerate().map(|(place, series)| Line {
                class: format!("line-{place}"),
                label: shorten(&series.labels, LABEL_WIDTH),
                points: series
                    .points
                    .iter()
                    .copied()
                    .filter(|(moment, _)| timeline.axis.holds(*moment))
                    .collect(),
            });
            let panel = PanelPlan { name: "", height: TALL, label: compact, lines: lines.collect() };
            let chart = Self::new(format!("{} over time", all[0].query), vec![panel], timeline);
            (all[0].query.as_str(), Self { hidden: all.len().saturating_sub(MAX_LINES), ..chart })
        };
        result.metrics.chunk_by(|one, next| one.query == next.query).map(chart).collect()
    }

    /// Draws the panels. Each line gives its values to the chart's readings.
    pub(super) fn new(description: String, plans: Vec<PanelPlan>, timeline: &Timeline) -> Self {
        Self::with_more_readings(description, plans, timeline, |_| {})
    }

    fn with_more_readings(
        description: String,
        plans: Vec<PanelPlan>,
        timeline: &Timeline,
        add_readings: impl FnOnce(&mut Columns),
    ) -> Self {
        let backdrop =
            timeline.behind(plans.iter().map(|plan| PANEL_GAP + plan.height).sum::<u32>() - PANEL_GAP / 4);
        let mut columns = Columns::new(timeline, READINGS);
        let mut top = PANEL_GAP - PANEL_GAP / 4;
        let mut panels = Vec::new();
        for PanelPlan { name, height, label, lines } in plans {
            let values = lines.iter().flat_map(|line| &line.points).map(|(_, value)| *value);
            let axis = ValueAxis::covering(values, top, top + height);
            // The user's own numbers are not rounded, since nothing says which of their digits matter.
            let in_words = if name.is_empty() { in_full } else { label };
            for line in lines.iter().filter(|line| !line.class.starts_with(LIMIT)) {
                columns.add(
                    &line.label,
                    &line.points,
                    |point| (point.0, point.0),
                    |column| Figure::of_values(column.iter().map(|point| point.1), axis, in_words),
                );
            }
            let drawn = |Line { class, label, points }| Drawn {
                class,
                label,
                path: path(&points, timeline.axis, axis),
            };
            panels.push(Panel {
                name,
                top,
                axis,
                ticks: axis.ticks(label),
                lines: lines.into_iter().map(drawn).collect(),
            });
            top += height + PANEL_GAP;
        }
        add_readings(&mut columns);
        Self { description, backdrop, readings: columns.finish(), panels, hidden: 0 }
    }

    pub(super) fn axis(&self, panel: usize) -> ValueAxis {
        self.panels[panel].axis
    }

    fn lines(&self) -> impl Iterator<Item = &Drawn> {
        self.panels.iter().flat_map(|panel| &panel.lines)
    }
}

/// A number with all the digits that arithmetic has not blurred.
fn in_full(value: f64) -> String {
    match value.abs() {
        1e-6..1e15 => format!("{value:.14e}").parse().unwrap_or(value).to_string(),
        _ => compact(value),
    }
}

/// Path data through the lowest and highest value of each column.
fn path(points: &[(f64, f64)], time: TimeAxis, values: ValueAxis) -> String {
    let mut silences: Vec<f64> = points.windows(2).map(|pair| pair[1].0 - pair[0].0).collect();
    silences.sort_by(f64::total_cmp);
    let gap = silences.get(silences.len() / 2).map_or(0.0, |usual| usual * GAP);
    let column = |(moment, _): &(f64, f64)| (time.at(*moment).share() * COLUMNS) as u32;
    let mut path = String::new();
    for stretch in points.chunk_by(|one, next| next.0 - one.0 <= gap) {
        let columns = stretch.chunk_by(|one, next| column(one) == column(next));
        for (place, (moment, value)) in
            columns.flat_map(|column| extremes(column, |point| point.1)).enumerate()
        {
            let x = (time.at(moment).share() * PATH_WIDTH).round();
            let y = values.at(value);
            // The empty stroke leaves a dot where a point stands alone.
            let _ = if place == 0 { write!(path, "M{x} {y}h0") } else { write!(path, "L{x} {y}") };
        }
    }
    path
}

/// The lowest and the highest item of a column, in the order in which they occur.
pub(super) fn extremes<T: Copy>(column: &[T], value: fn(T) -> f64) -> impl Iterator<Item = T> {
    let order = |one: &usize, other: &usize| value(column[*one]).total_cmp(&value(column[*other]));
    let places = || 0..column.len();
    let lowest = places().min_by(order).unwrap_or(0);
    let highest = places().max_by(order).unwrap_or(0);
    let in_order = [lowest.min(highest), lowest.max(highest)];
    in_order.into_iter().take(if lowest == highest { 1 } else { 2 }).map(|place| column[place])
}
