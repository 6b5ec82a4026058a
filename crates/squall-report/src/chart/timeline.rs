//! What every chart of a run has behind its data: phases, faults, the abort and the time axis.

use askama::Template;
use squall_core::fault::Reversal;
use squall_core::result::{FaultResult, RunResult};
use squall_core::words::count;

use super::axis::{Span, TimeAxis, XPos};
use super::head::Head;
use super::readings::{Figure, Reading, Readings};
use super::slope;
use super::ticks::Ticks;
use crate::live::Live;
use crate::wording::{moment, shorten};

const AXIS_ROW: u32 = 24;
/// The most columns of a fault's name, which only keeps an absurd one from filling the page.
const LABEL_WIDTH: usize = 200;
/// The most faults that get a lane each in every chart. More lanes would crowd the charts.
const MAX_REPEATED_LANES: usize = 4;
/// The least share of the width for a fault's window, so that a short one stays visible.
const NARROWEST: f64 = 0.003;

#[derive(Clone)]
pub(crate) struct Timeline {
    pub(super) axis: TimeAxis,
    pub(super) lanes: Vec<Lane>,
    pub(super) phases: Vec<(Span, &'static str)>,
    /// The spans in which any fault was in place. They do not overlap, so many faults are no darker than one.
    pub(super) shades: Vec<Span>,
    acts: Vec<XPos>,
    pub(super) abort: Option<XPos>,
}

#[derive(Clone)]
pub(super) struct Lane {
    pub(super) acts_once: bool,
    /// The stretch that the label belongs to.
    pub(super) span: Span,
    /// The time that the fault took to be put in place, if that is known and long enough to be seen.
    pub(super) starting: Option<Span>,
    pub(super) bars: Vec<Span>,
    /// The shape of the fault's ramp, as the points of a polygon.
    pub(super) slope: Option<String>,
    pub(super) name: String,
    pub(super) note: String,
}

/// The timeline at one height: the bottom layer of a chart.
#[derive(Template)]
#[template(path = "chart/backdrop.svg", escape = "html")]
pub(super) struct Backdrop {
    timeline: Timeline,
    pub(super) bottom: u32,
    pub(super) ticks: Ticks,
}

/// The timeline alone, with a lane for every fault.
#[derive(Template)]
#[template(path = "chart/faults.html")]
pub(crate) struct FaultChart {
    backdrop: Backdrop,
    readings: Readings,
}

impl Timeline {
    /// The timeline of a judged run, or `None` if nothing happened that could be drawn.
    pub(crate) fn of(result: &RunResult) -> Option<Self> {
        let end_of = |fault: &FaultResult| fault.end_s.unwrap_or(result.elapsed.as_secs_f64());
        let started = || result.fault_log.iter().filter_map(|fault| Some((fault, fault.start_s?)));
        let axis = TimeAxis::covering(
            (result.phases.iter().flat_map(|phase| [phase.from_s, phase.to_s]))
                .chain(started().flat_map(|(fault, start)| [start, end_of(fault)]))
                .chain(result.probes.iter().filter(|sample| sample.phase.is_some()).map(|each| each.offset_s))
                .chain(result.aborted.iter().map(|abort| abort.offset_s)),
        )?;
        let lanes = result.fault_log.iter().filter_map(|fault| Lane::of(fault, result, axis, 0.0));
        let phases = result.phases.iter().map(|each| (axis.span(each.from_s, each.to_s), each.name.label()));
        let abort = result.aborted.as_ref().map(|abort| axis.at(abort.offset_s));
        Some(Self::new(axis, phases.collect(), lanes.collect(), abort))
    }

    pub(super) fn new(
        axis: TimeAxis,
        phases: Vec<(Span, &'static str)>,
        lanes: Vec<Lane>,
        abort: Option<XPos>,
    ) -> Self {
        let shades = merge(lanes.iter().flat_map(|lane| lane.bars.clone()).collect());
        let acts = lanes.iter().filter(|lane| lane.acts_once).map(|lane| lane.span.from).collect();
        Self { axis, lanes, phases, shades, acts, abort }
    }

    /// The timeline of a run that is under way. Its axis reaches to the planned end, so that the lines grow into it.
    pub(crate) fn of_live(live: &Live) -> Option<Self> {
        let (_, begin) = *live.phases.first()?;
        let axis = TimeAxis::covering([begin, live.now_s, begin + live.planned_s].into_iter())?;
        let lanes = live.faults.iter().filter_map(|fault| {
            let span = axis.span(fault.start_s?, fault.end_s.unwrap_or(live.now_s));
            let name = shorten(&fault.name, LABEL_WIDTH);
            let note = shorten(&fault.kind, LABEL_WIDTH);
            Some(Lane { acts_once: false, span, starting: None, bars: vec![span], slope: None, name, note })
        });
        let lanes: Vec<Lane> = lanes.collect();
        let ends = live
            .phases
            .iter()
            .skip(1)
            .map(|(_, from)| *from)
            .chain([live.phases_ended_s.unwrap_or(f64::MAX)]);
        let phases =
            live.phases.iter().zip(ends).map(|((phase, from), to)| (axis.span(*from, to), phase.label()));
        let shades = merge(lanes.iter().map(|lane| lane.span).collect());
        Some(Self { axis, phases: phases.collect(), shades, acts: Vec::new(), abort: None, lanes })
    }

    /// Whether the probes' charts show all faults in one lane, so that only `fault_chart` names them.
    pub(crate) fn is_crowded(&self) -> bool {
        self.lanes.len() > MAX_REPEATED_LANES
    }

    pub(crate) fn fault_chart(&self) -> FaultChart {
        let mut changes: Vec<(XPos, &str, &str)> = Vec::new();
        for lane in &self.lanes {
            changes.extend(lane.acts_once.then_some((lane.span.from, &*lane.name, "acts")));
            changes.extend(lane.starting.map(|span| (span.from, &*lane.name, "starts")));
            changes.extend(lane.bars.first().map(|bar| (bar.from, &*lane.name, "is in place")));
        }
        changes.extend(self.phases.iter().map(|(span, name)| (span.from, *name, "begins")));
        changes.sort_by(|one, other| one.0.share().total_cmp(&other.0.share()));
        let when = |x: XPos| moment(self.axis.moment(x));
        let rows = changes.chunk_by(|one, next| when(one.0) == when(next.0)).map(|together| {
            let words: Vec<String> =
                together.iter().map(|(_, name, what)| format!("{name} {what}")).collect();
            let figure = Figure { y: None, text: words.join(", "), is_bad: false };
            Reading { x: together[0].0, when: when(together[0].0), figures: vec![Some(figure)] }
        });
        let readings = Readings { names: vec![String::new()], rows: rows.collect() };
        FaultChart { backdrop: Backdrop::new(self.clone(), 4), readings }
    }

    pub(super) fn behind(&self, data_height: u32) -> Backdrop {
        let mut timeline = self.clone();
        if self.is_crowded() {
            let spans = || self.lanes.iter().map(|lane| lane.span);
            let span = Span {
                from: XPos::new(spans().map(|span| span.from.share()).fold(1.0, f64::min)),
                to: XPos::new(spans().map(|span| span.to.share()).fold(0.0, f64::max)),
            };
            let name = count(self.lanes.len() as u64, "fault");
            timeline.lanes = vec![Lane {
                acts_once: false,
                span,
                starting: None,
                bars: self.shades.clone(),
                slope: None,
                name,
                note: String::new(),
            }];
        }
        Backdrop::new(timeline, data_height)
    }
}

impl Lane {
    /// The lane of a fault, moved by `shift` seconds. `None` if the fault never started.
    pub(super) fn of(fault: &FaultResult, run: &RunResult, axis: TimeAxis, shift: f64) -> Option<Self> {
        let start = fault.start_s?;
        let end = fault.end_s.unwrap_or(run.elapsed.as_secs_f64());
        let in_place = fault.in_place_s.unwrap_or(start).min(end);
        let acts_once = fault.reversal == Reversal::Irreversible;
        let starting = Some(axis.span(start + shift, in_place + shift))
            .filter(|span| !acts_once && span.width().share() >= NARROWEST);
        let window = axis.span(in_place + shift, end + shift);
        let bar = Span { to: XPos::new(window.to.share().max(window.from.share() + NARROWEST)), ..window };
        let span = if acts_once { axis.span(start + shift, start + shift) } else { bar };
        let note = match fault.effect.landed {
            false => "did not land",
            true if fault.kind == fault.name => "",
            true => &fault.kind,
        };
        let bars = if acts_once { Vec::new() } else { vec![span] };
        let slope = fault.ramp.as_ref().and_then(|ramp| slope::corners(ramp, end - in_place));
        let note = match &fault.ramp {
            Some(ramp) => format!("{note} ({} {} to {})", ramp.parameter, ramp.from, ramp.to),
            None => note.to_owned(),
        };
        Some(Self { acts_once, span, starting, bars, slope, name: shorten(&fault.name, LABEL_WIDTH), note })
    }
}

impl Backdrop {
    fn new(timeline: Timeline, bottom: u32) -> Self {
        Self { ticks: Ticks::new(timeline.axis.ticks(), bottom), timeline, bottom }
    }

    pub(super) fn head(&self) -> Head<'_> {
        Head { timeline: &self.timeline }
    }

    pub(super) fn height(&self) -> u32 {
        self.bottom + AXIS_ROW
    }
}

fn merge(mut spans: Vec<Span>) -> Vec<Span> {
    spans.sort_by(|one, other| one.from.share().total_cmp(&other.from.share()));
    spans.dedup_by(|next, kept| {
        let overlaps = next.from <= kept.to;
        if overlaps && next.to > kept.to {
            kept.to = next.to;
        }
        overlaps
    });
    spans
}
