//! Tells what happened to single writes: when each was sent, what the faults did meanwhile, and what was found.

use std::time::Duration;

use super::record::Record;
use crate::outline::Phase;
use crate::words::quote;
use crate::writes::{Example, Fate, Write, WriteGroup};

const EXAMPLES_OF_A_FATE: usize = 3;
const MOST_CALLS: usize = 3;

/// A few writes of each fate. Those that a fault's calls explain come first, and then those that met a fault.
pub(super) fn examples(record: &Record, groups: &[WriteGroup]) -> Vec<Example> {
    let of_fate = |fate: Fate| {
        let groups = groups.iter().filter(|group| group.fate() == Some(fate));
        let mut writes: Vec<_> =
            groups.flat_map(|group| group.first.iter().map(move |write| (group, write))).collect();
        writes.sort_by_cached_key(|(group, write)| {
            (touched_calls(record, write).is_empty(), group.faults.is_empty(), write.sent)
        });
        writes.truncate(EXAMPLES_OF_A_FATE);
        writes.into_iter().map(move |(group, write)| example(record, fate, group, write))
    };
    [Fate::Lost, Fate::Duplicated, Fate::Ambiguous].into_iter().flat_map(of_fate).collect()
}

fn example(record: &Record, fate: Fate, group: &WriteGroup, write: &Write) -> Example {
    let faults = group.faults.iter().filter_map(|fault| record.outline().faults.get(*fault));
    let faults: Vec<String> = faults.map(|fault| fault.name.clone()).collect();
    let found = match write.copies {
        0 => "did not find it".to_owned(),
        1 => "found it once all the same".to_owned(),
        2 => "found it twice".to_owned(),
        copies => format!("found it {copies} times"),
    };
    let story = format!(
        "Write {} was sent at {:.2}s, and {} after {:.1}ms. {}. The read-back {found}.",
        quote(&write.id),
        write.sent.as_secs_f64(),
        if group.acknowledged { "was acknowledged" } else { "failed" },
        write.latency.as_secs_f64() * 1e3,
        circumstances(record, group, write, &faults),
    );
    Example {
        id: write.id.clone(),
        fate,
        phase: group.phase,
        sent_s: write.sent.as_secs_f64(),
        latency: write.latency,
        acknowledged: group.acknowledged,
        copies: write.copies,
        faults,
        story,
    }
}

/// What the faults did while the write was under way. If none was on, it names the one that came next, because that
/// may have struck the write in a queue or in memory.
fn circumstances(record: &Record, group: &WriteGroup, write: &Write, faults: &[String]) -> String {
    let calls = touched_calls(record, write);
    if !calls.is_empty() {
        return format!("Meanwhile, {}", calls.join(", and "));
    }
    let names: Vec<String> = faults.iter().map(|name| quote(name)).collect();
    let starts = record.outline().faults.iter().zip(&record.faults);
    let waits = starts.filter_map(|(fault, seen)| Some((seen.acted?.checked_sub(write.sent)?, &fault.name)));
    match (names.as_slice(), waits.min()) {
        ([only], _) => format!("Fault {only} was on"),
        ([_, ..], _) => format!("Faults {} were on", names.join(" and ")),
        ([], Some((wait, name))) => {
            format!("Fault {} began {:.2}s after it was sent", quote(name), wait.as_secs_f64())
        }
        ([], None) if group.phase == Phase::Recover => "The faults had ended by then".to_owned(),
        ([], None) => "No fault was on".to_owned(),
    }
}

/// What the faults did to calls within the write's time, each as a clause.
fn touched_calls(record: &Record, write: &Write) -> Vec<String> {
    let finished = write.sent.saturating_add(write.latency);
    let mut clauses = Vec::new();
    for (fault, seen) in record.outline().faults.iter().zip(&record.faults) {
        let (Some(acted), Some(effect)) = (seen.acted, seen.effect) else { continue };
        // A fault starts its clock at some moment between being told to start and confirming that it has.
        let confirmed = seen.confirmed.unwrap_or(acted);
        let is_within = |after: Duration| {
            acted.saturating_add(after) <= finished && write.sent <= confirmed.saturating_add(after)
        };
        for call in effect.calls.iter().filter(|call| is_within(call.after)) {
            let clause = format!("fault {} {} {}", quote(&fault.name), call.did, quote(&call.call));
            if clauses.len() < MOST_CALLS && !clauses.contains(&clause) {
                clauses.push(clause);
            }
        }
    }
    clauses
}
