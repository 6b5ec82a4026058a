//! What a chart tells when a reader points at it. `assets/charts.js` shows it.
//!
//! The readings are a hidden table of tab-separated text, which takes far less room than markup. Its first row names the
//! figures. Each other row has a position, a time and a cell for each figure. A cell that is not empty holds the height of
//! the figure's mark if it has one, then `!` for a failure or else a space, and then the figure in words.

use std::collections::BTreeMap;
use std::time::Duration;

use askama::Template;
use squall_core::result::{Figures, LoadPoint, SampleResult};
use squall_core::units::format_duration;
use squall_core::words::{count, printable};

use super::axis::{Span, TimeAxis, ValueAxis, XPos};
use super::series::milliseconds;
use super::timeline::Timeline;
use crate::wording::{shorten, time};

/// The most columns of a failure's reason. The report lists the reasons in full.
const REASON_WIDTH: usize = 40;

#[derive(Template)]
#[template(source = r#"<div class="readings" hidden="">{{ table() }}</div>"#, ext = "html")]
pub(super) struct Readings {
    pub(super) names: Vec<String>,
    pub(super) rows: Vec<Reading>,
}

pub(super) struct Reading {
    pub(super) x: XPos,
    pub(super) when: String,
    /// The figures, in the order of their names.
    pub(super) figures: Vec<Option<Figure>>,
}

pub(super) struct Figure {
    /// The height of the mark that the figure belongs to.
    pub(super) y: Option<u32>,
    pub(super) text: String,
    pub(super) is_bad: bool,
}

impl Readings {
    fn table(&self) -> String {
        let cell = |figure: &Option<Figure>| match figure {
            Some(Figure { y, text, is_bad }) => {
                let y = y.map(|y| y.to_string()).unwrap_or_default();
                format!("\t{y}{}{}", if *is_bad { '!' } else { ' ' }, printable(text))
            }
            None => "\t".to_owned(),
        };
        let names: Vec<String> = self.names.iter().map(|name| printable(name)).collect();
        let rows = self.rows.iter().map(|Reading { x, when, figures }| {
            format!("\n{x}\t{}{}", printable(when), figures.iter().map(cell).collect::<String>())
        });
        names.join("\t") + &rows.collect::<String>()
    }
}

/// Gathers the readings of a chart over time. Whatever falls into one column becomes one reading.
pub(super) struct Columns {
    axis: TimeAxis,
    phases: Vec<(Span, &'static str)>,
    /// The width of a column, in seconds.
    width: f64,
    /// Whether times count from the start of their phase, and not of the run.
    counts_from_phase: bool,
    names: Vec<String>,
    /// The columns by phase and by place in it. None reaches from one phase into the next.
    columns: BTreeMap<(Option<usize>, i64), Column>,
}

struct Column {
    from: f64,
    to: f64,
    figures: Vec<Option<Figure>>,
}

impl Columns {
    /// Divides the timeline into about this many columns.
    pub(super) fn new(timeline: &Timeline, columns: f64) -> Self {
        Self {
            axis: timeline.axis,
            phases: timeline.phases.clone(),
            width: timeline.axis.length / columns,
            counts_from_phase: false,
            names: Vec::new(),
            columns: BTreeMap::new(),
        }
    }

    pub(super) fn counting_from_each_phase(self) -> Self {
        Self { counts_from_phase: true, ..self }
    }

    /// Adds a figure to the readings. `period` tells the seconds that an item stands for, and the items are in that
    /// order. `figure` sums up those of one column.
    pub(super) fn add<T>(
        &mut self,
        name: &str,
        items: &[T],
        period: impl Fn(&T) -> (f64, f64),
        figure: impl Fn(&[T]) -> Option<Figure>,
    ) {
        let place = self.names.len();
        self.names.push(name.to_owned());
        let chunks = items.chunk_by(|one, next| self.key(period(one)) == self.key(period(next)));
        for chunk in chunks.collect::<Vec<_>>() {
            let Some(figure) = figure(chunk) else { continue };
            let (from, to) = (period(&chunk[0]).0, period(&chunk[chunk.len() - 1]).1);
            let key = self.key(period(&chunk[0]));
            let column = self.columns.entry(key).or_insert(Column { from, to, figures: Vec::new() });
            (column.from, column.to) = (column.from.min(from), column.to.max(to));
            column.figures.resize_with(place, || None);
            column.figures.push(Some(figure));
        }
    }

    /// Widens each reading to the periods that its points stand for.
    pub(super) fn cover(&mut self, periods: impl Iterator<Item = (f64, f64)>) {
        for (from, to) in periods {
            let key = self.key((from, to));
            if let Some(column) = self.columns.get_mut(&key) {
                (column.from, column.to) = (column.from.min(from), column.to.max(to));
            }
        }
    }

    /// Adds the latency of the samples that passed, and what became of the others. `moment` tells where a sample is drawn.
    pub(super) fn add_samples(
        &mut self,
        name: &str,
        samples: &[&SampleResult],
        moment: impl Fn(&SampleResult) -> f64,
        latency: ValueAxis,
    ) {
        let period = |sample: &&SampleResult| (moment(sample), moment(sample));
        self.add(name, samples, period, |column| Figure::of_samples(column, latency));
    }

    fn key(&self, (from, to): (f64, f64)) -> (Option<usize>, i64) {
        let moment = from.midpoint(to);
        let phase = self.phases.iter().rposition(|(span, _)| span.from <= self.axis.at(moment));
        let origin = phase.map_or(0.0, |phase| self.axis.moment(self.phases[phase].0.from));
        // Samples are often due at a multiple of the width, so those are the middles of columns and not their edges.
        (phase, ((moment - origin) / self.width).round() as i64)
    }

    pub(super) fn finish(mut self) -> Readings {
        let rows = std::mem::take(&mut self.columns).into_iter().map(|((phase, _), column)| {
            let x = self.axis.at(column.from.midpoint(column.to));
            let when = match phase.map(|phase| self.phases[phase]) {
                Some((span, name)) if self.counts_from_phase => {
                    format!("{} into {name}", column.period(self.axis.moment(span.from)))
                }
                Some((span, name)) if x <= span.to => format!("{}, {name}", column.period(0.0)),
                _ => column.period(0.0),
            };
            Reading { x, when, figures: column.figures }
        });
        let rows = rows.collect();
        Readings { names: self.names, rows }
    }
}

impl Column {
    fn period(&self, origin: f64) -> String {
        let [from, to] = [self.from, self.to].map(|moment| {
            format_duration(Duration::from_millis((((moment - origin) * 100.0).round() * 10.0) as u64))
        });
        if from == to { from } else { format!("{from} to {to}") }
    }
}

impl Figure {
    /// The value of a line in one column. If it has several there, the figure gives their range.
    pub(super) fn of_values(
        values: impl ExactSizeIterator<Item = f64> + Clone,
        axis: ValueAxis,
        label: fn(f64) -> String,
    ) -> Option<Self> {
        let points = values.len();
        let highest = values.clone().reduce(f64::max)?;
        let [low, high] = [values.reduce(f64::min)?, highest].map(label);
        let text = if low == high { high } else { format!("{low} to {high} in {points} points") };
        Some(Self { y: Some(axis.at(highest)), text, is_bad: false })
    }

    /// What became of the samples in one column. A timeout is never given as a latency.
    fn of_samples(samples: &[&SampleResult], latency: ValueAxis) -> Option<Self> {
        let passed = samples.iter().filter(|sample| sample.ok);
        let slowest = passed.clone().max_by_key(|sample| sample.latency);
        let answered = samples.iter().filter(|sample| !sample.timed_out).max_by_key(|sample| sample.latency);
        let y = slowest.or(answered).map(|sample| latency.at(milliseconds(sample)));
        let text = match (Self::of_failures(samples), slowest.map(|sample| time(sample.latency))) {
            (Some(failures), None) => failures.text,
            (Some(failures), Some(slowest)) => format!("{}; the rest took up to {slowest}", failures.text),
            (None, slowest) if samples.len() == 1 => slowest?,
            (None, slowest) => format!("{}, the slowest of {}", slowest?, samples.len()),
        };
        Some(Self { y, text, is_bad: passed.count() < samples.len() })
    }

    /// The failures among the samples of one column, if there are any.
    pub(super) fn of_failures(samples: &[&SampleResult]) -> Option<Self> {
        let failed: Vec<_> = samples.iter().filter(|sample| !sample.ok && !sample.timed_out).collect();
        let timed_out = samples.iter().filter(|sample| sample.timed_out).count();
        let first_reason = failed.first().and_then(|sample| sample.error.as_deref());
        let shared = first_reason.filter(|_| failed.iter().all(|each| each.error.as_deref() == first_reason));
        let reason = shared.map(|reason| format!(" ({})", shorten(reason, REASON_WIDTH))).unwrap_or_default();
        let text = match (samples, failed.len(), timed_out) {
            (_, 0, 0) => return None,
            ([only], 0, _) => format!("timed out after {}", time(only.latency)),
            ([only], _, _) => format!("failed after {}{reason}", time(only.latency)),
            (all, 0, _) => format!("{timed_out} of {} timed out", all.len()),
            (all, failed, 0) => format!("{failed} of {} failed{reason}", all.len()),
            (all, failed, _) => format!("{failed} of {} failed{reason} and {timed_out} timed out", all.len()),
        };
        Some(Self { y: None, text, is_bad: true })
    }

    /// How many of the load's requests in one column failed, if any did.
    pub(super) fn of_failed_requests(points: &[LoadPoint]) -> Option<Self> {
        let sum =
            |figure: fn(&Figures) -> u64| points.iter().map(|point| figure(&point.figures)).sum::<u64>();
        let failed = Some(sum(|figures| figures.failed)).filter(|failed| *failed > 0)?;
        let timeouts = match sum(|figures| figures.timed_out) {
            0 => String::new(),
            timeouts => format!(", with {}", count(timeouts, "timeout")),
        };
        let text = format!("{failed} of {}{timeouts}", count(sum(|figures| figures.samples), "request"));
        Some(Self { y: None, text, is_bad: true })
    }
}
