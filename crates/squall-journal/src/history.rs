//! What is kept only to be shown later: searches with their trials, and undos that succeeded after they had failed.
//!
//! These tables are outside the schema's version, and the first write that needs them adds them. An older Squall that
//! shares the journal, such as a watchdog that is still retrying an undo, therefore goes on working, and its pruning
//! clears them through their foreign keys. They read as empty while they are missing. A record's role is stored together
//! with the record, and so may use the reserved disk space. No other write here does, so a full disk can lose it.

use std::time::Duration;

use jiff::Timestamp;
use rusqlite::{CachedStatement, Connection, OptionalExtension, Row, params};
use serde::{Deserialize, Serialize};
use squall_core::result::Verdict;

use crate::error::Attempt;
use crate::runs::{from_word, word};
use crate::{BUSY_LIMIT, Journal, Result, RunKey, RunType, now, timestamp};

/// How long a write waits for another writer if it would hold up a command's start or the next undo.
const BRIEF_WAIT: Duration = Duration::from_secs(1);

const TABLES: &str = "
    CREATE TABLE IF NOT EXISTS searches (
        run     INTEGER PRIMARY KEY REFERENCES runs ON DELETE CASCADE,
        command TEXT, -- null if an older Squall made the search
        vary    TEXT,
        ending  TEXT,
        verdict TEXT,
        summary TEXT,
        report  TEXT
    ) STRICT;
    CREATE TABLE IF NOT EXISTS trials (
        run     INTEGER PRIMARY KEY REFERENCES runs ON DELETE CASCADE,
        search  INTEGER NOT NULL, -- no foreign key, since a trial with an open lease outlives its search
        label   TEXT,
        verdict TEXT
    ) STRICT;
    CREATE TABLE IF NOT EXISTS late_undos (
        run    INTEGER NOT NULL REFERENCES runs ON DELETE CASCADE,
        change TEXT NOT NULL,
        at     INTEGER NOT NULL
    ) STRICT;
";

/// Stands in for the tables, at the start of a statement.
const EMPTY_TABLES: &str = "WITH
    searches (run, command, vary, ending, verdict, summary, report) AS (SELECT 0, 0, 0, 0, 0, 0, 0 WHERE false),
    trials (run, search, label, verdict) AS (SELECT 0, 0, 0, 0 WHERE false),
    late_undos (run, change, at) AS (SELECT 0, 0, 0 WHERE false)";

/// Links the trials that an older Squall recorded as plain runs. They are the runs of the same scenario that the
/// search's own process began while the search went on. Keys are times, so their range only keeps the join short.
const ADOPT_TRIALS: &str = "
    INSERT OR IGNORE INTO trials (run, search)
        SELECT trial.key, search.key FROM runs AS search CROSS JOIN runs AS trial
        WHERE search.type = 'search' AND search.key NOT IN (SELECT run FROM searches WHERE command IS NOT NULL)
            AND trial.key > search.key AND trial.key <= coalesce(search.ended_at, 1 << 62)
            AND trial.created_at <= coalesce(search.ended_at, 1 << 62)
            AND trial.type = 'run' AND trial.owner = search.owner AND trial.name = search.name;
    INSERT OR IGNORE INTO searches (run) SELECT key FROM runs WHERE key IN (SELECT search FROM trials);
";

/// The part that a new record plays in a search.
pub enum SearchRole {
    Search(SearchCommand),
    /// `label` says what the trial tries, such as `slow.delay=475ms`.
    Trial {
        search: RunKey,
        label: String,
    },
}

#[derive(Clone, Debug, PartialEq)]
pub enum SearchCommand {
    /// `vary` is written as `--vary` takes it.
    Find {
        vary: String,
    },
    Explore,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum SearchEnding {
    Completed,
    Interrupted,
    Failed,
    /// A change of the search, or of one of its trials, could not be undone.
    LeftBehind,
}

/// What came of a search.
#[derive(Clone, Debug, PartialEq)]
pub struct Conclusion {
    pub ending: SearchEnding,
    /// `None` for a search without a result, and for a boundary, which is neither good nor bad.
    pub verdict: Option<Verdict>,
    pub summary: String,
}

/// A scenario's run or a search, with only what a list of them shows.
pub struct Listed {
    pub key: RunKey,
    pub id: String,
    pub name: String,
    pub error: Option<String>,
    pub verdict: Option<Verdict>,
    pub has_events: bool,
    pub created_at: Timestamp,
    pub ended_at: Option<Timestamp>,
    /// `None` unless the run is a trial.
    pub trial: Option<ListedTrial>,
}

pub struct ListedTrial {
    /// The id of its search. `None` once that has been pruned.
    pub search: Option<String>,
    /// `None` if an older Squall made the trial.
    pub label: Option<String>,
    /// What the search made of the trial, which also knows whether the system recovered afterwards. `None` if the
    /// search has not used the run, or if an older Squall made it.
    pub verdict: Option<Verdict>,
}

pub struct ListedSearch {
    pub record: Listed,
    /// `None` if an older Squall made the search, which kept neither this nor the conclusion.
    pub command: Option<SearchCommand>,
    pub conclusion: Option<Conclusion>,
    /// The changes of the search and of its trials that are overdue and still in place.
    pub left_behind: Vec<String>,
}

/// A change that was left behind when its undo was due, and has been undone since.
pub struct LateUndo {
    pub change: String,
    pub at: Timestamp,
}

impl Journal {
    /// Adds the tables of the history, and links the trials of older searches. If that fails, those trials are listed
    /// as plain runs.
    pub fn prepare_history(&mut self) -> Result<()> {
        self.write_if_possible(BRIEF_WAIT, |change| {
            change.execute_batch(TABLES)?;
            Ok(change.execute_batch(ADOPT_TRIALS)?)
        })
    }

    /// Records what came of a search, with its JSON report if it has one.
    pub fn conclude_search(&mut self, search: RunKey, end: &Conclusion, report: Option<&str>) -> Result<()> {
        let update = "UPDATE searches SET ending = ?, verdict = ?, summary = ?, report = ? WHERE run = ?";
        let values = params![word(end.ending), end.verdict.map(word), end.summary, report, search.0];
        self.write_if_possible(BUSY_LIMIT, |change| Ok(change.execute(update, values).map(drop)?))
    }

    /// Records what a search made of the trial with this id.
    pub fn conclude_trial(&mut self, id: &str, verdict: Verdict) -> Result<()> {
        let update = "UPDATE trials SET verdict = ? WHERE run = (SELECT key FROM runs WHERE id = ?)";
        self.write_if_possible(BUSY_LIMIT, |change| {
            Ok(change.execute(update, params![word(verdict), id]).map(drop)?)
        })
    }

    /// The runs of scenarios, trials included.
    pub fn listed_runs(&self) -> Result<Vec<Listed>> {
        let query = format!(
            "SELECT {LISTED}, trials.run, search.id, trials.label, trials.verdict
             FROM runs LEFT JOIN trials ON trials.run = runs.key LEFT JOIN runs AS search ON search.key = trials.search
             WHERE runs.type = ?"
        );
        let run = |row: &Row| {
            let verdict = row.get::<_, Option<String>>(11)?.map(from_word).transpose()?;
            let trial = ListedTrial { search: row.get(9)?, label: row.get(10)?, verdict };
            Ok(Listed { trial: row.get::<_, Option<i64>>(8)?.map(|_| trial), ..listed(row)? })
        };
        self.read(|db| prepare(db, &query)?.query_and_then([word(RunType::Run)], run)?.collect())
    }

    pub fn listed_searches(&self) -> Result<Vec<ListedSearch>> {
        let query = format!(
            "SELECT {LISTED}, command, vary, ending, searches.verdict, summary
             FROM searches JOIN runs ON runs.key = searches.run"
        );
        let overdue = "SELECT coalesce(trials.search, leases.run), undo ->> '$.change'
            FROM leases JOIN runs ON runs.key = leases.run LEFT JOIN trials ON trials.run = leases.run
            WHERE leases.error IS NOT NULL OR runs.ended_at IS NOT NULL ORDER BY leases.key";
        let overdue: Vec<(i64, String)> = self.read(|db| {
            prepare(db, overdue)?.query_and_then([], |row| Ok((row.get(0)?, row.get(1)?)))?.collect()
        })?;
        let search = |row: &Row| {
            let text = |column: usize| row.get::<_, Option<String>>(column);
            let command = match (text(8)?.as_deref(), text(9)?) {
                (Some("find"), Some(vary)) => Some(SearchCommand::Find { vary }),
                (Some("explore"), _) => Some(SearchCommand::Explore),
                _ => None,
            };
            let verdict = text(11)?.map(from_word).transpose()?;
            let summary = text(12)?.unwrap_or_default();
            let ending = text(10)?.map(from_word).transpose()?;
            let conclusion = ending.map(|ending| Conclusion { ending, verdict, summary });
            let record = listed(row)?;
            let own = overdue.iter().filter(|(search, _)| *search == record.key.0);
            let left_behind = own.map(|(_, change)| change.clone()).collect();
            Ok(ListedSearch { record, command, conclusion, left_behind })
        };
        self.read(|db| prepare(db, &query)?.query_and_then([], search)?.collect())
    }

    /// The JSON report of the search with this id.
    pub fn search_report(&self, id: &str) -> Result<Option<String>> {
        let query = "SELECT report FROM searches WHERE run = (SELECT key FROM runs WHERE id = ?)";
        self.read(|db| Ok(prepare(db, query)?.query_row([id], |row| row.get(0)).optional()?.flatten()))
    }

    pub fn late_undos(&self, run: RunKey) -> Result<Vec<LateUndo>> {
        let undo = |row: &Row| Ok(LateUndo { change: row.get(0)?, at: timestamp(row.get(1)?) });
        self.read(|db| {
            prepare(db, "SELECT change, at FROM late_undos WHERE run = ?")?
                .query_and_then([run.0], undo)?
                .collect()
        })
    }

    pub(crate) fn record_late_undo(&mut self, run: RunKey, what: &str) -> Result<()> {
        self.write_if_possible(BRIEF_WAIT, |change| {
            change.execute_batch(TABLES)?;
            Ok(change
                .execute("INSERT INTO late_undos VALUES (?, ?, ?)", params![run.0, what, now()])
                .map(drop)?)
        })
    }
}

/// Prepares a statement that reads the history's tables, which may not have been added yet.
pub(crate) fn prepare<'a>(db: &'a Connection, statement: &str) -> Attempt<CachedStatement<'a>> {
    let has_tables = db.prepare_cached("SELECT 1 FROM sqlite_schema WHERE name = 'trials'")?.exists([])?;
    Ok(db.prepare_cached(&format!("{} {statement}", if has_tables { "" } else { EMPTY_TABLES }))?)
}

/// Stores a new record's role, in the transaction that adds the record.
pub(crate) fn record_role(db: &Connection, run: RunKey, role: &SearchRole) -> Attempt<()> {
    db.execute_batch(TABLES)?;
    let search = "INSERT INTO searches (run, command, vary) VALUES (?, ?, ?)";
    match role {
        SearchRole::Search(SearchCommand::Find { vary }) => {
            db.execute(search, params![run.0, "find", vary])?
        }
        SearchRole::Search(SearchCommand::Explore) => {
            db.execute(search, params![run.0, "explore", None::<&str>])?
        }
        SearchRole::Trial { search, label } => db.execute(
            "INSERT INTO trials (run, search, label) VALUES (?, ?, ?)",
            params![run.0, search.0, label],
        )?,
    };
    Ok(())
}

/// The columns that [`listed`] reads.
const LISTED: &str = "runs.key, runs.id, runs.name, runs.error, runs.verdict,
    runs.verdict IS NOT NULL OR EXISTS (SELECT 1 FROM events WHERE events.run = runs.key), runs.created_at, runs.ended_at";

fn listed(row: &Row) -> Attempt<Listed> {
    Ok(Listed {
        key: RunKey(row.get(0)?),
        id: row.get(1)?,
        name: row.get(2)?,
        error: row.get(3)?,
        verdict: row.get::<_, Option<String>>(4)?.map(from_word).transpose()?,
        has_events: row.get(5)?,
        created_at: timestamp(row.get(6)?),
        ended_at: row.get::<_, Option<i64>>(7)?.map(timestamp),
        trial: None,
    })
}
