//! The record of each run: what it is, which process runs it, and its status.

use std::time::Duration;

use jiff::Timestamp;
use rusqlite::{Connection, OptionalExtension, Row, ToSql, params};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use squall_core::fault::Effect;
use squall_core::result::Verdict;
use squall_os::ProcessId;

use crate::error::{Attempt, Cause};
use crate::history::{self, SearchRole};
use crate::{Journal, Lock, Result, next_key, now, timestamp};

/// The most runs that `prune` deletes in one transaction, so that each stays short.
const MOST_PRUNED: u32 = 20;

/// A run's number in this journal. Unlike its id, it is never used again.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct RunKey(pub i64);

/// The command that began a run.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum RunType {
    Run,
    Create,
    Prepare,
    /// The proxies and services of a `find` or an `explore`, whose trials are runs of their own.
    Search,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Status {
    Starting,
    Active,
    Undone,
    Failed,
    /// An undo has failed. This status is never stored, since it follows from a lease that is still open.
    Stuck,
}

pub struct NewRun {
    pub id: String,
    pub run_type: RunType,
    pub name: String,
    pub kind: String,
    /// The parameters, with secrets masked.
    pub params: Value,
    /// `None` for a run that is no part of a search.
    pub role: Option<SearchRole>,
}

#[derive(Clone, Debug)]
pub struct Run {
    pub key: RunKey,
    pub id: String,
    pub run_type: RunType,
    pub name: String,
    pub kind: String,
    pub params: Value,
    pub owner: ProcessId,
    /// The status as it was last written. It is out of date if the owner has died since.
    pub status: Status,
    pub error: Option<String>,
    pub verdict: Option<Verdict>,
    pub effect: Option<Effect>,
    pub created_at: Timestamp,
    pub active_at: Option<Timestamp>,
    pub deadline: Option<Timestamp>,
    pub ended_at: Option<Timestamp>,
}

pub struct RecordedEnd {
    pub status: Status,
    pub error: Option<String>,
    pub verdict: Option<Verdict>,
}

/// Which finished runs to keep: the newest `runs`, of those no older than `age`. Trials are counted apart, so
/// that a long search does not push other runs out.
#[derive(Clone, Copy)]
pub struct Retention {
    pub runs: u32,
    pub age: Duration,
}

impl Journal {
    /// Records a run of this process, which counts as alive for as long as it holds the lock.
    ///
    /// The error is `Taken` if the id is in use, or for a prepared proxy, its name.
    pub fn begin_run(&mut self, run: &NewRun, owner: &ProcessId) -> Result<(RunKey, Lock)> {
        let control = self.control.clone();
        let begun = self.write(|change| {
            let clash = "SELECT id FROM runs WHERE id = ?1 OR (type = 'prepare' AND ?2 = 'prepare' AND name = ?3 AND ended_at IS NULL)";
            if let Some(id) = change.query_row(clash, params![run.id, word(run.run_type), run.name], |row| row.get(0)).optional()? {
                return Err(Cause::Taken(id));
            }
            if run.run_type == RunType::Prepare {
                control.make_socket_folder()?;
            }
            let key = RunKey(next_key(change, "runs")?);
            change.execute(
                "INSERT INTO runs (key, id, type, name, kind, params, owner, status, created_at) VALUES (?, ?, ?, ?, ?, ?, ?, 'starting', ?)",
                params![key.0, run.id, word(run.run_type), run.name, run.kind, run.params.to_string(), serde_json::to_string(owner)?, now()],
            )?;
            if let Some(role) = &run.role {
                history::record_role(change, key, role)?;
            }
            Ok((key, control.lock_new_run(key)?))
        })?;
        self.restore_reserve();
        Ok(begun)
    }

    pub fn mark_active(&mut self, run: RunKey, deadline: Option<Timestamp>) -> Result<()> {
        let update = "UPDATE runs SET status = 'active', active_at = ?, deadline = ? WHERE key = ? AND status = 'starting'";
        self.write(|change| {
            Ok(change
                .execute(update, params![now(), deadline.map(Timestamp::as_millisecond), run.0])
                .map(drop)?)
        })
    }

    /// Records the end of a run. Only the first call for a run counts.
    pub fn end_run(&mut self, run: RunKey, ending: &RecordedEnd) -> Result<()> {
        let update = "UPDATE runs SET status = ?, error = ?, verdict = ?, ended_at = ? WHERE key = ? AND ended_at IS NULL";
        let values = params![word(ending.status), ending.error, ending.verdict.map(word), now(), run.0];
        self.write(|change| Ok(change.execute(update, values).map(drop)?))?;
        self.control.forget_run(run);
        Ok(())
    }

    pub fn run(&self, id: &str) -> Result<Option<Run>> {
        Ok(self.read(|db| select(db, "id = ?", &[&id]))?.pop())
    }

    /// All runs, the newest first, as in every list of runs.
    pub fn runs(&self) -> Result<Vec<Run>> {
        self.read(|db| select(db, "true", &[]))
    }

    /// The runs that have not ended, or have a lease open.
    pub fn open_runs(&self) -> Result<Vec<Run>> {
        self.read(|db| select(db, "ended_at IS NULL OR key IN (SELECT run FROM leases)", &[]))
    }

    /// Drops old history. A run that has not ended, or has a lease open, is never dropped.
    pub fn prune(&mut self, keep: Retention) -> Result<()> {
        // Pruning is what makes room on a full disk, so it must go on without the history.
        let _ = self.prepare_history();
        let too_old = now().saturating_sub(i64::try_from(keep.age.as_millis()).unwrap_or(i64::MAX));
        let delete = "DELETE FROM runs WHERE key IN (
            SELECT key FROM runs WHERE ended_at IS NOT NULL AND key NOT IN (SELECT run FROM leases) AND (ended_at < ?1
                OR key IN (SELECT run FROM trials WHERE search NOT IN (SELECT key FROM runs))
                OR key IN (SELECT key FROM (
                    SELECT key, row_number() OVER (
                        PARTITION BY key IN (SELECT run FROM trials) ORDER BY ended_at DESC, key DESC) AS place
                    FROM runs WHERE ended_at IS NOT NULL) WHERE place > ?2))
            ORDER BY key LIMIT ?3)";
        while self.write(|change| {
            Ok(history::prepare(change, delete)?.execute(params![too_old, keep.runs, MOST_PRUNED])?)
        })? == MOST_PRUNED as usize
        {}
        Ok(())
    }
}

fn select(db: &Connection, condition: &str, values: &[&dyn ToSql]) -> Attempt<Vec<Run>> {
    let mut query = db.prepare(&format!("SELECT * FROM runs WHERE {condition} ORDER BY key DESC"))?;
    query.query_and_then(values, from_row)?.collect()
}

fn from_row(row: &Row) -> Attempt<Run> {
    let text = |column: &str| row.get::<_, String>(column);
    let optional = |column: &str| row.get::<_, Option<String>>(column);
    let time = |column: &str| row.get::<_, Option<i64>>(column).map(|time| time.map(timestamp));
    Ok(Run {
        key: RunKey(row.get("key")?),
        id: text("id")?,
        run_type: from_word(text("type")?)?,
        name: text("name")?,
        kind: text("kind")?,
        params: serde_json::from_str(&text("params")?)?,
        owner: serde_json::from_str(&text("owner")?)?,
        status: from_word(text("status")?)?,
        error: optional("error")?,
        verdict: optional("verdict")?.map(from_word).transpose()?,
        effect: optional("effect")?.as_deref().map(serde_json::from_str).transpose()?,
        created_at: timestamp(row.get("created_at")?),
        active_at: time("active_at")?,
        deadline: time("deadline")?,
        ended_at: time("ended_at")?,
    })
}

/// The name of an enum variant, as it is serialised to JSON.
pub(crate) fn word(value: impl Serialize) -> Option<String> {
    serde_json::to_value(value).ok()?.as_str().map(str::to_owned)
}

pub(crate) fn from_word<T: DeserializeOwned>(word: String) -> serde_json::Result<T> {
    serde_json::from_value(Value::String(word))
}
