//! A scenario's text, safe to send.
//!
//! It is written anew from its values, because comments, anchors and block text can all hold a secret.

use serde_json::Value;
use squall_core::diagnostic::Diagnostics;
use squall_core::document;
use squall_core::secrets::{Redactor, mask_json};

pub(super) fn masked(text: &str) -> String {
    let documents = document::parse(text, &mut Diagnostics::default());
    let mut redactor = Redactor::default();
    documents.iter().for_each(|document| document.collect_secrets(&mut redactor));
    let written = documents.iter().map(|document| {
        let (mut json, mut yaml) = (document.to_public_json(), String::new());
        mask_json(&mut json);
        write(&json, "", &redactor, &mut yaml);
        format!("{}\n", yaml.trim_start())
    });
    written.collect::<Vec<_>>().join("---\n")
}

fn write(value: &Value, indent: &str, redactor: &Redactor, yaml: &mut String) {
    let children: Vec<(String, &Value)> = match value {
        Value::Object(fields) if !fields.is_empty() => {
            fields.iter().map(|(key, field)| (format!("{}:", scalar(key)), field)).collect()
        }
        Value::Array(items) if !items.is_empty() => items.iter().map(|item| ("-".to_owned(), item)).collect(),
        Value::String(text) => return yaml.push_str(&format!(" {}", scalar(&redactor.redact(text)))),
        other => return yaml.push_str(&format!(" {other}")),
    };
    for (place, (lead, child)) in children.into_iter().enumerate() {
        let follows_dash = place == 0 && yaml.ends_with('-');
        yaml.push_str(&if follows_dash { format!(" {lead}") } else { format!("\n{indent}{lead}") });
        write(child, &format!("{indent}  "), redactor, yaml);
    }
}

/// In quotes, unless it is one plain word.
fn scalar(text: &str) -> String {
    let is_word = text.starts_with(|c: char| c.is_ascii_alphabetic())
        && text.chars().all(|c| c.is_ascii_alphanumeric() || "._-/".contains(c))
        && !["true", "false", "null", "yes", "no", "on", "off"].contains(&text.to_ascii_lowercase().as_str());
    if is_word { text.to_owned() } else { Value::from(text).to_string() }
}
