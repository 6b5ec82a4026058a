//! The errors that a rule can ask for, and the words in which each database gives them.

use serde::{Deserialize, Serialize};

use super::Dialect;
use super::statement::{Role, Statement};
use crate::rule::{Call, CallName};

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum DatabaseError {
    Deadlock,
    Serialization,
    ReadOnly,
    TooManyConnections,
    Shutdown,
    Timeout,
    Loading,
    OutOfMemory,
    /// A SQLSTATE of PostgreSQL, an error number of MySQL, or the first word of an error of Redis.
    Code(String),
}

/// Each named error with its database, its code, MySQL's SQLSTATE and its message. `{}` is the statement's command.
const WORDINGS: [(DatabaseError, Dialect, &str, &str, &str); 18] = {
    use DatabaseError::*;
    use Dialect::*;
    [
        (Deadlock, Postgres, "40P01", "", "deadlock detected"),
        (Serialization, Postgres, "40001", "", "could not serialize access due to concurrent update"),
        (ReadOnly, Postgres, "25006", "", "cannot execute {} in a read-only transaction"),
        (TooManyConnections, Postgres, "53300", "", "sorry, too many clients already"),
        (Shutdown, Postgres, "57P01", "", "terminating connection due to administrator command"),
        (Timeout, Postgres, "57014", "", "canceling statement due to statement timeout"),
        (OutOfMemory, Postgres, "53200", "", "out of memory"),
        (
            Deadlock,
            Mysql,
            "1213",
            "40001",
            "Deadlock found when trying to get lock; try restarting transaction",
        ),
        (
            ReadOnly,
            Mysql,
            "1290",
            "HY000",
            "The MySQL server is running with the --read-only option so it cannot execute this statement",
        ),
        (TooManyConnections, Mysql, "1040", "08004", "Too many connections"),
        (Shutdown, Mysql, "1053", "08S01", "Server shutdown in progress"),
        (
            Timeout,
            Mysql,
            "3024",
            "HY000",
            "Query execution was interrupted, maximum statement execution time exceeded",
        ),
        (
            OutOfMemory,
            Mysql,
            "1038",
            "HY001",
            "Out of sort memory, consider increasing server sort buffer size",
        ),
        (ReadOnly, Redis, "READONLY", "", "You can't write against a read only replica."),
        (TooManyConnections, Redis, "ERR", "", "max number of clients reached"),
        // Redis closes its connections without a word.
        (Shutdown, Redis, "", "", ""),
        (Loading, Redis, "LOADING", "", "Redis is loading the dataset in memory"),
        (OutOfMemory, Redis, "OOM", "", "command not allowed when used memory > 'maxmemory'."),
    ]
};

/// One error as its database words it.
pub(super) struct Wording {
    pub(super) error: DatabaseError,
    pub(super) code: String,
    pub(super) state: &'static str,
    pub(super) message: String,
    /// The statement that gets it.
    pub(super) call: CallName,
}

impl DatabaseError {
    /// The one database whose codes have this form.
    fn dialect_of(code: &str) -> Option<Dialect> {
        let digits = code.bytes().filter(u8::is_ascii_digit).count();
        let capitals = code.bytes().filter(u8::is_ascii_uppercase).count();
        match (digits, capitals) {
            _ if digits + capitals != code.len() => None,
            (1.., _) if code.len() == 5 && !code.starts_with("00") => Some(Dialect::Postgres),
            (4, 0) if !code.starts_with('0') => Some(Dialect::Mysql),
            (0, 2..=32) => Some(Dialect::Redis),
            _ => None,
        }
    }

    /// The error with this code. A code that has a name acts as that name does. `None` if it is no database's.
    pub fn from_code(code: &str) -> Option<(Self, Dialect)> {
        let dialect = Self::dialect_of(code)?;
        let named = WORDINGS.into_iter().find(|row| (row.1, row.2) == (dialect, code) && code != "ERR");
        Some((named.map_or_else(|| Self::Code(code.to_owned()), |row| row.0), dialect))
    }

    pub fn exists_in(&self, dialect: Dialect) -> bool {
        match self {
            Self::Code(code) => Self::dialect_of(code) == Some(dialect),
            named => WORDINGS.iter().any(|row| (&row.0, row.1) == (named, dialect)),
        }
    }

    pub(super) fn ends_session(&self) -> bool {
        matches!(self, Self::Shutdown | Self::TooManyConnections)
    }

    pub(super) fn wording(&self, statement: &Statement) -> Wording {
        let row = WORDINGS.into_iter().find(|row| (&row.0, row.1) == (self, statement.dialect));
        let (code, state, message) = match (self, row) {
            (Self::Serialization, _) if statement.role == Role::Commit => {
                ("40001", "", "could not serialize access due to read/write dependencies among transactions")
            }
            (_, Some((_, _, code, state, message))) => (code, state, message),
            (Self::Code(code), _) => (code.as_str(), "HY000", "squall injected error"),
            _ => ("", "", ""),
        };
        Wording {
            error: self.clone(),
            code: code.to_owned(),
            state,
            message: message.replace("{}", &statement.command),
            call: statement.name(),
        }
    }
}

impl Wording {
    /// The same error in the words of MariaDB, where those differ from MySQL's.
    pub(super) fn for_mariadb(&mut self) {
        self.message = self.message.replace("MySQL", "MariaDB");
        if self.error == DatabaseError::Timeout {
            (self.code, self.state) = ("1969".to_owned(), "70100");
            self.message = "Query execution was interrupted (max_statement_time exceeded)".to_owned();
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_form_of_a_code_tells_its_database() {
        let code = |code: &str| DatabaseError::Code(code.to_owned());
        assert_eq!(DatabaseError::from_code("23505"), Some((code("23505"), Dialect::Postgres)));
        assert_eq!(DatabaseError::from_code("57P01"), Some((DatabaseError::Shutdown, Dialect::Postgres)));
        assert_eq!(DatabaseError::from_code("1205"), Some((code("1205"), Dialect::Mysql)));
        assert_eq!(DatabaseError::from_code("MOVED"), Some((code("MOVED"), Dialect::Redis)));
        assert_eq!(DatabaseError::from_code("ERR"), Some((code("ERR"), Dialect::Redis)));
        for bad in ["", "00000", "12", "1'; --", "BUSY\r\n"] {
            assert_eq!(DatabaseError::from_code(bad), None, "{bad}");
        }
    }
}
