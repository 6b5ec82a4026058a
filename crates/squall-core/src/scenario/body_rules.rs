//! A probe's assertions on a response body: text, patterns and JSON values.

use std::fmt;
use std::str::FromStr;

use jsonpath_rust::parser::model::JpQuery;
use regex::bytes::{Regex, RegexBuilder};
use schemars::JsonSchema;
use serde::{Deserialize, Deserializer};
use serde_json::Value as Json;

use crate::diagnostic::Invalid;
use crate::document::OneOrMany;
use crate::secrets::Text;
use crate::words::quote;
use crate::{Error, failed};

/// Checks on the first 1 MiB of the body. All must hold.
#[derive(Clone, Default, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct BodyRules {
    /// Text that must be there.
    contains: Option<OneOrMany<Needle>>,
    /// Text that must not be there.
    not_contains: Option<OneOrMany<Needle>>,
    /// Regular expressions that must match somewhere.
    matches: Option<OneOrMany<Pattern>>,
}

impl BodyRules {
    pub(super) fn check(&self, body: &[u8]) -> Result<(), Error> {
        fn each<T>(list: &Option<OneOrMany<T>>) -> impl Iterator<Item = &T> {
            list.iter().flat_map(|list| &list.0)
        }
        let holds = |needle: &Needle| String::from_utf8_lossy(body).contains(needle.0.expose());
        if let Some(needle) = each(&self.contains).find(|needle| !holds(needle)) {
            return Err(failed!("the body does not contain {}", quote(needle.0.written())));
        }
        if let Some(needle) = each(&self.not_contains).find(|needle| holds(needle)) {
            return Err(failed!("the body contains {}", quote(needle.0.written())));
        }
        match each(&self.matches).find(|pattern| !pattern.regex.is_match(body)) {
            Some(pattern) => Err(failed!("the body does not match {}", quote(&pattern.written))),
            None => Ok(()),
        }
    }
}

/// A check on a JSON body. The path must select something, and all that it selects must pass.
#[derive(Clone, Deserialize, JsonSchema)]
pub struct JsonRule {
    /// A JSONPath, such as `$.status`.
    path: JsonPath,
    /// The value that it must have.
    #[serde(default, deserialize_with = "even_if_null")]
    #[schemars(skip_serializing)]
    equals: Option<Json>,
    /// A regular expression that its text must match.
    matches: Option<Pattern>,
}

fn even_if_null<'de, D: Deserializer<'de>>(from: D) -> Result<Option<Json>, D::Error> {
    Json::deserialize(from).map(Some)
}

impl JsonRule {
    pub(super) fn check(&self, json: &Json) -> Result<(), Error> {
        let path = quote(&self.path.written);
        let selected = self.path.select(json);
        if selected.is_empty() {
            return Err(failed!("the body has nothing at {path}"));
        }
        for value in selected {
            let same_number = |expected: &Json| {
                expected.is_f64() != value.is_f64()
                    && value.is_number()
                    && expected.as_f64() == value.as_f64()
            };
            if self.equals.as_ref().is_some_and(|expected| expected != value && !same_number(expected)) {
                let expected_text = self.equals.as_ref().is_some_and(Json::is_string) && !value.is_string();
                let hint = if expected_text {
                    ": it is not a string, so compare it without quotes or with `matches`"
                } else {
                    ""
                };
                return Err(failed!("{path} does not have the expected value{hint}"));
            }
            if let Some(pattern) = &self.matches {
                let text = value.as_str().map_or_else(|| value.to_string(), str::to_owned);
                if !pattern.regex.is_match(text.as_bytes()) {
                    return Err(failed!("{path} does not match {}", quote(&pattern.written)));
                }
            }
        }
        Ok(())
    }
}

/// Text to look for. It cannot be empty, because that would be found anywhere.
#[derive(Clone, JsonSchema)]
#[serde(transparent)]
pub(super) struct Needle(pub(super) Text);

impl<'de> Deserialize<'de> for Needle {
    fn deserialize<D: Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
        let text = Text::deserialize(from)?;
        if text.expose().is_empty() {
            return Err(serde::de::Error::custom(Invalid::new(
                "the text is empty",
                "any body would contain it",
            )));
        }
        Ok(Self(text))
    }
}

#[derive(Clone)]
pub(super) struct Pattern {
    regex: Regex,
    written: String,
}

impl Pattern {
    /// The first group of the first match, or all of that match if the pattern has no group.
    pub(super) fn extract(&self, text: &[u8]) -> Option<Vec<u8>> {
        let group = usize::from(self.regex.captures_len() > 1);
        Some(self.regex.captures(text)?.get(group)?.as_bytes().to_vec())
    }
}

impl fmt::Display for Pattern {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&quote(&self.written))
    }
}

crate::schema_of!(Pattern, { "type": "string" });

impl<'de> Deserialize<'de> for Pattern {
    fn deserialize<D: Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
        let Needle(text) = Needle::deserialize(from)?;
        let regex = RegexBuilder::new(text.expose()).size_limit(1 << 20).build().map_err(|error| {
            let error = error.to_string();
            let why = error.lines().next_back().unwrap_or_default().trim_start_matches("error: ");
            serde::de::Error::custom(Invalid::new(
                format!("{} is not a regular expression", quote(text.written())),
                why,
            ))
        })?;
        Ok(Self { regex, written: text.written().to_owned() })
    }
}

#[derive(Clone)]
pub(super) struct JsonPath {
    query: JpQuery,
    written: String,
}

impl JsonPath {
    pub(super) fn select<'a>(&self, json: &'a Json) -> Vec<&'a Json> {
        let selected = jsonpath_rust::query::js_path_process(&self.query, json).unwrap_or_default();
        selected.iter().map(|found| found.val).collect()
    }
}

impl fmt::Display for JsonPath {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&quote(&self.written))
    }
}

crate::parsed_from_text!(JsonPath, { "type": "string" });

impl FromStr for JsonPath {
    type Err = Invalid;

    fn from_str(text: &str) -> Result<Self, Invalid> {
        // The parser recurses and backtracks on brackets, so the query's size is limited.
        let is_small = text.len() <= 512 && text.matches(['[', '(']).count() <= 12;
        let query = is_small.then(|| jsonpath_rust::parser::parse_json_path(text).ok()).flatten();
        query.map(|query| Self { query, written: text.to_owned() }).ok_or_else(|| {
            let help = "begin with `$`, as in `$.items[0].id`; the limits are 512 characters and 12 brackets";
            Invalid::new(format!("{} is not a JSONPath", quote(text)), help)
        })
    }
}
