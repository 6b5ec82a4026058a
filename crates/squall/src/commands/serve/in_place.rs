//! The faults that are in place now, for the first page of `squall serve`.

use std::collections::{BTreeMap, HashMap};
use std::sync::Mutex;

use jiff::{SignedDuration, Timestamp};
use squall_core::event::{Event, EventKind};
use squall_core::fault::{Holder, Reversal};
use squall_journal::{Lease, RunType};
use squall_runner::store::{RunStatus, Store};
use squall_web::{ActiveFault, Origin};

use crate::commands::status::distance;
use crate::output::CommandResult;

/// How long a healthy run may take to store its first event.
const FIRST_EVENT_LIMIT: SignedDuration = SignedDuration::from_secs(3);

/// Remembers what has been read of each open run, so that only its new events are read.
#[derive(Default)]
pub(super) struct InPlace(Mutex<HashMap<String, Read>>);

#[derive(Default)]
struct Read {
    fault_events: Vec<Event>,
    /// How many of all the run's events have been looked at.
    seen: u32,
}

impl InPlace {
    pub(super) fn list(&self, store: &Store) -> CommandResult<Vec<ActiveFault>> {
        let mut known = squall_stream::lock(&self.0);
        let runs = store.with(|journal| journal.open_runs())?;
        known.retain(|id, _| runs.iter().any(|run| run.id == *id));
        let mut faults = Vec::new();
        for run in runs {
            let key = run.key;
            let record = store.status(run)?;
            if record.is_open() && record.pid.is_some() {
                let read = known.entry(record.id.clone()).or_default();
                let (events, seen) = store.with(|journal| journal.fault_events_after(key, read.seen))?;
                read.fault_events.extend(events);
                read.seen = seen;
                let leases = store.with(|journal| journal.leases(key))?;
                faults.extend(by_events(&record, &read.fault_events));
                faults.extend(without_events(&record, &read.fault_events, &leases));
            }
            faults.extend(stuck(&record));
        }
        Ok(faults)
    }
}

/// The faults that a living runner has begun and not yet ended.
fn by_events(record: &RunStatus, events: &[Event]) -> Vec<ActiveFault> {
    let Some(EventKind::RunStarted(start)) = events.first().map(|first| &first.kind) else {
        return Vec::new();
    };
    // For each fault, when it was confirmed to be in place, and its targets.
    let mut begun = BTreeMap::new();
    for event in events {
        match &event.kind {
            EventKind::FaultStarting { fault } => begun.insert(*fault, (None, [].as_slice())),
            EventKind::FaultUnderway { fault, targets } => begun.insert(*fault, (None, targets.as_slice())),
            EventKind::FaultStarted { fault, targets } => {
                begun.insert(*fault, (Some(event.at), targets.as_slice()))
            }
            EventKind::FaultLost { fault, .. } | EventKind::FaultEnded { fault, .. } => begun.remove(fault),
            _ => None,
        };
    }
    let faults = begun.into_iter().filter_map(|(place, (since, targets))| {
        let fault =
            start.outline.faults.get(place).filter(|fault| fault.reversal != Reversal::Irreversible)?;
        let end = since
            .zip(fault.duration)
            .and_then(|(since, length)| start.started_at.checked_add(since + length).ok());
        let deadline = match (since, end) {
            (None, _) => "starting".to_owned(),
            (_, None) if start.outline.has_command => "ends with its command".to_owned(),
            (_, Some(_)) if start.outline.has_command => {
                format!("{}, or with its command", end_in_words(end))
            }
            _ => end_in_words(end),
        };
        let name = match record.run_type == RunType::Create || fault.name == fault.kind {
            true => fault.kind.clone(),
            false => format!("{} ({})", fault.name, fault.kind),
        };
        let unnamed: Vec<_> =
            targets.iter().filter(|target| !fault.summary.contains(*target)).cloned().collect();
        let detail = match unnamed.as_slice() {
            [] => fault.summary.clone(),
            _ => format!("{}, on {}", fault.summary, unnamed.join(", ")),
        };
        Some(ActiveFault { deadline, ..entry(record, &place.to_string(), &name, detail) })
    });
    faults.collect()
}

/// The faults that are in place although no event tells of them. Events are lost on a full disk, and leases are not.
fn without_events(record: &RunStatus, events: &[Event], leases: &[Lease]) -> Vec<ActiveFault> {
    let has_begun = |place: usize| {
        events.iter().any(|event| matches!(event.kind, EventKind::FaultStarting { fault } if fault == place))
    };
    let is_untold = |lease: &&Lease| {
        lease.error.is_none() && matches!(lease.holder, Holder::Fault(place) if !has_begun(place))
    };
    let leased = leases.iter().rev().filter(is_untold).map(|lease| ActiveFault {
        deadline: end_in_words(lease.deadline),
        ..entry(record, &format!("lease-{}", lease.key), "A fault's change", lease.undo.change.clone())
    });
    let mut faults: Vec<_> = leased.collect();
    // An active fault by hand is in place even if it takes no lease.
    let is_by_hand = record.run_type == RunType::Create && record.active_at.is_some();
    if is_by_hand && faults.is_empty() && !has_begun(0) {
        let deadline = end_in_words(record.deadline);
        faults.push(ActiveFault { deadline, ..entry(record, "0", &record.kind, String::new()) });
    }
    // A scenario's fault that takes no lease leaves no other trace.
    let is_overdue = |since| Timestamp::now().duration_since(since) > FIRST_EVENT_LIMIT;
    if record.run_type == RunType::Run && events.is_empty() && record.active_at.is_some_and(is_overdue) {
        let detail = "Its events could not be stored, so any of its faults may be in place.".to_owned();
        faults.push(ActiveFault {
            deadline: "unknown".to_owned(),
            ..entry(record, "unknown", "Faults unknown", detail)
        });
    }
    faults
}

fn stuck(record: &RunStatus) -> impl Iterator<Item = ActiveFault> {
    record.left_behind.iter().enumerate().map(|(place, left)| ActiveFault {
        deadline: "not undone: run squall recover".to_owned(),
        is_stuck: true,
        ..entry(record, &format!("left-{place}"), "Left behind", format!("{}: {}", left.change, left.error))
    })
}

fn entry(record: &RunStatus, place: &str, name: &str, detail: String) -> ActiveFault {
    ActiveFault {
        id: record.id.clone(),
        place: place.to_owned(),
        origin: match record.run_type {
            RunType::Run => Origin::Run(record.name.clone()),
            RunType::Create => Origin::Command("create"),
            RunType::Prepare => Origin::Command("prepare"),
            RunType::Search => Origin::Command("find, explore or map"),
        },
        name: name.to_owned(),
        detail: detail.replace('`', ""),
        deadline: String::new(),
        is_stuck: false,
    }
}

fn end_in_words(end: Option<Timestamp>) -> String {
    match end {
        Some(end) if end < Timestamp::now() => "ending".to_owned(),
        Some(end) => format!("ends in {}", distance(end)),
        None => "no deadline".to_owned(),
    }
}
