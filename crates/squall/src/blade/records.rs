//! `status` and `destroy`, for faults that are chosen as ChaosBlade chooses them.

use serde_json::Value;
use squall_compat::blade::{Record, Selection, State};
use squall_core::exit::Exit;
use squall_journal::{RunType, Status};

use crate::commands::{destroy, status};
use crate::failure::{CommandResult, Failure};
use crate::output::Output;
use crate::state::{Standing, Store};

fn record(standing: &Standing) -> Record<'_> {
    // One that acts once never becomes active, and stays a success.
    let has_acted =
        standing.active_at.is_none() && standing.effect.as_ref().is_some_and(|effect| effect.landed);
    let state = match standing.status {
        Status::Starting => State::Created,
        Status::Active => State::Success,
        Status::Undone if has_acted => State::Success,
        Status::Undone => State::Destroyed,
        Status::Failed | Status::Stuck => State::Error,
    };
    Record {
        id: &standing.id,
        name: &standing.name,
        state,
        error: standing.error.as_deref().unwrap_or_default(),
        created: standing.created_at,
        updated: standing.ended_at.or(standing.active_at).unwrap_or(standing.created_at),
    }
}

fn select(selection: &Selection) -> CommandResult<Vec<Standing>> {
    let store = Store::open()?;
    if let Some(id) = &selection.id {
        return Ok(vec![store.standing_of(id)?]);
    }
    let runs =
        store.with(|journal| journal.runs())?.into_iter().filter(|run| run.run_type == RunType::Create);
    let mut standings = runs.map(|run| store.standing(run)).collect::<CommandResult<Vec<_>>>()?;
    standings.retain(|standing| selection.takes(&record(standing)));
    if selection.is_oldest_first {
        standings.reverse();
    }
    Ok(standings.into_iter().skip(selection.skip).take(selection.most.unwrap_or(usize::MAX)).collect())
}

pub(super) async fn status(selection: &Selection, output: Output) -> CommandResult<Value> {
    let standings = select(selection)?;
    status::show(&standings, selection.id.is_some(), selection.most, output);
    let mut records = standings.iter().map(|standing| record(standing).to_json());
    Ok(if selection.id.is_some() { records.next().unwrap_or_default() } else { records.collect() })
}

pub(super) async fn destroy(selection: &Selection, forgets: bool, output: Output) -> CommandResult<Value> {
    let mut standings = select(selection)?;
    // If none is open, the newest says when it was destroyed.
    let open = standings.iter().filter(|standing| standing.is_open()).count();
    standings.sort_by_key(|standing| !standing.is_open());
    standings.truncate(open.max(1));
    let first = standings.first().ok_or_else(|| {
        Failure::error("there is no run or fault with these flags").help("`squall status` lists them")
    })?;
    let mut left = Vec::new();
    for Standing { id, .. } in &standings {
        if destroy::execute(&destroy::Args::of(id, forgets), output).await? != Exit::Success {
            left.extend(Store::open()?.standing_of(id)?.error);
        }
    }
    if left.is_empty() {
        Ok(record(first).destroyed())
    } else {
        Err(Failure::new(Exit::LeftBehind, left.join("\n")))
    }
}
