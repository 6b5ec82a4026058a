//! How the service answered as one parameter grew, with the boundary between holding and breaking.

use askama::Template;
use squall_core::result::Verdict;
use squall_core::search::{Search, Trial};

use super::axis::{Span, ValueAxis, XPos, latency_label, share_label};
use super::readings::{Figure, Reading, Readings};
use super::series::PATH_WIDTH;
use super::ticks::Ticks;
use crate::wording::{self, Tone};

const HEIGHT: u32 = 286;
/// The height of the horizontal axis.
const BOTTOM: u32 = HEIGHT - 24;
/// The height of the row above the latencies in which timeouts are drawn.
const TIMEOUTS: u32 = 10;
/// The CSS class of a dot whose value both held and broke.
const MIXED: &str = "mixed";
/// The share of the width that keeps the outermost dots and labels off the edges.
const MARGIN: f64 = 0.04;

#[derive(Template)]
#[template(path = "chart/curve.html")]
pub(crate) struct Curve<'a> {
    search: &'a Search,
    panels: [Panel; 2],
    ticks: Ticks,
    readings: Readings,
    boundary: Option<Span>,
    has_timeouts: bool,
}

struct Panel {
    name: &'static str,
    top: u32,
    axis: ValueAxis,
    label: fn(f64) -> String,
    figure: fn(&Trial) -> Option<f64>,
    ticks: Vec<(u32, String)>,
    path: String,
    /// The position and the CSS class of each dot.
    dots: Vec<(XPos, u32, &'static str)>,
}

impl<'a> Curve<'a> {
    /// Draws a search, or returns `None` before two values have been tried.
    /// The gentlest value is on the left, and equal ratios between values are equally wide.
    pub(crate) fn of(search: &'a Search) -> Option<Self> {
        let gentle = search.trials.first()?.amount;
        let mut trials = search.trials.iter().collect::<Vec<_>>();
        trials.sort_by(|one, other| (one.amount - gentle).abs().total_cmp(&(other.amount - gentle).abs()));
        let harsh = trials.last().map(|trial| trial.amount).filter(|harsh| *harsh != gentle)?;
        let least =
            trials.iter().map(|trial| trial.amount).filter(|amount| *amount > 0.0).fold(f64::MAX, f64::min);
        let size = |amount: f64| if amount > 0.0 { amount.ln() } else { (least / 2.0).ln() };
        let at = |trial: &Trial| {
            XPos::new(
                MARGIN
                    + (1.0 - 2.0 * MARGIN) * (size(trial.amount) - size(gentle))
                        / (size(harsh) - size(gentle)),
            )
        };
        let class = |trial: &Trial| {
            let had =
                |verdict| trials.iter().any(|each| each.amount == trial.amount && each.verdict == verdict);
            if had(Verdict::Held) && had(Verdict::Violated) {
                MIXED
            } else {
                Tone::of_verdict(trial.verdict).css_class()
            }
        };
        let panel = |name, top, bottom, label: fn(f64) -> String, figure: fn(&Trial) -> Option<f64>| {
            let points = || trials.iter().filter_map(|trial| Some((*trial, figure(trial)?)));
            let measured = || points().filter(|(_, value)| value.is_finite());
            let axis = ValueAxis::covering(measured().map(|(_, value)| value), top, bottom);
            let corners = measured().map(|(trial, value)| {
                format!("{} {}", (at(trial).share() * PATH_WIDTH).round(), axis.at(value))
            });
            let dots = points().map(|(trial, value)| (at(trial), height(axis, value), class(trial)));
            Panel {
                name,
                top,
                axis,
                label,
                figure,
                ticks: axis.ticks(label),
                path: corners.collect::<Vec<_>>().join("L"),
                dots: dots.collect(),
            }
        };
        let has_timeouts = trials.iter().any(|trial| p95(trial) == Some(f64::INFINITY));
        let panels = [
            panel("p95", if has_timeouts { 44 } else { 26 }, 156, latency_label, p95),
            panel("errors", 190, BOTTOM, share_label, |trial| Some(trial.error_rate? * 100.0)),
        ];
        let values = || trials.chunk_by(|one, next| one.amount == next.amount);
        let labels = values().filter_map(|same| Some((at(same[0]), same[0].value.clone()?)));
        let readings = Readings {
            names: ["verdict", panels[0].name, panels[1].name].map(str::to_owned).into(),
            rows: values().map(|same| reading(search, at(same[0]), same, &panels)).collect(),
        };
        let side = |value: &Option<String>, verdict| {
            trials
                .iter()
                .find(|trial| trial.value == *value && trial.verdict == verdict)
                .map(|trial| at(trial))
        };
        let boundary = side(&search.holds_at, Verdict::Held).zip(side(&search.breaks_at, Verdict::Violated));
        let boundary = boundary.map(|(from, to)| Span { from, to });
        Some(Self {
            search,
            panels,
            ticks: Ticks::new(labels.collect(), BOTTOM),
            readings,
            boundary,
            has_timeouts,
        })
    }

    fn has_mixed(&self) -> bool {
        self.panels.iter().flat_map(|panel| &panel.dots).any(|(_, _, class)| *class == MIXED)
    }
}

/// A trial's p95, which is infinite if it timed out. Such a trial has an error rate and no latency.
fn p95(trial: &Trial) -> Option<f64> {
    trial.p95_ms.or(trial.error_rate.map(|_| f64::INFINITY))
}

fn height(axis: ValueAxis, value: f64) -> u32 {
    if value.is_finite() { axis.at(value) } else { TIMEOUTS }
}

/// The reading of all the trials of one value.
fn reading(search: &Search, x: XPos, trials: &[&Trial], panels: &[Panel; 2]) -> Reading {
    let verdicts: Vec<&str> = trials.iter().map(|trial| trial.verdict.name()).collect();
    let is_bad = trials.iter().any(|trial| trial.verdict == Verdict::Violated);
    let figures = panels.iter().map(|panel| {
        let values: Vec<f64> = trials.iter().filter_map(|trial| (panel.figure)(trial)).collect();
        let highest = values.iter().copied().reduce(f64::max)?;
        let label =
            |value: f64| if value.is_finite() { (panel.label)(value) } else { "timed out".to_owned() };
        let text = values.into_iter().map(label).collect::<Vec<_>>().join(", then ");
        Some(Figure { y: Some(height(panel.axis, highest)), text, is_bad: highest.is_infinite() })
    });
    let verdicts = Figure { y: None, text: verdicts.join(", then "), is_bad };
    let when = format!("{} = {}", search.parameter, trials[0].value.as_deref().unwrap_or_default());
    Reading { x, when, figures: [Some(verdicts)].into_iter().chain(figures).collect() }
}
