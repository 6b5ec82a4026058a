//! `status` and `destroy`, for faults that are chosen as ChaosBlade chooses them.

use serde_json::Value;
use squall_compat::blade::{Record, Selection, State};
use squall_core::Cause;
use squall_core::exit::Exit;
use squall_journal::{RunType, Status};
use squall_runner::store::{RunStatus, Store};
use squall_runner::{Failure, Invocation};

use super::machine::ThisMachine;
use crate::commands::{destroy, status};
use crate::output::{CommandResult, Output};

fn to_blade(record: &RunStatus) -> Record<'_> {
    // A one-shot fault never becomes active, and is still reported as a success.
    let has_acted = record.active_at.is_none() && record.effect.as_ref().is_some_and(|effect| effect.landed);
    let state = match record.status {
        Status::Starting => State::Created,
        Status::Active => State::Success,
        Status::Undone if has_acted => State::Success,
        Status::Undone => State::Destroyed,
        Status::Failed | Status::Stuck => State::Error,
    };
    Record {
        id: &record.id,
        name: &record.name,
        state,
        error: record.error.as_deref().unwrap_or_default(),
        created: record.created_at,
        updated: record.ended_at.or(record.active_at).unwrap_or(record.created_at),
    }
}

fn select(selection: &Selection, invocation: &Invocation) -> CommandResult<Vec<RunStatus>> {
    let store = Store::open(invocation)?;
    if let Some(id) = &selection.id {
        return Ok(vec![store.status_of(id)?]);
    }
    let runs =
        store.with(|journal| journal.runs())?.into_iter().filter(|run| run.run_type == RunType::Create);
    let mut statuses = runs.map(|run| store.status(run)).collect::<CommandResult<Vec<_>>>()?;
    statuses.retain(|record| selection.takes(&to_blade(record)));
    if selection.is_oldest_first {
        statuses.reverse();
    }
    Ok(statuses.into_iter().skip(selection.skip).take(selection.most.unwrap_or(usize::MAX)).collect())
}

pub(super) async fn status(
    selection: &Selection,
    invocation: &Invocation,
    output: Output,
) -> CommandResult<Value> {
    let mut statuses = select(selection, invocation)?;
    Store::open(invocation)?.refresh_effects(&mut statuses).await?;
    status::show(&statuses, selection.id.is_some(), selection.most, output);
    let mut records = statuses.iter().map(|record| to_blade(record).to_json(&ThisMachine));
    Ok(if selection.id.is_some() { records.next().unwrap_or_default() } else { records.collect() })
}

pub(super) async fn destroy(
    selection: &Selection,
    forgets: bool,
    invocation: &Invocation,
    output: Output,
) -> CommandResult<Value> {
    let mut statuses = select(selection, invocation)?;
    // If none is open, the newest says when it was destroyed.
    let open = statuses.iter().filter(|record| record.is_open()).count();
    statuses.sort_by_key(|record| !record.is_open());
    statuses.truncate(open.max(1));
    let first = statuses.first().ok_or_else(|| {
        Failure::error("there is no run or fault with these flags")
            .because(Cause::NoSuchRun)
            .help("`squall status` lists them")
    })?;
    let mut left = Vec::new();
    for RunStatus { id, .. } in &statuses {
        if destroy::execute(&destroy::Args::of(id, forgets), invocation, output).await? != Exit::Success {
            left.extend(Store::open(invocation)?.status_of(id)?.error);
        }
    }
    if left.is_empty() {
        Ok(to_blade(first).destroyed())
    } else {
        Err(Failure::new(Exit::LeftBehind, left.join("\n")))
    }
}

/// The ids of the faults that the new one with this id takes the place of.
pub(super) fn replaced_by(
    id: &str,
    selection: &Selection,
    invocation: &Invocation,
) -> CommandResult<Vec<String>> {
    // A fault whose id is taken will be refused.
    if Store::open(invocation)?.with(|journal| journal.runs())?.iter().any(|run| run.id == id) {
        return Ok(Vec::new());
    }
    let open = select(selection, invocation)?.into_iter().filter(RunStatus::is_open);
    Ok(open.map(|record| record.id).collect())
}
