//! A [`RequestMatch`], checked and made fast.

use http::request::Parts;
use http::{HeaderName, HeaderValue, Method};
use regex::Regex;

use super::{RequestMatch, parse_header};
use crate::RuleError;

#[derive(Debug)]
pub(super) struct Matcher {
    method: Option<Method>,
    path: Option<Regex>,
    headers: Vec<(HeaderName, HeaderValue)>,
}

impl Matcher {
    pub(super) fn new(wanted: &RequestMatch) -> Result<Self, RuleError> {
        let parse_method = |name: &str| name.parse().map_err(|_| RuleError::Method(name.to_owned()));
        Ok(Self {
            method: wanted.method.as_deref().map(parse_method).transpose()?,
            path: wanted.path.as_deref().map(compile_glob).transpose()?,
            headers: wanted.headers.iter().map(parse_header).collect::<Result<_, _>>()?,
        })
    }

    pub(super) fn selects(&self, request: &Parts) -> bool {
        self.method
            .as_ref()
            .is_none_or(|method| method.as_str().eq_ignore_ascii_case(request.method.as_str()))
            && self.path.as_ref().is_none_or(|glob| glob.is_match(request.uri.path()))
            && self
                .headers
                .iter()
                .all(|(name, value)| request.headers.get_all(name).iter().any(|v| v == value))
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
