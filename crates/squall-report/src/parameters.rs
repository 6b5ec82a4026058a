//! A fault's parameters as people type them, and never as JSON.

use serde_json::Value;

use crate::wording::shorten;

const WIDTH: usize = 120;
const MOST_LINES: usize = 5;

/// One `name: value` for each parameter. A nested one has a dotted name, as in `match.path: /charge`.
pub fn parameters(all: &Value) -> Vec<String> {
    let mut shown = Vec::new();
    flatten("", all, &mut shown);
    shown
}

fn flatten(name: &str, value: &Value, shown: &mut Vec<String>) {
    let within = |key: &str| if name.is_empty() { key.to_owned() } else { format!("{name}.{key}") };
    match value {
        Value::Null => {}
        Value::Object(fields) => fields.iter().for_each(|(key, each)| flatten(&within(key), each, shown)),
        Value::Array(items) if items.iter().any(|item| item.is_object() || item.is_array()) => {
            items
                .iter()
                .enumerate()
                .for_each(|(index, each)| flatten(&within(&index.to_string()), each, shown));
        }
        Value::Array(items) if items.is_empty() => {}
        Value::Array(items) => {
            shown.push(entry(name, &items.iter().map(plain).collect::<Vec<_>>().join(", ")))
        }
        single => shown.push(entry(name, &plain(single))),
    }
}

fn plain(value: &Value) -> String {
    value.as_str().map_or_else(|| value.to_string(), str::to_owned)
}

/// A value of several lines, such as a script, keeps its first lines as lines.
fn entry(name: &str, value: &str) -> String {
    let whole = format!("{name}: {value}");
    let mut lines: Vec<String> =
        whole.lines().take(MOST_LINES + 1).map(|line| shorten(line, WIDTH)).collect();
    if let Some(further) = lines.get_mut(MOST_LINES) {
        "…".clone_into(further);
    }
    lines.join("\n")
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    #[test]
    fn nested_values_lists_and_scripts_read_as_they_were_typed() {
        let all = json!({
            "match": {"method": ["GET", "PUT"], "path": "/a"}, "none": null, "ports": [], "rules": [{"code": 503}],
            "script": "one\ntwo\n",
        });
        let expected = ["match.method: GET, PUT", "match.path: /a", "rules.0.code: 503", "script: one\ntwo"];
        assert_eq!(super::parameters(&all), expected);
    }
}
