//! A run that is under way, in the look of its report to come.

use askama::Template;

use super::escape_controls;
use super::prose::Prose;
use crate::chart::{LineChart, Timeline};
use crate::live::{Ending, Fault, Live};
use crate::wording::{self, Standing};

/// What goes inside a page's `main`.
pub fn live_html(live: &Live) -> String {
    let timeline = Timeline::of_live(live);
    let chart = |points| LineChart::of_points(points, timeline.as_ref()?);
    let charts = [("All probes", chart(&live.points)), ("load", chart(&live.load))];
    let charts = charts.into_iter().filter_map(|(title, chart)| Some((title, chart?))).collect();
    escape_controls(&Body { live, charts }.to_string())
}

#[derive(Template)]
#[template(path = "report/live.html")]
struct Body<'a> {
    live: &'a Live,
    charts: Vec<(&'static str, LineChart)>,
}

impl Body<'_> {
    /// Its tone, its mark and its word.
    fn state(&self) -> (&'static str, &'static str, &'static str) {
        let (standing, word) = match self.live.ending {
            None => return ("running", "●", "Running"),
            Some(Ending { passed: Some(true), .. }) => (Standing::Good, "Passed"),
            Some(Ending { passed: Some(false), .. }) => (Standing::Bad, "Failed"),
            Some(Ending { passed: None, .. }) => (Standing::Doubtful, "No verdict"),
        };
        (standing.tone(), standing.mark(), word)
    }

    fn headline(&self) -> [(&'static str, String); 4] {
        let live = self.live;
        let none = || "none yet".to_owned();
        let latest = live.points.last();
        let p95 = latest.and_then(|point| point.p95_ms).map(|p95| format!("{p95:.0}ms"));
        [
            ("Phase", live.phases.last().map_or("starting", |(phase, _)| phase.label()).to_owned()),
            ("Latest p95", p95.unwrap_or_else(none)),
            ("Latest errors", latest.map_or_else(none, |point| wording::share(point.error_rate))),
            ("Elapsed", format!("{:.0}s", live.now_s)),
        ]
    }

    /// A tone and a few words.
    fn standing(&self, fault: &Fault) -> (&'static str, &'static str) {
        match (fault.start_s, fault.end_s) {
            (_, Some(_)) if fault.rollback == "ok" => (Standing::Excused.tone(), "ended"),
            (_, Some(_)) => (Standing::Bad.tone(), "not undone"),
            (None, None) => (Standing::Excused.tone(), "not started"),
            (Some(_), None) if self.live.ending.is_some() => (Standing::Doubtful.tone(), "not seen to end"),
            (Some(_), None) => ("injected", "in place"),
        }
    }
}
