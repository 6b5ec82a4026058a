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
    let mut groups = BTreeMap::new();
    for Observed { id, time, acknowledged, copies } in writes {
        let phase =
            phases.iter().rfind(|(at, _)| *at <= time.start).map_or(Phase::Steady, |(_, phase)| *phase);
        let met = on.iter().filter(|(_, on)| on.start <= time.end && time.start < on.end);
        let faults: Vec<usize> = met.map(|(fault, _)| *fault).collect();
        let (writes, first): &mut (u64, Vec<Write>) =
            groups.entry((phase, faults, acknowledged, copies.min(2))).or_default();
        *writes += 1;
        if first.len() < EXAMPLES {
            let latency = time.end.saturating_sub(time.start);
            first.push(Write { id: id.to_string(), sent: time.start, latency, copies });
        }
    }
    let groups = groups.into_iter().map(|((phase, faults, acknowledged, copies), (writes, first))| {
        WriteGroup { phase, faults, acknowledged, copies, writes, first }
    });
    groups.collect()
}
