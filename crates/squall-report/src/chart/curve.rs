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
        let panel = |name, top, bottom, label: fn(f64) -> String, figure: fn(&Trial) -> Option<f64>| {
            let points = || trials.iter().filter_map(|trial| Some((*trial, figure(trial)?)));
            let axis = ValueAxis::covering(points().map(|(_, value)| value), top, bottom);
            let corners = points().map(|(trial, value)| {
                format!("{} {}", (at(trial).share() * PATH_WIDTH).round(), axis.at(value))
            });
            let dots = points().map(|(trial, value)| {
                (at(trial), axis.at(value), Tone::of_verdict(trial.verdict).css_class())
            });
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
        let panels = [
            panel("p95", 26, 156, latency_label, |trial| trial.p95_ms),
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
        Some(Self { search, panels, ticks: Ticks::new(labels.collect(), BOTTOM), readings, boundary })
    }
}

/// The reading of all the trials of one value.
fn reading(search: &Search, x: XPos, trials: &[&Trial], panels: &[Panel; 2]) -> Reading {
    let verdicts: Vec<&str> = trials.iter().map(|trial| trial.verdict.name()).collect();
    let is_bad = trials.iter().any(|trial| trial.verdict == Verdict::Violated);
    let figures = panels.iter().map(|panel| {
        let values: Vec<f64> = trials.iter().filter_map(|trial| (panel.figure)(trial)).collect();
        let highest = values.iter().copied().reduce(f64::max)?;
        let text = values.into_iter().map(panel.label).collect::<Vec<_>>().join(", then ");
        Some(Figure { y: Some(panel.axis.at(highest)), text, is_bad: false })
    });
    let verdicts = Figure { y: None, text: verdicts.join(", then "), is_bad };
    let when = format!("{} = {}", search.parameter, trials[0].value.as_deref().unwrap_or_default());
    Reading { x, when, figures: [Some(verdicts)].into_iter().chain(figures).collect() }
}
