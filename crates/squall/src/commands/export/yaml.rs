//! Writes Kubernetes objects as YAML in which every string stays a string. The keys are ours, and plain.

use serde_json::Value;

pub(super) fn document(object: &Value) -> String {
    format!("---{}\n", block(object, 0))
}

/// What follows a key or a dash whose content is indented by `depth`. Keys without a value are left out.
fn block(value: &Value, depth: usize) -> String {
    let line = format!("\n{}", " ".repeat(depth));
    match value {
        Value::Object(map) if !map.is_empty() => (map.iter().filter(|(_, value)| !value.is_null()))
            .map(|(key, value)| format!("{line}{key}:{}", block(value, depth + 2)))
            .collect(),
        Value::Array(items) if !items.is_empty() => {
            items.iter().map(|item| format!("{line}- {}", block(item, depth + 2).trim_start())).collect()
        }
        Value::String(text) if fits_a_literal_block(text) => {
            format!(" |2{}", text.lines().map(|text| format!("{line}{text}")).collect::<String>())
        }
        Value::String(text) => format!(" \"{}\"", text.chars().map(escaped).collect::<String>()),
        plain => format!(" {plain}"),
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
