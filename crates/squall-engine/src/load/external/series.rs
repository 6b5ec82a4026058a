//! Reads the `time_series` that vegaload or a command gives as it ends.

use std::path::Path;
use std::time::Duration;

use serde::Deserialize;
use squall_core::percentile::percentile;
use squall_core::{Error, failed};
use tokio::io::AsyncReadExt;
use tokio::time::Instant;

use crate::load::{Entry, Feed};

pub(super) const LARGEST_RESULT: usize = 16 << 20;
const HIGHEST_RATE: f64 = 1e7;
const LATEST_OFFSET: f64 = 30.0 * 86_400.0;
/// The assumed length in seconds of a point, if the series has only one.
const USUAL_STEP: f64 = 1.0;

#[derive(Deserialize)]
struct Told {
    time_series: Option<Vec<Written>>,
}

#[derive(Deserialize)]
struct Written {
    offset_s: Option<f64>,
    offset_ns: Option<f64>,
    #[serde(default)]
    rps: f64,
    error_rate: Option<f64>,
}

struct Point {
    /// The point's time, in seconds from the tool's start.
    offset: f64,
    rps: f64,
    error_rate: f64,
}

impl Written {
    fn checked(self) -> Result<Point, Error> {
        let within = |name: &str, value: f64, most: f64| {
            Some(value)
                .filter(|value| (0.0..=most).contains(value))
                .ok_or_else(|| failed!("{name} is not from 0 to {most}"))
        };
        let offset = self
            .offset_s
            .or(self.offset_ns.map(|nanos| nanos / 1e9))
            .ok_or_else(|| failed!("offset is missing"))?;
        Ok(Point {
            offset: within("offset in seconds", offset, LATEST_OFFSET)?,
            rps: within("`rps`", self.rps, HIGHEST_RATE)?,
            error_rate: within("`error_rate`", self.error_rate.unwrap_or(0.0), 1.0)?,
        })
    }
}

/// Reports the valid points of a tool's result, even if others are invalid. If `file` is given, a missing result is an
/// error.
pub(super) async fn report(
    file: Option<&Path>,
    stdout: String,
    started: Instant,
    feed: &Feed,
) -> Result<(), Error> {
    let text = read(file).await.unwrap_or(stdout);
    if !text.trim_start().starts_with('{') {
        return if file.is_some() { Err(Error::failed("gave no JSON result")) } else { Ok(()) };
    }
    let told: Told = serde_json::from_str(&text).map_err(|error| match text.len() {
        LARGEST_RESULT.. => failed!("gave a result of more than {} MiB", LARGEST_RESULT >> 20),
        _ => failed!(
            "gave a result that is not one JSON object with a `time_series` of numbers (line {}, column {})",
            error.line(),
            error.column()
        ),
    })?;
    let mut points = Vec::new();
    let mut outcome = Ok(());
    let series = told.time_series.unwrap_or_default();
    // A misspelt key would pass for a service without errors.
    if file.is_none() && !series.is_empty() && series.iter().all(|point| point.error_rate.is_none()) {
        outcome = Err(failed!("gave a series in which no point has `error_rate`"));
    }
    for (place, written) in series.into_iter().enumerate() {
        match written.checked() {
            Ok(point) => points.push(point),
            Err(why) => {
                outcome = outcome.and(Err(failed!("gave a series in which point {}'s {why}", place + 1)))
            }
        }
    }
    points.sort_by(|one, other| one.offset.total_cmp(&other.offset));
    if points.windows(2).any(|pair| pair[0].offset == pair[1].offset) {
        outcome = outcome.and(Err(failed!("gave a series with two points at one offset")));
        points.dedup_by_key(|point| point.offset);
    }
    for entry in counts(&points, started) {
        feed.report(entry).await;
    }
    outcome
}

async fn read(file: Option<&Path>) -> Option<String> {
    let file = tokio::fs::File::open(file.filter(|file| file.is_file())?).await.ok()?;
    let mut bytes = Vec::new();
    file.take(LARGEST_RESULT as u64).read_to_end(&mut bytes).await.ok().filter(|length| *length > 0)?;
    Some(String::from_utf8_lossy(&bytes).into_owned())
}

/// Converts a series' points into request counts. A point lasts until the next, but no longer than the median step,
/// because a gap is a time without requests.
fn counts(points: &[Point], started: Instant) -> impl Iterator<Item = Entry> {
    let steps = points.windows(2).map(|pair| pair[1].offset - pair[0].offset);
    let step = percentile(steps, 50).unwrap_or(USUAL_STEP);
    let elapsed = started.elapsed().as_secs_f64();
    let mut succeeded = 0.0;
    let mut failed = 0.0;
    points.iter().enumerate().take_while(move |(_, point)| point.offset < elapsed).map(
        move |(place, point)| {
            let end = points.get(place + 1).map_or(f64::MAX, |next| next.offset).min(point.offset + step);
            let requests = point.rps * (end - point.offset);
            let failed = whole(&mut failed, requests * point.error_rate);
            Entry::Counts {
                from: started + Duration::from_secs_f64(point.offset),
                to: started + Duration::from_secs_f64(end),
                requests: failed + whole(&mut succeeded, requests * (1.0 - point.error_rate)),
                failed,
            }
        },
    )
}

/// Adds `more` to a running total and returns the rounded increase, so that fractions of requests add up.
fn whole(total: &mut f64, more: f64) -> u64 {
    let before = total.round();
    *total += more;
    (total.round() - before) as u64
}
