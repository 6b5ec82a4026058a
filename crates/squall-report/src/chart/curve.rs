//! How the service answered as one parameter grew, with the boundary between holding and breaking.

use askama::Template;
use squall_core::result::Verdict;
use squall_core::search::{Search, Trial};

use super::axis::{Span, ValueAxis, XPos, compact, latency_label};
use super::series::PATH_WIDTH;
use crate::wording::Tone;

const HEIGHT: u32 = 300;
/// The share of the width that keeps the outermost dots and labels off the edges.
const MARGIN: f64 = 0.04;
/// The least share of the width between two labels.
const LABEL_ROOM: f64 = 0.14;

#[derive(Template)]
#[template(path = "chart/curve.html")]
pub(crate) struct Curve<'a> {
    search: &'a Search,
    panels: [Panel; 2],
    labels: Vec<(XPos, &'a str)>,
    boundary: Option<Span>,
}

struct Panel {
    name: &'static str,
    top: u32,
    ticks: Vec<(u32, String)>,
    path: String,
    /// The position, the CSS class and the tooltip of each dot.
    dots: Vec<(XPos, u32, &'static str, String)>,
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
                let words = format!(
                    "{}: {}",
                    trial.value.as_deref().unwrap_or_default(),
                    label((value * 10.0).round() / 10.0)
                );
                (at(trial), axis.at(value), Tone::of_verdict(trial.verdict).css_class(), words)
            });
            Panel {
                name,
                top,
                ticks: axis.ticks(label),
                path: corners.collect::<Vec<_>>().join("L"),
                dots: dots.collect(),
            }
        };
        let panels = [
            panel("p95", 40, 170, latency_label, |trial| trial.p95_ms),
            panel(
                "errors",
                204,
                HEIGHT - 24,
                |share| format!("{}%", compact(share)),
                |trial| Some(trial.error_rate? * 100.0),
            ),
        ];
        let mut labels: Vec<_> =
            trials.iter().filter_map(|trial| Some((at(trial), trial.value.as_deref()?))).collect();
        labels.dedup_by(|next, kept| next.0.share() - kept.0.share() < LABEL_ROOM);
        let side = |value: &Option<String>, verdict| {
            trials
                .iter()
                .find(|trial| trial.value == *value && trial.verdict == verdict)
                .map(|trial| at(trial))
        };
        let boundary = side(&search.holds_at, Verdict::Held).zip(side(&search.breaks_at, Verdict::Violated));
        Some(Self { search, panels, labels, boundary: boundary.map(|(from, to)| Span { from, to }) })
    }
}
