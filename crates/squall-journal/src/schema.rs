//! The tables, and the checks that come before the first write.

use rusqlite::Connection;

use crate::error::{Attempt, Cause};
use crate::{BUSY_LIMIT, Control, transact};

/// The schema migrations. The one at index N upgrades version N to N + 1. A released migration never changes.
const STEPS: [&str; 1] = ["
    CREATE TABLE runs (
        key        INTEGER PRIMARY KEY AUTOINCREMENT, -- never reused: it names the run's lock
        id         TEXT NOT NULL UNIQUE,
        type       TEXT NOT NULL,
        name       TEXT NOT NULL,
        kind       TEXT NOT NULL,
        params     TEXT NOT NULL,
        owner      TEXT NOT NULL,
        status     TEXT NOT NULL,
        error      TEXT,
        verdict    TEXT,
        effect     TEXT,
        created_at INTEGER NOT NULL,
        active_at  INTEGER,
        deadline   INTEGER,
        ended_at   INTEGER
    ) STRICT;
    CREATE INDEX unfinished_runs ON runs (key) WHERE ended_at IS NULL;
    CREATE TABLE events (
        run   INTEGER NOT NULL REFERENCES runs ON DELETE CASCADE,
        seq   INTEGER NOT NULL,
        event TEXT NOT NULL,
        PRIMARY KEY (run, seq)
    ) STRICT, WITHOUT ROWID;
    CREATE TABLE leases ( -- only open ones
        key      INTEGER PRIMARY KEY AUTOINCREMENT,
        run      INTEGER NOT NULL REFERENCES runs,
        holder   TEXT NOT NULL,
        undo     TEXT NOT NULL,
        deadline INTEGER,
        injected INTEGER NOT NULL DEFAULT 0,
        error    TEXT
    ) STRICT;
"];

const VERSION: i64 = STEPS.len() as i64;
/// SQLite's `application_id`, "SQAL", which tells the journal from another program's database.
const APPLICATION_ID: i64 = 0x5351_414c;
/// The largest journal, in pages, that is checked in full. In a larger one only the tables that an undo needs are
/// checked.
const MOST_PAGES_CHECKED: i64 = 1_000;

pub(crate) fn prepare(db: &mut Connection, control: &Control) -> Attempt<()> {
    if version(db)? < VERSION {
        // SQLite's busy timeout does not cover changing the journal mode, so a file lock is taken.
        let _alone = control.lock_setup(BUSY_LIMIT)?;
        let from = version(db)? as usize;
        db.pragma_update(None, "journal_mode", "WAL")?;
        transact(db, |change| {
            STEPS[from..].iter().try_for_each(|step| change.execute_batch(step))?;
            change.pragma_update(None, "application_id", APPLICATION_ID)?;
            Ok(change.pragma_update(None, "user_version", VERSION)?)
        })?;
    }
    check_integrity(db)
}

fn version(db: &Connection) -> Attempt<i64> {
    let query = "SELECT user_version, application_id, (SELECT count(*) FROM sqlite_schema) FROM pragma_user_version, pragma_application_id";
    match db.query_row(query, [], |row| Ok((row.get(0)?, row.get(1)?, row.get(2)?)))? {
        (found, _, _) if found > VERSION => Err(Cause::Newer { found, known: VERSION }),
        (0, 0, 0) => Ok(0),
        (found @ 1.., APPLICATION_ID, 1i64..) => Ok(found),
        _ => Err(Cause::Damaged("it is a database, but not Squall's".into())),
    }
}

fn check_integrity(db: &Connection) -> Attempt<()> {
    let pages: i64 = db.pragma_query_value(None, "page_count", |row| row.get(0))?;
    let scopes: &[&str] = if pages <= MOST_PAGES_CHECKED { &["1"] } else { &["runs", "leases"] };
    for scope in scopes {
        if db.query_row(&format!("PRAGMA quick_check({scope})"), [], |row| row.get::<_, String>(0))? != "ok" {
            return Err(Cause::Damaged("it fails SQLite's integrity check".into()));
        }
    }
    Ok(())
}
