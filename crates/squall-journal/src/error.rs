//! What can go wrong with the journal, in words that say what to do.

use std::io;
use std::path::PathBuf;

use rusqlite::ErrorCode;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(
        "the journal {path} is corrupt ({why}), and was left as it is\n\
         help: it may hold the undo records of faults that are still in place. Check for those by hand, \
         then move it away together with its -wal and -shm files, or set SQUALL_HOME to another folder"
    )]
    Damaged { path: PathBuf, why: String },
    #[error(
        "the journal {path} has schema version {found}, from a newer Squall; this one knows up to {}\n\
         help: upgrade Squall, or set SQUALL_HOME to another folder",
        crate::schema::VERSION
    )]
    Newer { path: PathBuf, found: i64 },
    #[error("cannot use the journal {path}: {why}")]
    Unusable { path: PathBuf, why: String },
    /// The id, name or target belongs to this run.
    #[error("it is held by run {0}")]
    Taken(String),
}

pub(crate) type Attempt<T> = Result<T, Cause>;

/// An error that does not know its journal yet.
#[derive(Debug, thiserror::Error)]
pub(crate) enum Cause {
    #[error(transparent)]
    Sql(#[from] rusqlite::Error),
    #[error("{}", squall_os::error_text(.0))]
    Io(#[from] io::Error),
    #[error("a record cannot be read")]
    Json(#[from] serde_json::Error),
    #[error("{0}")]
    Damaged(String),
    #[error("it is newer")]
    Newer(i64),
    #[error("it is taken")]
    Taken(String),
}

impl Cause {
    fn code(&self) -> Option<ErrorCode> {
        match self {
            Self::Sql(error) => error.sqlite_error_code(),
            _ => None,
        }
    }

    /// SQLite reports a full disk in several ways, depending on which of its files could not grow.
    pub(crate) fn may_be_lack_of_space(&self) -> bool {
        matches!(self.code(), Some(ErrorCode::DiskFull | ErrorCode::SystemIoFailure | ErrorCode::CannotOpen))
            || matches!(self, Self::Io(error) if error.kind() == io::ErrorKind::StorageFull)
    }

    pub(crate) fn at(self, path: PathBuf) -> Error {
        let is_corrupt = matches!(self.code(), Some(ErrorCode::DatabaseCorrupt | ErrorCode::NotADatabase));
        match self {
            Self::Newer(found) => Error::Newer { path, found },
            Self::Taken(run) => Error::Taken(run),
            Self::Damaged(_) | Self::Json(_) => Error::Damaged { path, why: self.to_string() },
            _ if is_corrupt => Error::Damaged { path, why: self.to_string() },
            _ => Error::Unusable { path, why: self.to_string() },
        }
    }
}
