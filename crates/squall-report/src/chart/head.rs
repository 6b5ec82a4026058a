//! The names of phases and faults, above a chart's drawing.
//!
//! They are HTML, so the browser finds room for them at any width and in any font. A fault's name starts where the
//! fault does, moves left if it must, and then wraps. A phase that is too short for its name shows it in a row of its own.

use askama::Template;

use super::axis::XPos;
use super::timeline::Timeline;

/// The share of the width from which a phase has room for its name on any screen.
const ALWAYS_FITS: f64 = 0.3;
/// How many rows the stylesheet has for the names that do not fit.
const SPARE_ROWS: usize = 3;

#[derive(Template)]
#[template(path = "chart/head.html")]
pub(super) struct Head<'a> {
    pub(super) timeline: &'a Timeline,
}

struct PhaseCell {
    width: XPos,
    name: &'static str,
    /// The CSS classes that say where the name goes if it does not fit.
    fallback: String,
}

impl Head<'_> {
    /// A cell for each phase, which reaches to the next, after one for the time before them.
    fn cells(&self) -> Vec<PhaseCell> {
        let phases = &self.timeline.phases;
        let starts = || phases.iter().map(|(span, _)| span.from.share());
        let widths: Vec<f64> =
            starts().zip(starts().skip(1).chain([1.0])).map(|(from, to)| to - from).collect();
        let cells = phases.iter().enumerate().map(|(place, (span, name))| {
            let width = widths[place];
            // As a chart narrows, the shortest phase is the first to need a spare row, so it gets the nearest.
            let shorter = (1..widths.len()).filter(|other| (widths[*other], *other) < (width, place)).count();
            let row = (shorter + 1).min(SPARE_ROWS);
            let fallback = match place {
                _ if width >= ALWAYS_FITS => String::new(),
                // The margin that holds the scale has room for the first name.
                0 => " leftwards".to_owned(),
                _ if span.from.share() > 0.5 => format!(" leftwards row-{row}"),
                _ => format!(" row-{row}"),
            };
            PhaseCell { width: XPos::new(width), name, fallback }
        });
        let before =
            PhaseCell { width: XPos::new(starts().next().unwrap_or(1.0)), name: "", fallback: String::new() };
        [before].into_iter().filter(|cell| cell.width.share() > 0.0).chain(cells).collect()
    }
}
