//! Finds the values of a document in which a secret is written out.

use super::{Node, Value};
use crate::diagnostic::Origin;
use crate::secrets::{holds_secret, is_secret_flag, names_a_secret};

/// The keys under these are labels that select something, whatever they are called.
const LABELS: [&str; 2] = ["labels", "nodeLabels"];

impl Node {
    /// Where a secret stands in the text itself. One that comes from `${env:NAME}` does not.
    pub fn written_secrets(&self) -> Vec<&Origin> {
        let mut found = Vec::new();
        visit(self, false, &mut found);
        found
    }
}

/// `is_marked` says that the key or flag before the node calls it a secret.
fn visit<'a>(node: &'a Node, is_marked: bool, found: &mut Vec<&'a Origin>) {
    match &node.value {
        Value::Null => {}
        Value::Scalar { text, .. } => {
            if (is_marked && is_written_out(text.written())) || holds_secret(text.written()) {
                found.push(&node.origin);
            }
        }
        Value::List(items) => {
            let mut follows_a_flag = false;
            for item in items {
                visit(item, is_marked || follows_a_flag, found);
                follows_a_flag = item.text().is_some_and(|text| is_secret_flag(text.written()));
            }
        }
        Value::Map(entries) => {
            for entry in entries.iter().filter(|entry| !LABELS.contains(&entry.key.as_str())) {
                visit(&entry.node, names_a_secret(&entry.key), found);
            }
        }
    }
}

/// Whether the text has more to it than variables without defaults, and a scheme such as `Bearer `.
fn is_written_out(text: &str) -> bool {
    let mut parts = text.split("${env:");
    let before = parts.next().unwrap_or_default();
    let mut variables = parts.map(|part| part.split('}').next().unwrap_or_default()).peekable();
    if variables.peek().is_none() {
        return !before.trim().is_empty();
    }
    variables.any(|variable| variable.split_once(":-").is_some_and(|(_, default)| !default.is_empty()))
}
