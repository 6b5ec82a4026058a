//! A scenario's text, safe to send.
//!
//! It is written anew from its values, because comments, anchors and block text can all hold a secret.

use serde_json::Value;
use squall_core::diagnostic::Diagnostics;
use squall_core::document::{self, Node};
use squall_core::secrets::{Redactor, mask_json};

/// Rewrites a scenario's YAML with every secret masked.
pub(super) fn masked(text: &str) -> String {
    let documents = document::parse(text, &mut Diagnostics::default());
    let mut redactor = Redactor::default();
    documents.iter().for_each(|document| document.collect_secrets(&mut redactor));
    let written = documents.iter().map(|document| {
        let mut json = document.to_public_json();
        mask_json(&mut json);
        redact(&mut json, &redactor);
        Node::from_json(&json).to_yaml()
    });
    written.collect::<Vec<_>>().join("---\n")
}

fn redact(json: &mut Value, redactor: &Redactor) {
    match json {
        Value::String(text) => *text = redactor.redact(text),
        Value::Array(items) => items.iter_mut().for_each(|item| redact(item, redactor)),
        Value::Object(fields) => fields.values_mut().for_each(|field| redact(field, redactor)),
        _ => {}
    }
}
