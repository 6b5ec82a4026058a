//! One statement or command, as the rules on calls see it.

use std::sync::LazyLock;

use regex::Regex;

use super::{DatabaseError, Dialect};
use crate::call::Census;
use crate::rule::{Call, CallAction, CallName, Fit, Matcher, Obstacle};

const LONGEST_SHAPE: usize = 160;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Role {
    /// Not a statement, but the opening of a session.
    Connect,
    /// It only steers the session or the transaction, as `BEGIN` and `SET` do.
    Control,
    Commit,
    Rollback,
    Read,
    Write,
}

#[derive(Debug)]
pub(super) struct Statement {
    pub(super) dialect: Dialect,
    /// The statement with single spaces and no comments. It holds values, and is never kept.
    pub(super) text: String,
    /// The same with `?` for each value.
    pub(super) masked: String,
    /// Its first word in capitals. For PostgreSQL's `END` and `ABORT`, that is `COMMIT` and `ROLLBACK`.
    pub(super) verb: String,
    /// What an error message calls it, such as `CREATE TABLE`.
    pub(super) command: String,
    pub(super) role: Role,
    /// Whether sending it twice does its work twice.
    pub(super) doubles: bool,
    /// Whether Redis refuses it when it is out of memory.
    pub(super) takes_memory: bool,
    /// Whether the session is in a state in which it can be made to fail.
    pub(super) can_fail: bool,
}

impl Statement {
    pub(super) fn connect(dialect: Dialect) -> Self {
        let (text, verb, command) = Default::default();
        let masked = "a new connection".to_owned();
        Self {
            dialect,
            text,
            masked,
            verb,
            command,
            role: Role::Connect,
            doubles: false,
            takes_memory: false,
            can_fail: true,
        }
    }

    fn is_write(&self) -> bool {
        self.role == Role::Write
    }

    /// The statement without its values. Lists of any length have one shape.
    pub(super) fn shape(&self) -> String {
        static LIST: LazyLock<[Regex; 2]> = LazyLock::new(|| {
            [r"\?(?: ?, ?-?\?)+", r"\(\?\)(?: ?, ?\(\?\))+"]
                .map(|list| Regex::new(list).expect("the pattern is constant"))
        });
        let values = LIST[0].replace_all(&self.masked, "?");
        let shape = LIST[1].replace_all(&values, "(?)");
        match shape.char_indices().nth(LONGEST_SHAPE) {
            Some((end, _)) => format!("{}…", &shape[..end]),
            None => shape.into_owned(),
        }
    }

    /// Counts it, unless it only steers the session, since a fault on that would say little about the caller's work.
    pub(super) fn count_in(&self, census: &Census) {
        if matches!(self.role, Role::Read | Role::Write | Role::Commit) {
            census.note(self.name(), self.role != Role::Read);
        }
    }

    /// Whether a real server could give this error for it. `is_named` says that the rule's pattern asks for its verb.
    fn may_get(&self, error: &DatabaseError, is_named: bool) -> bool {
        self.can_fail
            && match error {
                DatabaseError::ReadOnly => self.is_write(),
                DatabaseError::OutOfMemory if self.dialect == Dialect::Redis => self.takes_memory,
                DatabaseError::Shutdown => true,
                // Redis refuses the commands of a transaction as they are queued.
                _ if (self.dialect, self.role) == (Dialect::Redis, Role::Commit) => is_named,
                _ => is_named || !matches!(self.role, Role::Control | Role::Rollback),
            }
    }
}

impl Call for Statement {
    fn fit(&self, Matcher { wanted, glob }: &Matcher, action: &CallAction) -> Fit {
        let error = if let CallAction::Fail(error) = action { Some(error) } else { None };
        let is_on_connects = error == Some(&DatabaseError::TooManyConnections);
        let Some(wanted) =
            wanted.statements.as_ref().filter(|_| is_on_connects == (self.role == Role::Connect))
        else {
            return Fit::Unrelated;
        };
        if error.is_some_and(|error| !error.exists_in(self.dialect)) {
            return Fit::Blocked(Obstacle::NoSuchError);
        }
        let is_named = wanted.pattern.as_ref().is_some_and(|pattern| !pattern.starts_with('*'));
        let may_be_a_shape = wanted.pattern.as_ref().is_some_and(|pattern| pattern.contains(['?', '…']));
        let fits = |glob: &Regex| {
            glob.is_match(&self.text)
                || glob.is_match(&self.verb)
                || (may_be_a_shape && glob.is_match(&self.shape()))
        };
        let matches = glob.as_ref().is_none_or(fits)
            && wanted.writes.is_none_or(|writes| writes == self.is_write())
            && error.is_none_or(|error| self.may_get(error, is_named));
        if matches { Fit::Matches } else { Fit::Misses }
    }

    fn name(&self) -> CallName {
        CallName::Statement(self.shape())
    }
}
