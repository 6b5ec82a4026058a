//! Sorts a ledger's writes into the groups that are logged.

use std::collections::BTreeMap;
use std::ops::Range;
use std::time::Duration;

use super::{SampleId, Write, WriteGroup};
use crate::event::{Event, EventKind};
use crate::outline::Phase;

const EXAMPLES: usize = 3;

/// One write, and how often the read-back listed it.
pub struct Observed {
    pub id: SampleId,
    /// When it was under way, counted from the start of the run.
    pub time: Range<Duration>,
    pub acknowledged: bool,
    /// Whether it got a 302 or 303.
    pub redirected: bool,
    pub copies: u32,
}

/// Groups writes, which must come in the order in which they were sent. `events` are those of the run so far.
pub fn group(writes: impl Iterator<Item = Observed>, events: &[Event]) -> Vec<WriteGroup> {
    let mut phases = Vec::new();
    let mut on = BTreeMap::<usize, Range<Duration>>::new();
    for event in events {
        match &event.kind {
            EventKind::PhaseStarted { phase } => phases.push((event.at, *phase)),
            EventKind::FaultStarting { fault } => _ = on.insert(*fault, event.at..Duration::MAX),
            EventKind::FaultEnded { fault, .. } => _ = on.entry(*fault).and_modify(|on| on.end = event.at),
            _ => {}
        }
    }
    let turns = turns(events);
    let mut groups = BTreeMap::new();
    for Observed { id, time, acknowledged, redirected, copies } in writes {
        let phase =
            phases.iter().rfind(|(at, _)| *at <= time.start).map_or(Phase::Steady, |(_, phase)| *phase);
        let met = on.iter().filter(|(_, on)| on.start <= time.end && time.start < on.end);
        let faults: Vec<usize> = met.map(|(fault, _)| *fault).collect();
        let stretch = turns.partition_point(|turn| *turn <= time.start);
        let key = (phase, stretch, faults, acknowledged, redirected && !acknowledged, copies.min(2));
        let (writes, first): &mut (u64, Vec<Write>) = groups.entry(key).or_default();
        *writes += 1;
        if first.len() < EXAMPLES {
            let latency = time.end.saturating_sub(time.start);
            first.push(Write { id: id.to_string(), sent: time.start, latency, copies });
        }
    }
    let groups =
        groups.into_iter().map(|((phase, _, faults, acknowledged, redirected, copies), (writes, first))| {
            WriteGroup { phase, faults, acknowledged, redirected, copies, writes, first }
        });
    groups.collect()
}

/// The moments, in order, at which the time under a fault may begin or end.
fn turns(events: &[Event]) -> Vec<Duration> {
    let mut planned = &[][..];
    let mut turns = Vec::new();
    for event in events {
        match &event.kind {
            EventKind::RunStarted(start) => planned = start.outline.faults.as_slice(),
            EventKind::FaultStarted { fault, .. } => {
                let duration = planned.get(*fault).and_then(|fault| fault.duration);
                turns.extend([event.at, event.at.saturating_add(duration.unwrap_or_default())]);
            }
            EventKind::FaultStarting { .. }
            | EventKind::FaultUnderway { .. }
            | EventKind::FaultEnded { .. }
            | EventKind::Aborted { .. } => turns.push(event.at),
            _ => {}
        }
    }
    turns.sort_unstable();
    turns
}
