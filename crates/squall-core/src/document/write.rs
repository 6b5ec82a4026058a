//! Writes a tree as YAML that reads back as the same tree, here and in other programs.

use serde_json::Value as Json;

use super::{Entry, Node, Value};
use crate::diagnostic::Origin;

/// Words that some YAML parsers read as a boolean or null unless they are quoted.
const KEYWORDS: [&str; 9] = ["true", "false", "null", "yes", "no", "on", "off", "y", "n"];

impl Node {
    /// Builds a tree from JSON. Every string stays a string, and keys whose value is null are left out.
    pub fn from_json(json: &Json) -> Self {
        let value = match json {
            Json::Null => Value::Null,
            Json::String(text) => Value::Scalar { text: text.as_str().into(), quoted: true },
            Json::Array(items) => Value::List(items.iter().map(Self::from_json).collect()),
            Json::Object(fields) => {
                let entry = |(key, field): (&String, &Json)| Entry {
                    key: key.clone(),
                    key_origin: Origin::Unknown,
                    node: Self::from_json(field),
                };
                Value::Map(fields.iter().filter(|(_, field)| !field.is_null()).map(entry).collect())
            }
            plain => return Self::scalar(&plain.to_string(), &Origin::Unknown),
        };
        Self { origin: Origin::Unknown, value }
    }

    /// The tree as JSON, exactly as written. Literal secrets are not masked.
    pub fn to_json(&self) -> Json {
        match &self.value {
            Value::Null => Json::Null,
            Value::Scalar { text, quoted } => {
                // `1.10` is not to become `1.1`.
                let is_faithful = |typed: &Json| !quoted && typed.to_string().as_str() == text.written();
                let typed = super::typed_scalar(text.written()).filter(is_faithful);
                typed.unwrap_or_else(|| text.written().into())
            }
            Value::List(items) => items.iter().map(Self::to_json).collect(),
            Value::Map(entries) => {
                entries.iter().map(|entry| (entry.key.clone(), entry.node.to_json())).collect()
            }
        }
    }

    /// The tree as one YAML document, without the original comments and anchors.
    pub fn to_yaml(&self) -> String {
        format!("{}\n", block(self, 0).trim_start())
    }
}

/// What follows a key or a dash whose content is indented by `depth`.
fn block(node: &Node, depth: usize) -> String {
    let line = format!("\n{}", " ".repeat(depth));
    match &node.value {
        Value::Null => " null".to_owned(),
        Value::Map(entries) if entries.is_empty() => " {}".to_owned(),
        Value::List(items) if items.is_empty() => " []".to_owned(),
        Value::Map(entries) => (entries.iter())
            .map(|entry| format!("{line}{}:{}", scalar(&entry.key, true), block(&entry.node, depth + 2)))
            .collect(),
        Value::List(items) => {
            items.iter().map(|item| format!("{line}- {}", block(item, depth + 2).trim_start())).collect()
        }
        Value::Scalar { text, .. } if depth > 0 && fits_a_literal_block(text.written()) => {
            format!(" |2{}", text.written().lines().map(|text| format!("{line}{text}")).collect::<String>())
        }
        Value::Scalar { text, quoted } => format!(" {}", scalar(text.written(), *quoted)),
    }
}

/// Formats a scalar, with quotes if needed. `is_text` keeps it from being read back as a number, a date or the like.
fn scalar(text: &str, is_text: bool) -> String {
    let can_stand_bare = text
        .strip_prefix('-')
        .unwrap_or(text)
        .starts_with(|c: char| c.is_alphanumeric() || "/.$+".contains(c))
        && text.chars().all(is_printable)
        && !text.ends_with([' ', ':'])
        && !text.contains(": ")
        && !text.contains(" #")
        && !text.starts_with("...")
        && !text.eq_ignore_ascii_case("null");
    let is_surely_text = text.starts_with(|c: char| c.is_alphabetic() || c == '/')
        && !KEYWORDS.iter().any(|word| text.eq_ignore_ascii_case(word));
    if can_stand_bare && (is_surely_text || !is_text) {
        text.to_owned()
    } else {
        format!("\"{}\"", text.chars().map(escaped).collect::<String>())
    }
}

fn is_printable(c: char) -> bool {
    c == ' ' || c.is_ascii_graphic() || c.is_alphanumeric()
}

fn fits_a_literal_block(text: &str) -> bool {
    text.strip_suffix('\n').is_some_and(|body| body.ends_with(|c: char| !c.is_whitespace()))
        && text.chars().all(|c| c == '\n' || is_printable(c))
}

fn escaped(c: char) -> String {
    match c {
        '"' | '\\' | '\n' | '\r' | '\t' => c.escape_default().to_string(),
        _ if is_printable(c) => c.to_string(),
        _ => format!("\\U{:08x}", u32::from(c)),
    }
}
