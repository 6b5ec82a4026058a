//! Two runs on one chart.
//!
//! Each phase starts at the same point for both, and gets the room of the longer one. No run is stretched, so a second
//! is equally wide in both, and a slow recovery looks slow.

use squall_core::outline::Phase;
use squall_core::result::{LoadPoint, RunResult, SampleResult};

use super::axis::{TimeAxis, XPos, latency_label, share_label};
use super::lines::{Line, LineChart, PanelPlan, SHORT, TALL};
use super::readings::{Columns, Figure};
use super::series::milliseconds;
use super::ticks::Ticks;
use super::timeline::{Lane, Timeline};
use crate::recorded::Recorded;

/// The name and the CSS class of each run's lines.
const RUNS: [(&str, &str); 2] = [("baseline run", "line-before"), ("candidate run", "line-0")];
const COLUMNS: f64 = 150.0;
/// The most points in a line of errors, and the fewest samples in each. With fewer, its height would be noise.
const ERROR_POINTS: usize = 100;
const SAMPLES_PER_POINT: usize = 4;

pub(crate) struct Overlay<'a> {
    runs: [&'a RunResult; 2],
    slots: Vec<Slot>,
    timeline: Timeline,
}

/// The seconds of the shared axis that belong to a phase.
struct Slot {
    phase: Phase,
    from: f64,
    length: f64,
}

/// How far a phase of a run is moved to start at its slot. `None` if the run has no such phase.
fn shift(slots: &[Slot], run: &RunResult, phase: Phase) -> Option<f64> {
    let slot = slots.iter().find(|slot| slot.phase == phase)?;
    Some(slot.from - run.phases.iter().find(|each| each.name == phase)?.from_s)
}

impl<'a> Overlay<'a> {
    /// Aligns a baseline run and a candidate. Returns `None` if neither has a phase.
    pub(crate) fn of(reports: [&'a Recorded; 2]) -> Option<Self> {
        let runs = reports.map(|report| &report.result);
        let mut end = 0.0;
        let slots = Phase::ALL.into_iter().filter_map(|phase| {
            let own = runs.iter().flat_map(|run| &run.phases).filter(|each| each.name == phase);
            let length = own.map(|each| (each.to_s - each.from_s).max(0.0)).reduce(f64::max)?;
            let from = end;
            end += length;
            Some(Slot { phase, from, length })
        });
        let slots: Vec<Slot> = slots.collect();
        let axis = TimeAxis::covering(slots.iter().flat_map(|slot| [slot.from, slot.from + slot.length]))?;
        let lanes =
            reports.into_iter().zip(RUNS).flat_map(|(Recorded { result: run, foreign_tool }, (name, _))| {
                let shift = shift(&slots, run, Phase::Inject);
                run.fault_log.iter().filter_map(move |fault| {
                    let is_idle = !fault.effect.landed && foreign_tool.is_none();
                    let note = if is_idle { format!("{name}, did not land") } else { name.to_owned() };
                    Some(Lane { note, ..Lane::of(fault, run, axis, shift?)? })
                })
            });
        let phases =
            slots.iter().map(|slot| (axis.span(slot.from, slot.from + slot.length), slot.phase.label()));
        let timeline = Timeline::new(axis, phases.collect(), lanes.collect(), None);
        Some(Self { runs, slots, timeline })
    }

    /// The chart of each run's samples of one probe, or `None` if there are none.
    pub(crate) fn of_samples(&self, name: &str, samples: [&[&SampleResult]; 2]) -> Option<LineChart> {
        let moment = |run: usize, sample: &SampleResult| {
            Some(sample.offset_s + shift(&self.slots, self.runs[run], sample.phase?)?)
        };
        let placed: [Vec<&SampleResult>; 2] = [0, 1]
            .map(|run| samples[run].iter().copied().filter(|each| moment(run, each).is_some()).collect());
        placed.iter().flatten().next()?;
        let moment = |run: usize, sample: &SampleResult| moment(run, sample).unwrap_or_default();
        let latency = lines(true, |run| {
            let answered = placed[run].iter().filter(|sample| !sample.timed_out);
            answered.map(|sample| (moment(run, sample), milliseconds(sample))).collect()
        });
        let errors = lines(false, |run| {
            let size = placed[run].len().div_ceil(ERROR_POINTS).max(SAMPLES_PER_POINT);
            let phases = placed[run].chunk_by(|one, next| one.phase == next.phase);
            let points = phases.flat_map(|phase| phase.chunks(size)).map(|group| {
                let failed = group.iter().filter(|sample| !sample.ok).count();
                let middle = moment(run, group[0]).midpoint(moment(run, group[group.len() - 1]));
                (middle, 100.0 * failed as f64 / group.len() as f64)
            });
            points.collect()
        });
        let mut chart = self.chart(name, Some(("latency", latency)), errors);
        let mut columns = self.columns(
            placed.iter().flat_map(|own| own.windows(2)).map(|pair| pair[1].offset_s - pair[0].offset_s),
        );
        for (run, (name, _)) in RUNS.into_iter().enumerate() {
            columns.add_samples(name, &placed[run], |sample| moment(run, sample), chart.axis(0));
        }
        chart.readings = columns.finish();
        Some(chart)
    }

    /// The chart of both runs' loads, or `None` if neither has a series.
    pub(crate) fn of_loads(&self) -> Option<LineChart> {
        let placed: [Vec<LoadPoint>; 2] = self.runs.map(|run| {
            let points = run.load.iter().flat_map(|load| &load.series).filter_map(|point| {
                let shift = shift(&self.slots, run, point.phase?)?;
                Some(LoadPoint {
                    offset_s: point.offset_s + shift,
                    end_s: point.end_s + shift,
                    ..point.clone()
                })
            });
            points.filter(|point| point.figures.samples + point.figures.skipped > 0).collect()
        });
        placed.iter().flatten().next()?;
        let p95 = |point: &LoadPoint| point.figures.p95.as_secs_f64() * 1e3;
        let errors = |point: &LoadPoint| point.figures.error_rate * 100.0;
        let points = |run: usize, value: fn(&LoadPoint) -> f64| {
            placed[run].iter().map(|point| (point.offset_s.midpoint(point.end_s), value(point))).collect()
        };
        let is_timed = self.runs.iter().flat_map(|run| &run.load).all(|load| load.has_latencies);
        let latency = is_timed.then(|| ("p95", lines(true, |run| points(run, p95))));
        let mut chart = self.chart("the load", latency, lines(!is_timed, |run| points(run, errors)));
        let mut columns = self.columns(placed.iter().flatten().map(|point| point.end_s - point.offset_s));
        let period = |point: &LoadPoint| (point.offset_s, point.end_s);
        for (points, (name, _)) in placed.iter().zip(RUNS) {
            if is_timed {
                columns.add(&format!("{name}, p95"), points, period, |column| {
                    Figure::of_values(column.iter().map(p95), chart.axis(0), latency_label)
                });
            }
            columns.add(&format!("{name}, errors"), points, period, |column| {
                Figure::of_values(column.iter().map(errors), chart.axis(is_timed.into()), share_label)
            });
            columns.add(&format!("{name}, failed"), points, period, Figure::of_failed_requests);
        }
        chart.readings = columns.finish();
        Some(chart)
    }

    /// Columns that are no narrower than the usual interval, so that each holds something of both runs.
    fn columns(&self, intervals: impl Iterator<Item = f64>) -> Columns {
        let mut intervals: Vec<f64> = intervals.collect();
        intervals.sort_by(f64::total_cmp);
        let usual = intervals.get(intervals.len() / 2).copied().unwrap_or_default();
        Columns::new(&self.timeline, COLUMNS.min(self.timeline.axis.length / usual))
            .counting_from_each_phase()
    }

    fn chart(&self, name: &str, latency: Option<(&'static str, Vec<Line>)>, errors: Vec<Line>) -> LineChart {
        let latency =
            latency.map(|(name, lines)| PanelPlan { name, height: TALL, label: latency_label, lines });
        let errors = PanelPlan { name: "errors", height: SHORT, label: share_label, lines: errors };
        let panels = latency.into_iter().chain([errors]).collect();
        let mut chart = LineChart::new(format!("Both runs of {name} over time"), panels, &self.timeline);
        chart.backdrop.ticks = Ticks::new(self.ticks(), chart.backdrop.bottom);
        chart
    }

    /// Ticks that count from the start of each phase.
    fn ticks(&self) -> Vec<(XPos, String)> {
        let axis = self.timeline.axis;
        // A tick just before the next phase would take the place of that phase's zero.
        let of_slot = |slot: &Slot| axis.ticks_from(slot.from, (slot.length - axis.step() / 2.0).max(0.0));
        self.slots.iter().flat_map(of_slot).collect()
    }
}

/// A line for each run. The legend lists them only once.
fn lines(is_listed: bool, points: impl Fn(usize) -> Vec<(f64, f64)>) -> Vec<Line> {
    let line = |(run, (name, class)): (usize, (&str, &str))| Line {
        class: class.to_owned(),
        label: if is_listed { name.to_owned() } else { String::new() },
        points: points(run),
    };
    RUNS.into_iter().enumerate().map(line).collect()
}
