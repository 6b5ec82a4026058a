//! Remembers every run, its events, and how to undo what it changed outside its own process.
//!
//! Several processes use one journal at once. File locks, which the kernel releases when a process dies, show which of
//! them are alive and which is working on a lease. Undoing never depends on a write. This crate is internal to the
//! `squall` binary and offers no stable Rust API.

mod control;
mod error;
mod events;
mod history;
mod leases;
mod runs;
mod schema;
mod side_files;

use std::fs::{self, File, OpenOptions};
use std::io::{ErrorKind, Read, Write};
use std::path::{Path, PathBuf};
use std::time::Duration;

pub use control::{Control, Lock, MeasureRequest, Receipt, Stop};
pub use error::Error;
pub use history::{
    Conclusion, LateUndo, Listed, ListedSearch, ListedTrial, SearchCommand, SearchEnding, SearchRole,
};
use jiff::Timestamp;
pub use leases::Lease;
pub use runs::{NewRun, RecordedEnd, Retention, Run, RunKey, RunType, Status};
use rusqlite::config::DbConfig;
use rusqlite::{Connection, Transaction, TransactionBehavior};

use self::error::{Attempt, Cause};
use self::side_files::SideFiles;

/// The error of a record that was ended for its owner, because that had died.
pub const RUNNER_DIED: &str = "its runner died";

const FILE: &str = "journal.db";
/// The name of a file that reserves disk space. It is deleted when the disk is full, so that an undo can still be
/// recorded.
const RESERVE: &str = "reserve";
const RESERVE_BYTES: usize = 1 << 20;
const BUSY_LIMIT: Duration = Duration::from_secs(20);

pub type Result<T> = std::result::Result<T, Error>;

pub struct Journal {
    db: Connection,
    folder: PathBuf,
    control: Control,
    side_files: SideFiles,
}

impl Drop for Journal {
    /// Skips SQLite's checkpoint on close if the write-ahead log is damaged, since that would ruin the database.
    fn drop(&mut self) {
        if self.side_files.check().is_err() {
            let _ = self.db.set_db_config(DbConfig::SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE, true);
        }
    }
}

impl Journal {
    /// Opens the journal in a folder, and creates it if it is missing. A damaged or newer journal is left untouched.
    ///
    /// Use `reopen` if this process already has the journal open: closing the file here would drop SQLite's locks.
    pub fn open(folder: &Path) -> Result<Self> {
        let open = || {
            squall_os::private_folder().recursive(true).create(folder.join(control::FOLDER))?;
            check_header(&folder.join(FILE))?;
            let mut journal = with_reserve(folder, || Self::connect(folder))?;
            with_reserve(folder, || schema::prepare(&mut journal.db, &journal.control))?;
            journal.side_files = SideFiles::note(folder);
            journal.configure()
        };
        open().map_err(|cause: Cause| cause.at(folder.join(FILE)))
    }

    /// Opens a second connection, for events. Its commits do not wait for the disk to sync.
    pub fn reopen(&self) -> Result<Self> {
        let reopen = || {
            self.side_files.check()?;
            let mut journal = Self::connect(&self.folder)?.configure()?;
            journal.side_files = self.side_files.clone();
            journal.db.pragma_update(None, "synchronous", "NORMAL")?;
            Ok(journal)
        };
        reopen().map_err(|cause| self.explain(cause))
    }

    pub fn exists(folder: &Path) -> bool {
        folder.join(FILE).exists()
    }

    pub fn control(&self) -> &Control {
        &self.control
    }

    fn connect(folder: &Path) -> Attempt<Self> {
        let db = Connection::open(folder.join(FILE))?;
        db.busy_timeout(BUSY_LIMIT)?;
        // Until the database is known to be sound, not even closing it may write to it.
        db.set_db_config(DbConfig::SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE, true)?;
        Ok(Self {
            db,
            folder: folder.to_owned(),
            control: Control::new(folder),
            side_files: SideFiles::default(),
        })
    }

    fn configure(self) -> Attempt<Self> {
        self.db.set_db_config(DbConfig::SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE, false)?;
        // A lease may hold a token, so deleted rows are overwritten. The log is kept small enough for the reserve.
        self.db.execute_batch(
            "PRAGMA synchronous = FULL; PRAGMA foreign_keys = ON; PRAGMA secure_delete = ON;
             PRAGMA wal_autocheckpoint = 128; PRAGMA journal_size_limit = 1048576;",
        )?;
        Ok(self)
    }

    /// Whether another process holds the journal's write lock for all of `patience`.
    pub fn is_write_locked(&mut self, patience: Duration) -> bool {
        let _ = self.db.busy_timeout(patience);
        let is_locked = self.db.transaction_with_behavior(TransactionBehavior::Immediate).is_err();
        let _ = self.db.busy_timeout(BUSY_LIMIT);
        is_locked
    }

    /// Recreates the file that reserves disk space. If there is no room, the journal goes on without it.
    fn restore_reserve(&self) {
        let path = self.folder.join(RESERVE);
        if let Ok(mut file) = private_file().create_new(true).open(&path)
            && file.write_all(&vec![0xa5; RESERVE_BYTES]).is_err()
        {
            let _ = fs::remove_file(path);
        }
    }

    fn read<T>(&self, query: impl FnOnce(&Connection) -> Attempt<T>) -> Result<T> {
        self.side_files.check().and_then(|()| query(&self.db)).map_err(|cause| self.explain(cause))
    }

    /// Runs one short transaction. If the disk is full, it frees the reserved space and tries again.
    fn write<T>(&mut self, mut change: impl FnMut(&Transaction) -> Attempt<T>) -> Result<T> {
        self.side_files
            .check()
            .and_then(|()| with_reserve(&self.folder, || transact(&mut self.db, &mut change)))
            .map_err(|cause| self.explain(cause))
    }

    /// Runs one short transaction that no undo depends on. It leaves the reserved space alone, and waits for another
    /// writer only for `patience`.
    fn write_if_possible(
        &mut self,
        patience: Duration,
        change: impl FnOnce(&Transaction) -> Attempt<()>,
    ) -> Result<()> {
        let _ = self.db.busy_timeout(patience);
        let written = self.side_files.check().and_then(|()| transact(&mut self.db, change));
        let _ = self.db.busy_timeout(BUSY_LIMIT);
        written.map_err(|cause| self.explain(cause))
    }

    fn explain(&self, cause: Cause) -> Error {
        cause.at(self.folder.join(FILE))
    }
}

fn transact<T>(db: &mut Connection, change: impl FnOnce(&Transaction) -> Attempt<T>) -> Attempt<T> {
    let transaction = db.transaction_with_behavior(TransactionBehavior::Immediate)?;
    let value = change(&transaction)?;
    transaction.commit()?;
    Ok(value)
}

/// The key for a new row: the current time in milliseconds, or the next higher key that is unused.
///
/// A plain counter would start again in a journal that has lost rows, while their runners still use their keys.
fn next_key(db: &Connection, table: &str) -> Attempt<i64> {
    let query = "SELECT max(?1, coalesce((SELECT seq + 1 FROM sqlite_sequence WHERE name = ?2), 1))";
    Ok(db.query_row(query, rusqlite::params![now(), table], |row| row.get(0))?)
}

fn with_reserve<T>(folder: &Path, mut attempt: impl FnMut() -> Attempt<T>) -> Attempt<T> {
    match attempt() {
        Err(cause) if cause.may_be_lack_of_space() && fs::remove_file(folder.join(RESERVE)).is_ok() => {
            attempt()
        }
        result => result,
    }
}

fn private_file() -> OpenOptions {
    let mut options = squall_os::private_file();
    options.write(true);
    options
}

/// Creates the file with access for its owner only, or checks that an existing one is a database. SQLite could
/// otherwise trust the write-ahead log of a ruined file.
fn check_header(path: &Path) -> Attempt<()> {
    const MAGIC: &[u8] = b"SQLite format 3\0";
    match private_file().create_new(true).open(path) {
        Err(error) if error.kind() == ErrorKind::AlreadyExists => {}
        made => return Ok(made.map(drop)?),
    }
    let mut header = Vec::new();
    File::open(path)?.take(MAGIC.len() as u64).read_to_end(&mut header)?;
    if header.is_empty() || header == MAGIC {
        Ok(())
    } else {
        Err(Cause::Damaged("it is not a database".into()))
    }
}

/// Times are stored as milliseconds since the epoch.
fn timestamp(milliseconds: i64) -> Timestamp {
    Timestamp::from_millisecond(milliseconds).unwrap_or_default()
}

fn now() -> i64 {
    Timestamp::now().as_millisecond()
}

#[cfg(test)]
mod tests;
