//! The page of one scenario: how it has fared run by run, and how its breaking points have moved.

use askama::Template;
use axum::http::StatusCode;
use squall_core::condition::Metric;
use squall_core::words::quote;

use super::MAX_CACHED;
use super::breaking_point::BreakingPoint;
use super::figures::{self, Figure, USUAL};
use super::history::{Entries, Entry, time};
use super::run::result_of;
use crate::error::ApiError;
use crate::site::Site;
use crate::state::AppState;
use crate::store::{RunSummary, StreamStatus};

const MAX_RUNS: usize = 30;
const MAX_SEARCHES: usize = 20;
/// The least value that fills a bar, in the metric's unit. Without it, noise between tiny values would look large.
const SMALLEST_SCALE: f64 = 1.0;

#[derive(Template)]
#[template(path = "trend.html")]
struct Trend<'a> {
    name: &'a str,
    columns: Vec<Metric>,
    rows: Vec<(&'a RunSummary, Vec<Figure>)>,
    breaking_points: Vec<BreakingPoint<'a>>,
    searches: Entries<'a>,
}

/// Renders the page of the scenario with this name. It blocks while it reads the sources.
pub(super) fn draw(state: &AppState, name: &str) -> Result<String, ApiError> {
    let history = state.history.get(&state.site)?;
    let runs = history.runs.iter().filter(|run| run.name == name).take(MAX_RUNS);
    let rows: Vec<_> = runs.map(|run| (run, cached_figures(state, run))).collect();
    let searches: Vec<_> = history.searches.iter().filter(|search| search.name == name).collect();
    if rows.is_empty() && searches.is_empty() {
        let message = format!("no run of a scenario named {} is on record", quote(name));
        return Err(ApiError::new(StatusCode::NOT_FOUND, message));
    }
    let mut columns = USUAL.to_vec();
    for figure in rows.iter().flat_map(|(_, figures)| figures) {
        if !columns.contains(&figure.metric) {
            columns.push(figure.metric);
        }
    }
    let breaking_points = BreakingPoint::all(state, &searches);
    let listed =
        searches.iter().take(MAX_SEARCHES).map(|search| Entry::Search(search, history.trials_of(search)));
    Ok(Trend { name, columns, rows, breaking_points, searches: Entries(listed.collect()) }.to_string())
}

/// The figures of a run that came to its end. Those of any other would not compare with them.
fn cached_figures(state: &AppState, run: &RunSummary) -> Vec<Figure> {
    if !matches!(run.status, StreamStatus::Passed | StreamStatus::Failed) {
        return Vec::new();
    }
    let mut cache = squall_stream::lock(&state.trend_cache);
    if cache.len() > MAX_CACHED {
        cache.clear();
    }
    let known = cache.entry((run.run_id.clone(), run.started_at));
    known.or_insert_with(|| read_figures(&state.site, run).unwrap_or_default()).clone()
}

fn read_figures(site: &Site, run: &RunSummary) -> Option<Vec<Figure>> {
    let (mut result, _) = result_of(&site.last_event(&run.run_id).ok()??)?;
    // A recording from an earlier Squall lacks this figure, but the journal's samples give it.
    if result.worst_recovery.is_none()
        && let Some(id) = &run.journal_id
    {
        result.worst_recovery = site.sources.iter().find_map(|source| source.full_result(id)?.worst_recovery);
    }
    Some(figures::of(&result))
}

impl Trend<'_> {
    /// The figure for each column, with its size as a percentage of the largest there.
    fn cells<'a>(&self, figures: &'a [Figure]) -> Vec<Option<(&'a Figure, f64)>> {
        let cell = |metric: &Metric| {
            let figure = figures.iter().find(|figure| figure.metric == *metric)?;
            let column = self.rows.iter().flat_map(|(_, all)| all).filter(|other| other.metric == *metric);
            let largest = column.filter_map(|other| other.value).fold(SMALLEST_SCALE, f64::max);
            Some((figure, figure.value.map_or(0.0, |value| (value / largest * 100.0).round().max(0.0))))
        };
        self.columns.iter().map(cell).collect()
    }

    fn heading(&self, metric: &Metric) -> &'static str {
        match metric {
            Metric::ErrorRate => "Errors",
            Metric::Recovery => "Recovery",
            other => other.name(),
        }
    }
}
