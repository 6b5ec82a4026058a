//! What can go wrong with the journal, in words that say what to do.

use std::path::PathBuf;
use std::{fmt, io};

use rusqlite::ErrorCode;
use squall_core::failed;

#[derive(Debug)]
pub enum Error {
    Damaged {
        path: PathBuf,
        why: String,
    },
    /// A newer Squall has written the journal, with a schema version that this one does not know.
    Newer {
        path: PathBuf,
        found: i64,
        known: i64,
    },
    Unusable {
        path: PathBuf,
        why: String,
    },
    /// The id, the name or the target already belongs to the run with this id.
    Taken(String),
}

impl Error {
    fn explained(&self) -> squall_core::Error {
        match self {
            Self::Damaged { path, why } => {
                failed!("the journal {} is corrupt ({why}), and was left as it is", path.display()).with_help(
                    "it may hold the undo records of faults that are still in place. Check for those by hand, \
                     then move it away together with its -wal and -shm files, or set SQUALL_HOME to another folder",
                )
            }
            Self::Newer { path, found, known } => failed!(
                "the journal {} has schema version {found}, from a newer Squall; this one knows up to {known}",
                path.display()
            )
            .with_help("upgrade Squall, or set SQUALL_HOME to another folder"),
            Self::Unusable { path, why } => failed!("cannot use the journal {}: {why}", path.display()),
            Self::Taken(run) => failed!("it is held by run {run}"),
        }
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.explained().fmt(f)
    }
}

impl From<Error> for squall_core::Error {
    fn from(error: Error) -> Self {
        error.explained()
    }
}

pub(crate) type Attempt<T> = Result<T, Cause>;

/// An error before the journal's path has been added to it.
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
    Newer { found: i64, known: i64 },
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

    /// Whether the error may mean a full disk. SQLite reports that in several ways, depending on which of its files
    /// could not grow.
    pub(crate) fn may_be_lack_of_space(&self) -> bool {
        matches!(self.code(), Some(ErrorCode::DiskFull | ErrorCode::SystemIoFailure | ErrorCode::CannotOpen))
            || matches!(self, Self::Io(error) if error.kind() == io::ErrorKind::StorageFull)
    }

    pub(crate) fn at(self, path: PathBuf) -> Error {
        let is_corrupt = matches!(self.code(), Some(ErrorCode::DatabaseCorrupt | ErrorCode::NotADatabase));
        match self {
            Self::Newer { found, known } => Error::Newer { path, found, known },
            Self::Taken(run) => Error::Taken(run),
            Self::Damaged(_) | Self::Json(_) => Error::Damaged { path, why: self.to_string() },
            _ if is_corrupt => Error::Damaged { path, why: self.to_string() },
            _ => Error::Unusable { path, why: self.to_string() },
        }
    }
}
