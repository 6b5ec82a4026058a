//! The faults that are in place now, for the first page of `squall serve`.

use std::collections::BTreeMap;

use jiff::Timestamp;
use squall_core::event::{Event, EventKind};
use squall_core::fault::Reversal;
use squall_journal::RunType;
use squall_runner::store::{RunStatus, Store};
use squall_web::{ActiveFault, Origin};

use crate::commands::status::distance;
use crate::output::CommandResult;

pub(super) fn list(store: &Store) -> CommandResult<Vec<ActiveFault>> {
    let mut faults = Vec::new();
    for run in store.with(|journal| journal.open_runs())? {
        let key = run.key;
        let record = store.status(run)?;
        if record.is_open() && record.pid.is_some() {
            faults.extend(in_place(&record, &store.with(|journal| journal.fault_events(key))?));
        }
        faults.extend(stuck(&record));
    }
    Ok(faults)
}

/// The faults that a living runner has begun and not yet ended.
fn in_place(record: &RunStatus, events: &[Event]) -> Vec<ActiveFault> {
    let Some(EventKind::RunStarted(start)) = events.first().map(|first| &first.kind) else {
        // Its events cannot be written on a full disk, but an active fault by hand is known to be in place.
        let is_known = record.run_type == RunType::Create && record.active_at.is_some();
        let fault = || ActiveFault {
            deadline: end_in_words(record.deadline),
            ..entry(record, "0", &record.kind, String::new())
        };
        return is_known.then(fault).into_iter().collect();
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
        let deadline = match since {
            None => "starting".to_owned(),
            Some(_) if start.outline.has_command => "ends with its command".to_owned(),
            Some(since) => end_in_words(
                fault.duration.and_then(|length| start.started_at.checked_add(since + length).ok()),
            ),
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
