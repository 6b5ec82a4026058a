//! Fetches the series of `observability`, to be drawn beside the probes'.

use std::time::Duration;

use futures_util::future::join_all;
use squall_core::event::{Event, EventKind};
use squall_core::result::MetricSeries;
use squall_core::scenario::Experiment;
use squall_core::secrets::Text;
use squall_core::units::format_duration;
use squall_core::words::quote;
use squall_core::{Error, failed};
use tokio::time::timeout;

use crate::context::RunContext;
use crate::log::Log;
use crate::probe::prometheus::{Api, Data};

/// The time limit of each query. They run concurrently, so it also limits the whole fetch.
const TIME_LIMIT: Duration = Duration::from_secs(10);
const MOST_SERIES: usize = 8;
const MOST_POINTS: usize = 300;

/// The period of the run, in the wall-clock time that Prometheus uses.
#[derive(Clone, Copy)]
struct Span {
    /// The start of the run, as Unix time in seconds.
    start: f64,
    seconds: f64,
}

/// Fetches the series and logs them. A failure is only a warning, and never changes the verdict.
pub(crate) async fn fetch(experiment: &Experiment, context: &RunContext, log: &mut Log<'_>) {
    let Some(wanted) = &experiment.observability else { return };
    let Some(Event { kind: EventKind::RunStarted(run), .. }) = log.events().first() else { return };
    let span = Span { start: run.started_at.as_millisecond() as f64 / 1e3, seconds: log.now().as_secs_f64() };
    let api = match Api::new(&wanted.server, &context.in_folder(&wanted.folder)) {
        Ok(api) => api,
        Err(why) => {
            return log
                .emit(EventKind::Warning { message: format!("`observability` fetched nothing: {why}") });
        }
    };
    let fetches = wanted.queries.iter().map(|query| timeout(TIME_LIMIT, series_of(&api, query, span)));
    for (query, fetched) in wanted.queries.iter().zip(join_all(fetches).await) {
        let warning = |trouble: String| EventKind::Warning {
            message: format!("the query {} at {} {trouble}", quote(query.written()), wanted.server),
        };
        match fetched.unwrap_or_else(|_| Err(failed!("no answer within {}", format_duration(TIME_LIMIT)))) {
            Err(why) => log.emit(warning(format!("is not drawn: {why}"))),
            Ok(all) => {
                if all.len() > MOST_SERIES {
                    log.emit(warning(format!(
                        "gave {} series; only the first {MOST_SERIES} are drawn",
                        all.len()
                    )));
                }
                all.into_iter()
                    .take(MOST_SERIES)
                    .for_each(|series| log.emit(EventKind::MetricFetched(series)));
            }
        }
    }
}

async fn series_of(api: &Api, query: &Text, span: Span) -> Result<Vec<MetricSeries>, Error> {
    let step = (span.seconds / (MOST_POINTS - 1) as f64).ceil().max(1.0);
    let [start, end] = [span.start, span.start + span.seconds].map(|time| format!("{time:.3}"));
    let parameters =
        [("query", query.expose()), ("start", &start), ("end", &end), ("step", &step.to_string())];
    let data = api.ask("query_range", &parameters, &mut None).await;
    let Data::Matrix(all) = data.map_err(Error::failed)? else {
        return Err(Error::failed("the answer is not a range"));
    };
    let point = |(time, value): &(f64, String)| {
        let offset = ((time - span.start) * 1e3).round() / 1e3;
        // A query frontend may move the points onto whole steps, and so to before the start.
        let is_in_run = (-step..=span.seconds + step).contains(&offset);
        let value = value.parse().ok().filter(|value: &f64| is_in_run && value.is_finite())?;
        Some((offset.clamp(0.0, span.seconds), value))
    };
    let series = all.iter().map(|series| MetricSeries {
        query: query.written().to_owned(),
        labels: api.labels(series),
        points: series.values.iter().filter_map(point).take(MOST_POINTS).collect(),
    });
    let series: Vec<_> = series.filter(|series| !series.points.is_empty()).collect();
    if series.is_empty() {
        Err(Error::failed("it has no values for the time of the run"))
    } else {
        Ok(series)
    }
}
