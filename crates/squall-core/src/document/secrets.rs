//! Finds the values of a document in which a secret is written out.

use std::sync::LazyLock;

use regex::Regex;

use super::{Node, Value};
use crate::diagnostic::Origin;
use crate::secrets::{holds_secret, is_secret_flag, names_a_secret};

/// Keys that hold label selectors, or say where to capture values. Neither is a secret, whatever its name.
const SELECTORS: [&str; 3] = ["labels", "nodeLabels", "capture"];
/// Keys that hold PromQL, in which `name="value"` selects series and is not a secret.
const QUERIES: [&str; 2] = ["query", "queries"];

static PLACEHOLDER: LazyLock<Regex> = LazyLock::new(|| pattern(r"\$\{(?:var:[A-Za-z0-9_-]+|sample:id)\}"));

/// What the keys and flags around a value say about it.
#[derive(Clone, Copy, Default)]
struct Place {
    /// Whether an enclosing key or a preceding flag has a name that marks the value as a secret.
    is_marked: bool,
    is_query: bool,
}

impl Node {
    /// The positions of secrets that are written literally in the document, and not taken from `${env:NAME}`.
    pub fn written_secrets(&self) -> Vec<&Origin> {
        let mut found = Vec::new();
        visit(self, Place::default(), &mut found);
        found
    }
}

fn visit<'a>(node: &'a Node, place: Place, found: &mut Vec<&'a Origin>) {
    match &node.value {
        Value::Null => {}
        Value::Scalar { text, .. } => {
            // A placeholder is a reference, just as a variable of the environment is.
            let text = &*PLACEHOLDER.replace_all(text.written(), regex::NoExpand("${env:X}"));
            if (place.is_marked && is_written_out(text))
                || holds_secret(text)
                || (!place.is_query && has_secret_field(text))
            {
                found.push(&node.origin);
            }
        }
        Value::List(items) => {
            let mut follows_a_flag = false;
            for item in items {
                visit(item, Place { is_marked: place.is_marked || follows_a_flag, ..place }, found);
                follows_a_flag = item.text().is_some_and(|text| is_secret_flag(text.written()));
            }
        }
        Value::Map(entries) => {
            for entry in entries.iter().filter(|entry| !SELECTORS.contains(&entry.key.as_str())) {
                let place = Place {
                    is_marked: place.is_marked || names_a_secret(&entry.key),
                    is_query: place.is_query || QUERIES.contains(&entry.key.as_str()),
                };
                visit(&entry.node, place, found);
            }
        }
    }
}

fn pattern(text: &str) -> Regex {
    Regex::new(text).expect("the pattern is constant")
}

/// Whether the text contains a literal value. Variables without defaults, a `name=` before one, and a scheme such as
/// `Bearer ` do not count.
fn is_written_out(text: &str) -> bool {
    static REFERENCES: LazyLock<Regex> = LazyLock::new(|| {
        let scheme = "(?i-u:bearer|basic|token|digest|negotiate|oauth|api-?key|bot)";
        pattern(&format!(r#"^ *{scheme} +|(?:[A-Za-z0-9_.-]+="?)?\$\{{env:[A-Za-z0-9_]*(?::-)?\}}"#))
    });
    if text.contains("${env:") {
        REFERENCES.replace_all(text, "").contains(char::is_alphanumeric)
    } else {
        !text.trim().is_empty()
    }
}

/// Whether a body in JSON, XML, GraphQL or the like has a secret written out in a field that is named for one.
fn has_secret_field(body: &str) -> bool {
    static FIELD: LazyLock<Regex> =
        LazyLock::new(|| pattern(r#"<([A-Za-z0-9_:.-]+)(?:\s[^<>]*)?>|([A-Za-z0-9_.-]+)\\?["']?\s*[:=]\s*"#));
    static ATTRIBUTE: LazyLock<Regex> = LazyLock::new(|| pattern(r#"([A-Za-z0-9_.-]+)=("[^"]*"|'[^']*')"#));
    let mut read_to = 0;
    let in_field = FIELD.captures_iter(body).any(|field| {
        let whole = field.get(0).map_or(0..0, |whole| whole.range());
        let [name] = field.extract().1;
        // A field inside one that has been read needs no second pass.
        if whole.start < read_to || !names_a_secret(name) || body[..whole.start].ends_with("${env:") {
            return false;
        }
        let rest = &body[whole.end..];
        let is_element = body[whole.clone()].starts_with('<');
        let (length, is_secret) = match is_element {
            true if body[whole.clone()].ends_with("/>") => (0, false),
            true => read_element(name, rest),
            false => read_value(rest),
        };
        read_to = whole.end + length;
        is_secret
    });
    in_field
        || ATTRIBUTE
            .captures_iter(body)
            .map(|attribute| attribute.extract().1)
            .any(|[name, value]| names_a_secret(name) && is_text_written_out(value.trim_matches(['"', '\''])))
}

/// Like `is_written_out`, but a shell variable such as `$TOKEN` does not count as a literal value either.
fn is_text_written_out(text: &str) -> bool {
    let is_variable = text.strip_prefix('$').is_some_and(|name| {
        name.trim_matches(['{', '}'])
            .chars()
            .all(|c| c.is_ascii_uppercase() || c.is_ascii_digit() || c == '_')
    });
    !is_variable && is_written_out(text)
}

/// The length of an element's content, and whether any text in it is written out.
fn read_element(name: &str, rest: &str) -> (usize, bool) {
    static TAG: LazyLock<Regex> = LazyLock::new(|| pattern(r"<!\[CDATA\[|\]\]>|</?[A-Za-z][^<>]*>"));
    let content = rest.split(&format!("</{name}")).next().unwrap_or_default();
    (content.len(), TAG.split(content).any(|text| is_text_written_out(text.trim())))
}

/// The length of the string, list or object that `rest` begins with, and whether a value in it is written out.
fn read_value(rest: &str) -> (usize, bool) {
    // A short number, as in `max_tokens`, is a setting.
    static TOKEN: LazyLock<Regex> = LazyLock::new(|| {
        let text = r#"(?:\\?"(?<double>[^"]*?)\\?"|'(?<single>[^']*)')(?<is_key>\s*:)?"#;
        pattern(&format!(r"(?<number>[0-9]{{6,}})|{text}|\$\{{env:[^}}]*\}}|(?s:.)"))
    });
    let mut depth = 0_usize;
    for token in TOKEN.captures_iter(rest) {
        let Some(whole) = token.get(0) else { break };
        let text = ["number", "double", "single"].iter().find_map(|group| token.name(group));
        let is_value = depth == 0 || token.name("is_key").is_none();
        if is_value && text.is_some_and(|text| is_text_written_out(text.as_str())) {
            return (whole.end(), true);
        }
        match whole.as_str() {
            "[" | "{" => depth += 1,
            "]" | "}" => depth = depth.saturating_sub(1),
            _ => {}
        }
        if depth == 0 {
            return (whole.end(), false);
        }
    }
    (rest.len(), false)
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn is_found(key: &str, value: &str) -> bool {
        !Node::from_json(&json!({ key: value })).written_secrets().is_empty()
    }

    #[test]
    fn a_secret_is_found_beside_a_variable_and_in_any_kind_of_body() {
        for (key, value) in [
            ("Cookie", "session=HUNTER2; tenant=${env:X}"),
            ("Authorization", "Bearer HUNTER2${env:X}"),
            ("Authorization", "Bearer ${env:X}HUNTER2"),
            ("Authorization", "Bearer ${env:X:-HUNTER2}"),
            ("X-Api-Key-V2", "HUNTER2"),
            ("X-Token-Id", "HUNTER2"),
            ("body", r#"{"tokens": ["${env:X}", "HUNTER2"]}"#),
            ("body", r#"{"n": ${env:N}, "credentials": {"a": "HUNTER2"}}"#),
            ("body", r#"{"password": 12345678}"#),
            ("body", "<a><password>HUNTER2</password></a>"),
            ("body", "<w:Password Type='x'><![CDATA[HUNTER2]]></w:Password>"),
            ("body", "<login password='HUNTER2'/>"),
            ("body", r#"mutation { login(password: "HUNTER2") }"#),
            ("body", r#"{"query": "mutation { login(password: \"HUNTER2\") }"}"#),
        ] {
            assert!(is_found(key, value), "{key}: {value}");
        }
    }

    #[test]
    fn a_reference_or_a_setting_is_no_secret() {
        for (key, value) in [
            ("Cookie", "session=${env:S}; tenant=${env:X}"),
            ("Authorization", "Bearer ${env:TOKEN}"),
            ("Authorization", "Bearer ${var:access-token}"),
            ("body", r#"{"token": "${var:token}"}"#),
            ("Idempotency-Key", "abc"),
            ("keyFile", "key.pem"),
            ("query", r#"up{keyspace="shop"}"#),
            ("body", r#"{"tokens": ["${env:TOKEN}"], "max_tokens": 1024, "idempotencyKey": "a"}"#),
            ("body", r#"{"credentials": {"a": "${env:X}"}, "user": "me"}"#),
            ("body", "<a><password>${env:X}</password><token/><user>me</user></a>"),
            ("body", "mutation($p: String) { login(password: $p) }"),
        ] {
            assert!(!is_found(key, value), "{key}: {value}");
        }
    }
}
