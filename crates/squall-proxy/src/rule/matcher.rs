//! Selects calls, whatever their protocol.

use regex::Regex;
use serde::{Deserialize, Serialize};

use super::action::{CallAction, RequestMatch};
use super::stats::Obstacle;
use crate::error::RuleError;

/// What rules can see of a call. Each protocol that reads calls implements this.
pub(crate) trait Call {
    fn fit(&self, matcher: &Matcher, action: &CallAction) -> Fit;

    fn name(&self) -> CallName;
}

/// How a call relates to one rule.
pub(crate) enum Fit {
    /// The rule is about another sort of call, and does not count this one.
    Unrelated,
    Misses,
    Matches,
    /// The rule can do nothing in this call's protocol.
    Blocked(Obstacle),
}

/// What a call is called in a report.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum CallName {
    /// `path` is as the client sent it, and may hold ids and secrets.
    Request { method: String, path: String, is_grpc: bool },
    /// The shape of a statement, which holds no value.
    Statement(String),
}

impl CallName {
    /// The name in words. `route_of` takes the ids and secrets out of a path, given whether it is that of a gRPC call.
    pub fn spell(&self, route_of: fn(&str, bool) -> String) -> String {
        match self {
            Self::Request { method, path, is_grpc } => format!("{method:.16} {}", route_of(path, *is_grpc)),
            Self::Statement(shape) => shape.clone(),
        }
    }
}

/// A [`RequestMatch`] with its glob compiled.
#[derive(Debug, Default)]
pub(crate) struct Matcher {
    pub(crate) wanted: RequestMatch,
    /// The glob on the path or on the statement.
    pub(crate) glob: Option<Regex>,
}

impl Matcher {
    pub(super) fn new(wanted: &RequestMatch) -> Result<Self, RuleError> {
        let glob = match &wanted.statements {
            None => wanted.path.as_deref().map(|path| compile_glob("(?s)", path)),
            // Statements are compared with single spaces, and without their semicolon.
            Some(statements) => statements.pattern.as_deref().map(|pattern| {
                let words: Vec<&str> = pattern.trim().trim_end_matches(';').split_whitespace().collect();
                compile_glob("(?si)", &words.join(" "))
            }),
        };
        Ok(Self { wanted: wanted.clone(), glob: glob.transpose()? })
    }
}

/// A regex never backtracks, so matching takes time linear in the text.
fn compile_glob(flags: &str, glob: &str) -> Result<Regex, RuleError> {
    let mut pattern = format!("{flags}^");
    for character in glob.chars() {
        match character {
            '*' => pattern.push_str(".*"),
            '?' => pattern.push('.'),
            literal => pattern.push_str(&regex::escape(literal.encode_utf8(&mut [0; 4]))),
        }
    }
    pattern.push('$');
    Regex::new(&pattern).map_err(|_| RuleError::PathTooLong)
}
