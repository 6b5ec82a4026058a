//! A service's `ready` key: how Squall can tell that the service has started.

use std::borrow::Cow;
use std::fmt;

use regex::bytes::{Regex, RegexBuilder};
use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::de::value::MapAccessDeserializer;
use serde::de::{Error as _, MapAccess, Visitor};
use serde::{Deserialize, Deserializer};

use crate::address::Upstream;
use crate::diagnostic::Invalid;
use crate::document::TEXT_OR_MAP;
use crate::output::without_ansi;
use crate::secrets::Text;
use crate::words::quote;

/// How much earlier output a match may begin in.
const LOOK_BACK: usize = 16 << 10;

#[derive(Clone, Debug)]
pub enum Ready {
    /// A URL answers with a status below 400, or an address accepts connections.
    Answers(Upstream),
    /// A shell command exits with 0.
    Command(Text),
    /// The service's output since its latest start matches.
    Log(LogPattern),
}

#[derive(Deserialize, JsonSchema)]
struct ReadyEntry {
    /// A shell command that exits with 0 once the service is ready. It has the service's folder and variables.
    command: Option<Text>,
    /// A regular expression that the service's output matches once it is ready.
    log: Option<LogPattern>,
}

impl JsonSchema for Ready {
    fn schema_name() -> Cow<'static, str> {
        "Ready".into()
    }

    fn json_schema(generator: &mut SchemaGenerator) -> Schema {
        json_schema!({ "anyOf": [generator.subschema_for::<Upstream>(), generator.subschema_for::<ReadyEntry>()] })
    }
}

impl<'de> Deserialize<'de> for Ready {
    fn deserialize<D: Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
        from.deserialize_newtype_struct(TEXT_OR_MAP, EitherForm)
    }
}

struct EitherForm;

impl<'de> Visitor<'de> for EitherForm {
    type Value = Ready;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("an address, or a map with `command` or `log`")
    }

    fn visit_newtype_struct<D: Deserializer<'de>>(self, from: D) -> Result<Ready, D::Error> {
        Upstream::deserialize(from).map(Ready::Answers)
    }

    fn visit_map<M: MapAccess<'de>>(self, map: M) -> Result<Ready, M::Error> {
        match ReadyEntry::deserialize(MapAccessDeserializer::new(map))? {
            ReadyEntry { command: Some(command), log: None } => Ok(Ready::Command(command)),
            ReadyEntry { command: None, log: Some(pattern) } => Ok(Ready::Log(pattern)),
            ReadyEntry { command: None, log: None } => Err(M::Error::missing_field("command` or `log")),
            _ => Err(M::Error::custom(Invalid::new(
                "`ready` has both `command` and `log`",
                "keep one of them",
            ))),
        }
    }
}

/// A regular expression over a service's output, in which `^` and `$` match at the ends of each line.
#[derive(Clone, Debug)]
pub struct LogPattern {
    regex: Regex,
    written: String,
}

crate::schema_of!(LogPattern, { "type": "string" });

impl LogPattern {
    fn parse(text: &Text) -> Result<Self, Invalid> {
        let shown = quote(text.written());
        let regex = RegexBuilder::new(text.expose()).multi_line(true).crlf(true).build().map_err(|_| {
            let help = r"put `\` before a bracket or another sign that is meant literally";
            Invalid::new(format!("{shown} is not a regular expression"), help)
        })?;
        if regex.is_match(b"") {
            let help = "write what the service prints once it is ready, such as `listening on`";
            return Err(Invalid::new(
                format!("{shown} matches before the service has written anything"),
                help,
            ));
        }
        Ok(Self { regex, written: text.written().to_owned() })
    }

    pub fn written(&self) -> &str {
        &self.written
    }

    /// A function that takes the output of one start chunk by chunk, and says whether it has matched so far.
    pub fn watch(&self) -> impl FnMut(&[u8]) -> bool + Send + use<> {
        let regex = self.regex.clone();
        let mut recent = Vec::new();
        let mut has_matched = false;
        move |chunk| {
            if !has_matched {
                recent.extend_from_slice(chunk);
                has_matched = regex.is_match(&without_ansi(&recent));
                // Dropping whole lines keeps `^` from matching in the middle of one.
                if let Some(excess) = recent.len().checked_sub(LOOK_BACK) {
                    let rest_of_line = recent[excess..].iter().position(|byte| *byte == b'\n');
                    recent.drain(..excess + rest_of_line.unwrap_or(0));
                }
            }
            has_matched
        }
    }
}

impl<'de> Deserialize<'de> for LogPattern {
    fn deserialize<D: Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
        Self::parse(&Text::deserialize(from)?).map_err(D::Error::custom)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_pattern_matches_across_chunks_and_colours_and_after_much_output() {
        let mut watch = LogPattern::parse(&r"^worker \d+ ready$".into()).unwrap().watch();
        assert!(!watch("not worker 1 ready\n".repeat(5_000).as_bytes()));
        assert!(!watch(b"\x1b[32mworker\x1b["));
        assert!(watch(b"0m 12 ready\r\n"));
        assert!(watch(b"more\n"));
    }
}
