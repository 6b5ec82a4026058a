//! How one scenario has fared, run by run.

use std::collections::HashMap;
use std::sync::Mutex;

use askama::Template;
use jiff::Timestamp;
use squall_core::condition::Metric;
use squall_core::outline::Phase;

use super::watch::result_of;
use crate::runs::{Status, Summary};
use crate::server::problem::Problem;
use crate::server::{Shared, Site};

const MOST_RUNS: usize = 30;
const MOST_KEPT: usize = 2_000;
const METRICS: [Metric; 3] = [Metric::P95, Metric::ErrorRate, Metric::Recovery];
/// In a metric's unit. Without it, noise between tiny values would fill a bar.
const SMALLEST_SCALE: f64 = 1.0;

/// A value for each of `METRICS`, in its unit.
type Figures = [Option<f64>; 3];

/// The figures of runs that have ended, so that each is read once.
#[derive(Default)]
pub(in crate::server) struct Trends(Mutex<HashMap<(String, Timestamp), Figures>>);

#[derive(Template)]
#[template(path = "trend.html")]
struct Trend<'a> {
    name: &'a str,
    rows: Vec<(Summary, Figures)>,
}

/// It blocks.
pub(super) fn draw(shared: &Shared, name: &str) -> Result<String, Problem> {
    let runs = shared.site.runs()?.into_iter().filter(|run| run.name == name).take(MOST_RUNS);
    let mut kept = crate::lock(&shared.trends.0);
    if kept.len() > MOST_KEPT {
        kept.clear();
    }
    let rows = runs.map(|run| {
        if !matches!(run.status, Status::Passed | Status::Failed) {
            return (run, Figures::default());
        }
        let known = kept.entry((run.run_id.clone(), run.started_at));
        let figures = *known.or_insert_with(|| figures(&shared.site, &run.run_id).unwrap_or_default());
        (run, figures)
    });
    Ok(Trend { name, rows: rows.collect() }.to_string())
}

fn figures(site: &Site, id: &str) -> Option<Figures> {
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
    fn cells(&self, figures: &Figures) -> Vec<(String, f64)> {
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
