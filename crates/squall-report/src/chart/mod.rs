//! Charts as inline SVG, styled by `templates/style.css`. They know nothing of the page around them.
//!
//! Horizontal positions are in percent and vertical ones in pixels, so a chart fills any width and its text keeps its size.
//! No label lies among the data: names are above the drawing, scales beside it, and limits in the legend below it.

mod axis;
mod curve;
mod gauge;
mod head;
mod lines;
mod overlay;
mod probe;
mod readings;
mod series;
mod slope;
mod ticks;
mod timeline;

use askama::Template;

pub(crate) use self::curve::Curve;
pub(crate) use self::gauge::Gauge;
pub(crate) use self::lines::LineChart;
pub(crate) use self::overlay::Overlay;
pub(crate) use self::probe::ProbeChart;
pub(crate) use self::timeline::Timeline;

/// What the marks in the charts mean.
#[derive(Template)]
#[template(path = "chart/legend.html")]
pub(crate) struct Legend {
    pub(crate) failures: bool,
    pub(crate) timeouts: bool,
    pub(crate) starts: bool,
    pub(crate) windows: bool,
    pub(crate) ramps: bool,
    pub(crate) acts: bool,
}

impl Legend {
    /// A legend of only those marks that occur in the charts.
    pub(crate) fn of<'a>(timeline: &Timeline, charts: impl Iterator<Item = &'a ProbeChart> + Clone) -> Self {
        Self {
            failures: charts.clone().any(|chart| !chart.failures.is_empty()),
            timeouts: charts.clone().any(|chart| !chart.timeouts.is_empty()),
            starts: timeline.lanes.iter().any(|lane| lane.starting.is_some()),
            windows: timeline.lanes.iter().any(|lane| !lane.acts_once),
            ramps: timeline.lanes.iter().any(|lane| lane.slope.is_some()),
            acts: timeline.lanes.iter().any(|lane| lane.acts_once),
        }
    }
}
