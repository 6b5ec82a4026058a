//! The labels of a horizontal axis, thinned so that none meets another or leaves its card.
//!
//! A chart's width is not known when it is drawn. But labels keep their size while their positions spread with the
//! width, so those that fit the narrowest chart fit every wider one.

use askama::Template;

use super::axis::XPos;

/// The width of a chart on a screen of 320 pixels.
const NARROWEST: f64 = 222.0;
/// The least width of a chart for which the stylesheet shows the minor labels.
const NARROWEST_WITH_MINOR: f64 = 480.0;
/// The width of a character in the widest of the usual fonts.
const CHARACTER: f64 = 7.5;
const SPACE: f64 = 6.0;
/// How far a label may reach beyond the right end of the axis.
const OVERHANG: f64 = 14.0;

#[derive(Template)]
#[template(path = "chart/ticks.svg", escape = "html")]
pub(super) struct Ticks {
    /// The height of the axis.
    y: u32,
    ticks: Vec<Tick>,
}

struct Tick {
    x: XPos,
    label: String,
    /// Whether the label ends at its tick, because the edge is too near for it to be centred.
    ends_here: bool,
    /// Whether a narrow screen leaves the label out.
    is_minor: bool,
}

impl Ticks {
    /// Takes the labels from left to right.
    pub(super) fn new(labels: Vec<(XPos, String)>, y: u32) -> Self {
        // One width for all keeps evenly spaced labels even when they are thinned.
        let width =
            labels.iter().map(|(_, label)| label.chars().count()).max().unwrap_or(0) as f64 * CHARACTER;
        let [mut free, mut free_if_narrow] = [f64::MIN; 2];
        let ticks = labels.into_iter().filter_map(|(x, label)| {
            let ends_here = width / 2.0 > (1.0 - x.share()) * NARROWEST + OVERHANG;
            let claim = |free: &mut f64, chart: f64| {
                let left = x.share() * chart - if ends_here { width } else { width / 2.0 };
                let fits = left >= *free;
                if fits {
                    *free = left + width + SPACE;
                }
                fits
            };
            claim(&mut free, NARROWEST_WITH_MINOR).then(|| Tick {
                x,
                label,
                ends_here,
                is_minor: !claim(&mut free_if_narrow, NARROWEST),
            })
        });
        Self { y, ticks: ticks.collect() }
    }
}
