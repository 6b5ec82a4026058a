//! The windows of the inject phase in which a hypothesis must hold separately, so that healthy periods cannot mask a
//! failure.

use std::collections::BTreeSet;
use std::time::Duration;

use super::record::Record;
use super::span::{Span, intersection};
use crate::outline::{FaultOutline, Outline};
use crate::words::quote;

/// A ramp that spends a smaller share of its time at its full value has no plateau to judge.
const LEAST_PLATEAU: f64 = 0.1;

/// The time of one fault, the time that several share, or a part of one fault's time.
pub(crate) struct Window {
    /// The indexes of the window's faults in the outline.
    pub(super) faults: Vec<usize>,
    part: Option<Part>,
}

struct Part {
    /// The part's period, counted from the fault's start.
    span: Span,
    /// The words that follow the fault's name in messages, such as "at its full value".
    words: &'static str,
}

pub(super) fn planned(fault: &FaultOutline) -> Span {
    fault.start..fault.duration.map_or(Duration::MAX, |duration| fault.start.saturating_add(duration))
}

impl Window {
    fn part(fault: usize, span: Span, words: &'static str) -> Self {
        Self { faults: vec![fault], part: Some(Part { span, words }) }
    }

    /// The planned windows, plus the beginning and the end of each gradual fault that was slow to complete. Those are
    /// judged separately so that the time between them does not dilute either.
    pub(super) fn of(record: &Record) -> Vec<Self> {
        let faults = record.outline().faults.iter().zip(&record.faults).enumerate();
        let ends = faults.filter_map(|(place, (planned, seen))| {
            let duration = planned.duration?;
            let lead = seen.confirmed?.saturating_sub(seen.underway?);
            let first = Self::part(place, Duration::ZERO..duration, "as it began");
            (lead > duration / 4)
                .then(|| [first, Self::part(place, lead..Duration::MAX, "once it was complete")])
        });
        Self::all(record.outline()).into_iter().chain(ends.flatten()).collect()
    }

    /// The windows of the plan. Planned times are used because faults that are meant to start together never quite do.
    pub(crate) fn all(outline: &Outline) -> Vec<Self> {
        let spans: Vec<Span> = outline.faults.iter().map(planned).collect();
        let on_at =
            |moment: Duration| (0..spans.len()).filter(|fault| spans[*fault].contains(&moment)).collect();
        let together: BTreeSet<Vec<usize>> = spans.iter().map(|span| on_at(span.start)).collect();
        let together = together.into_iter().map(|faults| Self { faults, part: None });
        let plateaus = outline.faults.iter().enumerate().filter_map(|(place, fault)| {
            let over = fault.ramp.as_ref()?.over;
            let duration = fault.duration?;
            (duration.saturating_sub(over) >= duration.mul_f64(LEAST_PLATEAU))
                .then(|| Self::part(place, over..Duration::MAX, "at its full value"))
        });
        let alone = (0..spans.len()).map(|fault| Self { faults: vec![fault], part: None });
        alone
            .chain(together.filter(|window| !spans.contains(&window.planned(outline))))
            .chain(plateaus)
            .collect()
    }

    /// The window's planned period, counted from the beginning of the inject phase.
    pub(crate) fn planned(&self, outline: &Outline) -> Span {
        self.common(|fault| Some(planned(&outline.faults[fault]))).unwrap_or_default()
    }

    /// The window's period in the run, or `None` if its faults were never active together.
    pub(super) fn actual(&self, record: &Record) -> Option<Span> {
        self.common(|fault| record.time_under(fault)).filter(|span| span.start <= span.end)
    }

    fn common(&self, span_of: impl Fn(usize) -> Option<Span>) -> Option<Span> {
        let whole = Duration::ZERO..Duration::MAX;
        let span =
            self.faults.iter().try_fold(whole, |span, fault| Some(intersection(&span, &span_of(*fault)?)))?;
        let Some(Part { span: part, .. }) = &self.part else { return Some(span) };
        Some(span.start.saturating_add(part.start)..span.end.min(span.start.saturating_add(part.end)))
    }

    /// Names the window in words that can follow "during" or "under" in a message.
    pub(crate) fn describe(&self, outline: &Outline) -> String {
        let names: Vec<String> =
            self.faults.iter().map(|fault| quote(&outline.faults[*fault].name)).collect();
        match (names.as_slice(), &self.part) {
            ([only], None) => format!("fault {only}"),
            ([only], Some(part)) => format!("fault {only} {}", part.words),
            (several, _) => format!("faults {} together", several.join(" and ")),
        }
    }
}
