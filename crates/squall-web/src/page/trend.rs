//! How one scenario has fared, run by run.

use askama::Template;
use squall_core::condition::Metric;
use squall_core::outline::Phase;

use super::run::result_of;
use crate::error::ApiError;
use crate::site::Site;
use crate::state::{AppState, TrendFigures};
use crate::store::{RunSummary, StreamStatus};

const MAX_RUNS: usize = 30;
const MAX_CACHED: usize = 2_000;
const METRICS: [Metric; 3] = [Metric::P95, Metric::ErrorRate, Metric::Recovery];
/// The least value that fills a bar, in the metric's unit. Without it, noise between tiny values would look large.
const SMALLEST_SCALE: f64 = 1.0;

#[derive(Template)]
#[template(path = "trend.html")]
struct Trend<'a> {
    name: &'a str,
    rows: Vec<(RunSummary, TrendFigures)>,
}

/// Renders the trend of the scenario with this name. It blocks while it reads the sources.
pub(super) fn draw(state: &AppState, name: &str) -> Result<String, ApiError> {
    let runs = state.site.runs()?.into_iter().filter(|run| run.name == name).take(MAX_RUNS);
    let mut cache = squall_stream::lock(&state.trend_cache);
    if cache.len() > MAX_CACHED {
        cache.clear();
    }
    let rows = runs.map(|run| {
        if !matches!(run.status, StreamStatus::Passed | StreamStatus::Failed) {
            return (run, TrendFigures::default());
        }
        let known = cache.entry((run.run_id.clone(), run.started_at));
        let figures = *known.or_insert_with(|| figures(&state.site, &run.run_id).unwrap_or_default());
        (run, figures)
    });
    Ok(Trend { name, rows: rows.collect() }.to_string())
}

fn figures(site: &Site, id: &str) -> Option<TrendFigures> {
    let (result, _) = result_of(&site.last_event(id).ok()??)?;
    let phases = result.load.iter().filter(|load| load.has_latencies).flat_map(|load| &load.phases);
    let mut phases = result.phases.iter().chain(phases);
    let inject = &phases.find(|phase| phase.name == Phase::Inject && phase.figures.samples > 0)?.figures;
    let p95 = inject.p95.as_secs_f64() * 1e3;
    let errors = inject.error_rate * 100.0;
    Some([Some(p95), Some(errors), Some(result.recovery.as_secs_f64())])
}

impl Trend<'_> {
    /// Each figure as text, and as a percentage of the largest in its column.
    fn cells(&self, figures: &TrendFigures) -> Vec<(String, f64)> {
        let cell = |(column, metric): (usize, Metric)| {
            let largest =
                self.rows.iter().filter_map(|(_, figures)| figures[column]).fold(SMALLEST_SCALE, f64::max);
            figures[column]
                .map(|value| (metric.format(value), (value / largest * 100.0).round()))
                .unwrap_or_default()
        };
        METRICS.into_iter().enumerate().map(cell).collect()
    }
}
