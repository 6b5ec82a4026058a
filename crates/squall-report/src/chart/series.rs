//! Reduces any number of samples to a bounded number of marks, without losing a spike or a failure.
//!
//! Samples come in the order in which they started.

use std::collections::BTreeMap;
use std::fmt::Write;

use squall_core::result::{ProbeSummary, SampleResult};

use super::axis::{TimeAxis, ValueAxis, XPos};
use super::lines::extremes;

/// The width of the box in which paths are drawn before they are stretched to the chart's.
pub(super) const PATH_WIDTH: f64 = 1000.0;
/// How many intervals without a sample count as missing data.
const GAP: f64 = 2.5;
/// The fewest samples in a bar of failures. With fewer, its height would be noise.
const SAMPLES_PER_BAR: f64 = 4.0;

/// How finely a chart is drawn. The more charts share a file, the less each gets.
#[derive(Clone, Copy)]
pub(super) struct Detail {
    line_columns: f64,
    mark_columns: f64,
    bars: f64,
    pub(super) readings: f64,
}

impl Detail {
    pub(super) fn among(charts: usize) -> Self {
        let share = (20.0 / charts as f64).clamp(0.1, 1.0);
        let readings = (1500.0 / charts as f64).clamp(20.0, 300.0);
        Self { line_columns: 500.0 * share, mark_columns: 70.0 * share, bars: 100.0 * share, readings }
    }
}

pub(super) fn milliseconds(sample: &SampleResult) -> f64 {
    sample.latency.as_secs_f64() * 1e3
}

pub(super) struct Series<'a> {
    pub(super) probe: &'a ProbeSummary,
    pub(super) samples: &'a [&'a SampleResult],
    pub(super) time: TimeAxis,
    pub(super) detail: Detail,
}

impl Series<'_> {
    /// Path data through the lowest and highest latency of the healthy samples in each column.
    pub(super) fn latency_path(&self, latency: ValueAxis) -> String {
        let healthy: Vec<&SampleResult> = self.samples.iter().copied().filter(|each| each.ok).collect();
        let columns = self.detail.line_columns;
        let gap = (self.probe.interval.as_secs_f64() * GAP).max(self.time.length / columns);
        let mut path = String::new();
        for stretch in healthy.chunk_by(|one, next| next.offset_s - one.offset_s <= gap) {
            for (place, sample) in self.extremes(stretch, columns).enumerate() {
                let x = self.x(sample.offset_s);
                let y = latency.at(milliseconds(sample));
                // The empty stroke leaves a dot where a sample stands alone.
                let _ = if place == 0 { write!(path, "M{x} {y}h0") } else { write!(path, "L{x} {y}") };
            }
        }
        path
    }

    /// The quickest and the slowest failure of each column, timeouts aside.
    pub(super) fn failures(&self, latency: ValueAxis) -> Vec<(XPos, u32)> {
        let failed: Vec<&SampleResult> =
            self.samples.iter().copied().filter(|sample| !sample.ok && !sample.timed_out).collect();
        let columns = self.detail.mark_columns;
        let marks = self.extremes(&failed, columns).map(|each| (each, latency.at(milliseconds(each))));
        let mut marks: Vec<_> = marks.collect();
        marks.dedup_by(|(next, next_y), (kept, y)| {
            self.column(next, columns) == self.column(kept, columns) && next_y.abs_diff(*y) < 6
        });
        marks.into_iter().map(|(sample, y)| (self.time.at(sample.offset_s), y)).collect()
    }

    /// The first timeout of each column.
    pub(super) fn timeouts(&self) -> Vec<XPos> {
        let mut timed_out: Vec<_> = self.samples.iter().filter(|sample| sample.timed_out).collect();
        timed_out.dedup_by_key(|sample| self.column(sample, self.detail.mark_columns));
        timed_out.into_iter().map(|sample| self.time.at(sample.offset_s)).collect()
    }

    /// Path data for a floor wherever there were samples, and for bars of the share that failed.
    pub(super) fn error_paths(&self, floor: u32, height: u32) -> (String, String) {
        let least =
            (self.probe.interval.as_secs_f64() * SAMPLES_PER_BAR).max(self.time.length / self.detail.bars);
        let mut sampled = String::new();
        let mut bars = String::new();
        // Bars stop at the ends of a phase, so that its failures do not seem to reach into the next.
        for phase in &self.probe.phases {
            let length = phase.to_s - phase.from_s;
            // A damaged report can have a phase that is longer than its run.
            let slots = (length / least).floor().min(self.detail.bars).max(1.0);
            let mut counts = BTreeMap::<u32, (u32, u32)>::new();
            for sample in self.samples.iter().filter(|sample| sample.phase == Some(phase.name)) {
                let slot = ((sample.offset_s - phase.from_s) / length * slots).min(slots - 1.0);
                let (all, failed) = counts.entry(slot as u32).or_default();
                *all += 1;
                *failed += u32::from(!sample.ok);
            }
            for (slot, (all, failed)) in counts {
                let edge = |slot: u32| self.x(phase.from_s + length * f64::from(slot) / slots);
                let from = edge(slot);
                let width = edge(slot + 1).saturating_sub(edge(slot)).max(2);
                let _ = write!(sampled, "M{from} {floor}h{width}");
                if failed > 0 {
                    let rise = (f64::from(failed) / f64::from(all) * f64::from(height)).round().max(3.0);
                    let _ = write!(bars, "M{from} {floor}v-{rise}h{}v{rise}z", width - 1);
                }
            }
        }
        (sampled, bars)
    }

    fn extremes<'s>(
        &self,
        samples: &'s [&SampleResult],
        columns: f64,
    ) -> impl Iterator<Item = &'s SampleResult> {
        let same_column = move |one: &&_, next: &&_| self.column(one, columns) == self.column(next, columns);
        samples.chunk_by(same_column).flat_map(|column| extremes(column, milliseconds))
    }

    fn column(&self, sample: &SampleResult, columns: f64) -> u32 {
        (self.time.at(sample.offset_s).share() * columns) as u32
    }

    fn x(&self, moment: f64) -> u32 {
        (self.time.at(moment).share() * PATH_WIDTH).round() as u32
    }
}
