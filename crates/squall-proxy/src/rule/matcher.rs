//! Selects calls, whatever their protocol.

use regex::Regex;

use super::action::{Reply, RequestMatch};
use crate::error::RuleError;

/// What rules can see of a call. Each protocol that reads calls implements this.
pub(crate) trait Call {
    fn method(&self) -> &str;

    fn path(&self) -> &str;

    /// Whether a header of this name, in any letter case, has exactly this value.
    fn has_header(&self, name: &str, value: &str) -> bool;

    /// Whether `reply` can be the answer to this call.
    fn accepts(&self, reply: &Reply) -> bool;
}

/// A [`RequestMatch`] with its path compiled. The default selects every call.
#[derive(Debug, Default)]
pub(super) struct Matcher {
    wanted: RequestMatch,
    path: Option<Regex>,
}

impl Matcher {
    pub(super) fn new(wanted: &RequestMatch) -> Result<Self, RuleError> {
        Ok(Self { wanted: wanted.clone(), path: wanted.path.as_deref().map(compile_glob).transpose()? })
    }

    pub(super) fn selects(&self, call: &impl Call) -> bool {
        self.wanted.method.as_ref().is_none_or(|method| method.eq_ignore_ascii_case(call.method()))
            && self.path.as_ref().is_none_or(|glob| glob.is_match(call.path()))
            && self.wanted.headers.iter().all(|(name, value)| call.has_header(name, value))
    }
}

/// A regex never backtracks, so matching takes time linear in the path.
fn compile_glob(glob: &str) -> Result<Regex, RuleError> {
    let mut pattern = String::from("(?s)^");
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
