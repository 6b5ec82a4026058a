//! What every chart of a run has behind its data: phases, faults, the abort and the time axis.

use askama::Template;
use squall_core::fault::Reversal;
use squall_core::result::{FaultResult, RunResult};
use squall_core::words::count;

use super::axis::{Span, TimeAxis, XPos};
use super::slope;
use crate::live::Live;
use crate::wording::shorten;

const PHASE_ROW: u32 = 22;
const LANE: u32 = 22;
const AXIS_ROW: u32 = 22;
const LABEL_WIDTH: usize = 48;
/// The most faults that get a lane each in every chart. More lanes would crowd the charts.
const MAX_REPEATED_LANES: usize = 4;
/// The least share of the width for a fault's window, so that a short one stays visible.
const NARROWEST: f64 = 0.003;

#[derive(Clone)]
pub(crate) struct Timeline {
    pub(super) axis: TimeAxis,
    pub(super) lanes: Vec<Lane>,
    phases: Vec<(Span, &'static str)>,
    /// The spans in which any fault was in place. They do not overlap, so many faults are no darker than one.
    shades: Vec<Span>,
    acts: Vec<XPos>,
    abort: Option<XPos>,
}

#[derive(Clone)]
pub(super) struct Lane {
    pub(super) acts_once: bool,
    /// The stretch that the label belongs to.
    span: Span,
    bars: Vec<Span>,
    /// The shape of the fault's ramp, as the points of a polygon.
    pub(super) slope: Option<String>,
    name: String,
    note: String,
}

/// The timeline at one height: the bottom layer of a chart.
#[derive(Template)]
#[template(path = "chart/backdrop.svg", escape = "html")]
pub(super) struct Backdrop {
    timeline: Timeline,
    /// Where the lanes end and data may begin.
    pub(super) top: u32,
    bottom: u32,
}

/// The timeline alone, with a lane for every fault.
#[derive(Template)]
#[template(
    source = r#"<svg class="chart" height="{{ backdrop.height() }}" role="img"
        aria-label="When each fault was in place">{{ backdrop|safe }}</svg>"#,
    ext = "html"
)]
pub(crate) struct FaultChart {
    backdrop: Backdrop,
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
        let lanes: Vec<Lane> = started()
            .map(|(fault, start)| Lane::of(fault, axis.span(start, end_of(fault)), end_of(fault) - start))
            .collect();
        Some(Self {
            axis,
            phases: result
                .phases
                .iter()
                .map(|each| (axis.span(each.from_s, each.to_s), each.name.label()))
                .collect(),
            shades: merge(lanes.iter().flat_map(|lane| lane.bars.clone()).collect()),
            acts: lanes.iter().filter(|lane| lane.acts_once).map(|lane| lane.span.from).collect(),
            abort: result.aborted.as_ref().map(|abort| axis.at(abort.offset_s)),
            lanes,
        })
    }

    /// The timeline of a run that is under way. Its axis reaches to the planned end, so that the lines grow into it.
    pub(crate) fn of_live(live: &Live) -> Option<Self> {
        let (_, begin) = *live.phases.first()?;
        let axis = TimeAxis::covering([begin, live.now_s, begin + live.planned_s].into_iter())?;
        let lanes = live.faults.iter().filter_map(|fault| {
            let span = axis.span(fault.start_s?, fault.end_s.unwrap_or(live.now_s));
            let name = shorten(&fault.name, LABEL_WIDTH);
            let note = shorten(&fault.kind, LABEL_WIDTH);
            Some(Lane { acts_once: false, span, bars: vec![span], slope: None, name, note })
        });
        let lanes: Vec<Lane> = lanes.collect();
        let ends = live.phases.iter().skip(1).map(|(_, from)| *from).chain([f64::MAX]);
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
        FaultChart { backdrop: Backdrop::new(self.clone(), 4) }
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
    fn of(fault: &FaultResult, window: Span, seconds: f64) -> Self {
        let acts_once = fault.reversal == Reversal::Irreversible;
        let to = if acts_once {
            window.from.share()
        } else {
            window.to.share().max(window.from.share() + NARROWEST)
        };
        let span = Span { from: window.from, to: XPos::new(to) };
        let note = match fault.effect.landed {
            false => "did not land",
            true if fault.kind == fault.name => "",
            true => &fault.kind,
        };
        let bars = if acts_once { Vec::new() } else { vec![span] };
        let slope = fault.ramp.as_ref().and_then(|ramp| slope::corners(ramp, seconds));
        let note = match &fault.ramp {
            Some(ramp) => format!("{note} ({} {} to {})", ramp.parameter, ramp.from, ramp.to),
            None => note.to_owned(),
        };
        Self { acts_once, span, bars, slope, name: shorten(&fault.name, LABEL_WIDTH), note }
    }

    /// Whether the label runs right from the start, as it does unless the left has far more room.
    fn reads_from_start(&self) -> bool {
        self.span.from.share() < 0.55
    }
}

impl Backdrop {
    fn new(timeline: Timeline, data_height: u32) -> Self {
        let top = Self::lane_top(&timeline.lanes.len()) + if timeline.abort.is_some() { LANE } else { 0 };
        Self { timeline, top, bottom: top + data_height }
    }

    fn lane_top(place: &usize) -> u32 {
        PHASE_ROW + LANE * *place as u32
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
