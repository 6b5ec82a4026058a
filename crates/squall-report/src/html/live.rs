//! Shows a run that is under way, in the same layout as the report that will follow.

use askama::Template;

use super::escape_controls;
use super::prose::Prose;
use crate::chart::{LineChart, Timeline};
use crate::live::{Fault, Live, LiveVerdict};
use crate::wording::{self, Tone};

/// Renders the run as the content of a page's `main` element.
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
    /// The CSS class, the symbol and the word that show how the run stands.
    fn badge(&self) -> (&'static str, &'static str, &'static str) {
        let (tone, word) = match self.live.verdict {
            None => return ("running", "●", "Running"),
            Some(LiveVerdict { passed: Some(true), .. }) => (Tone::Good, "Passed"),
            Some(LiveVerdict { passed: Some(false), .. }) => (Tone::Bad, "Failed"),
            Some(LiveVerdict { passed: None, .. }) => (Tone::Doubtful, "No verdict"),
        };
        (tone.css_class(), tone.mark(), word)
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

    /// The CSS class and the words that show how a fault stands.
    fn fault_state(&self, fault: &Fault) -> (&'static str, &'static str) {
        match (fault.start_s, fault.end_s) {
            (_, Some(_)) if fault.rollback == "ok" => (Tone::Excused.css_class(), "ended"),
            (_, Some(_)) => (Tone::Bad.css_class(), "not undone"),
            (None, None) => (Tone::Excused.css_class(), "not started"),
            (Some(_), None) if self.live.verdict.is_some() => (Tone::Doubtful.css_class(), "not seen to end"),
            (Some(_), None) => ("injected", "in place"),
        }
    }
}
