//! How the breaking point of one parameter has moved, as a chart with a column for each `find`.
//!
//! As in the report's charts, horizontal positions are in percent and vertical ones in pixels.

use std::collections::BTreeMap;

use askama::Template;
use squall_core::search::{Scale, Search, Shape};
use squall_journal::SearchCommand;

use super::MAX_CACHED;
use super::history::time;
use crate::state::AppState;
use crate::store::{SearchReport, SearchState, SearchSummary};

const MAX_COLUMNS: usize = 20;
const HEIGHT: f64 = 220.0;
/// Where the highest and the lowest value are drawn.
const TOP: f64 = 22.0;
const BOTTOM: f64 = 160.0;
/// The least distance between two labels of the scale.
const LABEL_ROOM: f64 = 16.0;
/// The least ratio between the scale's ends, so that noise does not look like a move.
const LEAST_RATIO: f64 = 2.0;

#[derive(Template)]
#[template(path = "breaking_point.html")]
pub(super) struct BreakingPoint<'a> {
    parameter: &'a str,
    /// The oldest first.
    columns: Vec<Column<'a>>,
    ticks: Vec<(f64, String)>,
}

struct Column<'a> {
    search: &'a SearchSummary,
    x: f64,
    /// The heights of the two sides. A search without a boundary has one of them, or none.
    holds: Option<f64>,
    breaks: Option<f64>,
}

/// A value as it is written, and as a number.
type Side = (String, f64);
/// The value that held and the one that broke.
pub(crate) type Sides = [Option<Side>; 2];

impl<'a> BreakingPoint<'a> {
    /// A chart for each parameter that these searches, the newest first, have varied. It blocks while it reads them.
    pub(super) fn all(state: &AppState, searches: &[&'a SearchSummary]) -> Vec<Self> {
        let mut by_parameter: BTreeMap<&str, Vec<&SearchSummary>> = BTreeMap::new();
        for search in searches.iter().filter(|search| !matches!(search.state, SearchState::Running)) {
            if let Some(SearchCommand::Find { vary }) = &search.command
                && let Some((parameter, _)) = vary.rsplit_once('=')
            {
                by_parameter.entry(parameter).or_default().push(search);
            }
        }
        let chart = |(parameter, searches): (&'a str, Vec<&'a SearchSummary>)| {
            let with_sides = |search| (search, cached_sides(state, search).unwrap_or_default());
            Self::new(parameter, searches.into_iter().take(MAX_COLUMNS).rev().map(with_sides).collect())
        };
        by_parameter.into_iter().map(chart).collect()
    }

    fn new(parameter: &'a str, searches: Vec<(&'a SearchSummary, Sides)>) -> Self {
        let sides = || searches.iter().rev().flat_map(|(_, sides)| sides.iter().flatten());
        let height_of = log_scale(&sides().map(|(_, amount)| *amount).collect::<Vec<_>>());
        let mut ticks: Vec<(f64, String)> = Vec::new();
        for (text, amount) in sides() {
            let y = height_of(*amount);
            if ticks.iter().all(|(other, _)| (other - y).abs() >= LABEL_ROOM) {
                ticks.push((y, text.clone()));
            }
        }
        let columns = searches.iter().enumerate().map(|(place, (search, sides))| {
            let [holds, breaks] =
                sides.each_ref().map(|side| side.as_ref().map(|(_, amount)| height_of(*amount)));
            let x = (1e3 * (place as f64 + 0.5) / searches.len() as f64).round() / 10.0;
            Column { search, x, holds, breaks }
        });
        Self { parameter, columns: columns.collect(), ticks }
    }

    /// The lines from each boundary to the next, as `x1`, `y1`, `x2` and `y2`. None crosses a search without one.
    fn steps(&self) -> Vec<(f64, f64, f64, f64)> {
        let middle = |column: &Column| Some(column.holds?.midpoint(column.breaks?));
        let step = |pair: &[Column]| Some((pair[0].x, middle(&pair[0])?, pair[1].x, middle(&pair[1])?));
        self.columns.windows(2).filter_map(step).collect()
    }

    /// The times under the first, the middle and the last column, each with its position. No more fit on a phone.
    fn dates(&self) -> Vec<(f64, String, &'static str)> {
        let last = self.columns.len().saturating_sub(1);
        let label = |(place, column): (usize, &Column)| {
            let anchor = match place {
                _ if last < 3 => "middle",
                0 => "start",
                _ if place == last => "end",
                _ if place == last / 2 && last > 5 => "middle",
                _ => return None,
            };
            Some((column.x, column.search.started_at.strftime("%b %-d %H:%M").to_string(), anchor))
        };
        self.columns.iter().enumerate().filter_map(label).collect()
    }

    /// Whether some column has exactly these sides, and so needs its entry in the legend.
    fn has(&self, holds: bool, breaks: bool) -> bool {
        self.columns.iter().any(|column| (column.holds.is_some(), column.breaks.is_some()) == (holds, breaks))
    }
}

impl Column<'_> {
    fn answer(&self) -> String {
        self.search.answer(&[])
    }
}

/// `None` for a search that has no report.
fn cached_sides(state: &AppState, search: &SearchSummary) -> Option<Sides> {
    let mut cache = squall_stream::lock(&state.sides_cache);
    if cache.len() > MAX_CACHED {
        cache.clear();
    }
    if !cache.contains_key(&search.id)
        && let Some(SearchReport::Find(result)) = state.site.search_report(search)
    {
        cache.insert(search.id.clone(), sides(&result));
    }
    cache.get(&search.id).cloned()
}

/// The two sides, as far as the search vouches for them.
fn sides(result: &Search) -> Sides {
    let side = |text: &Option<String>| Some((text.clone()?, Scale::amount_of(text.as_ref()?)?));
    match result.shape {
        Shape::Boundary if result.stopped.is_none() => [side(&result.holds_at), side(&result.breaks_at)],
        Shape::AllHolds if result.stopped.is_none() => [side(&result.holds_at), None],
        Shape::NoneHolds => [None, side(&result.breaks_at)],
        _ => [None, None],
    }
}

/// The height of a value on a scale that covers these, on which equal ratios are equally far apart.
fn log_scale(amounts: &[f64]) -> impl Fn(f64) -> f64 + use<> {
    let least = amounts.iter().copied().filter(|amount| *amount > 0.0).reduce(f64::min).unwrap_or(1.0);
    let size = move |amount: f64| if amount > 0.0 { amount.ln() } else { (least / 2.0).ln() };
    let sizes = || amounts.iter().copied().map(size);
    let (low, high) = (sizes().fold(f64::MAX, f64::min), sizes().fold(f64::MIN, f64::max));
    let span = (high - low).max(LEAST_RATIO.ln());
    move |amount| (TOP.midpoint(BOTTOM) - (size(amount) - low.midpoint(high)) / span * (BOTTOM - TOP)).round()
}
