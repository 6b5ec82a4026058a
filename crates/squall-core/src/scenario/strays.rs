//! Decides which unknown keys a lenient format may ignore. Ignoring a check could let a failing run pass.

use serde_json::Value as Json;

use super::schema::file_schema;
use crate::condition::{Metric, ShortForm};
use crate::document::{Entry, Node, Value, properties_of};
use crate::fault::Registry;
use crate::words::{alternatives, near_miss, quote};

/// The keys that make a run fail, or keep it from acting.
const CHECKS: [&str; 7] = ["hypotheses", "abort", "probes", "steadyState", "expect", "metric", "dryRun"];

/// The help for an unknown entry that must not be ignored, or `None` if it may be. `parent` is the key that holds it.
pub(super) fn misplaced(parent: &str, entry: &Entry, registry: &Registry) -> Option<String> {
    let mut homes = Vec::new();
    find_homes(file_schema(), "", &entry.key, &mut homes);
    let is_parameter = |key: &str| {
        registry
            .kinds()
            .iter()
            .any(|kind| properties_of(&kind.schema()).is_some_and(|all| all.contains_key(key)))
    };
    // A map with a `percent` is the parameter of another format that fails a share of requests.
    let is_for_params = || is_parameter(&entry.key) || entry.node.get("percent").is_some();
    if parent == "faults" && is_for_params() {
        Some("it belongs under `params`".to_owned())
    } else if parent == "pods" && entry.key == "count" {
        Some("it goes beside `pods`, as in `in: {pods: SELECTOR, count: 1}`, or in `--in-count`".to_owned())
    } else if homes.contains(&"") {
        Some("it belongs at the top level, with no indentation".to_owned())
    } else if !homes.is_empty() {
        Some(format!("it belongs under {}", alternatives(homes)))
    } else {
        holds_a_check(entry)
    }
}

/// Why the entry may not be ignored, if it is a check of a scenario, a misspelling of one, or holds one.
pub fn holds_a_check(entry: &Entry) -> Option<String> {
    // By convention such a key only holds anchors.
    if entry.is_extension() {
        return None;
    }
    let check = near_miss(&entry.key, CHECKS).map(quote).or_else(|| check_in(&entry.node))?;
    Some(format!("{check} would not be checked here; move it to where it is read, or remove it"))
}

fn check_in(node: &Node) -> Option<String> {
    match &node.value {
        Value::Null => None,
        Value::Scalar { text, .. } => {
            let form = ShortForm::split(text.written()).ok()?;
            form.metric.parse::<Metric>().is_ok().then(|| quote(text.written()))
        }
        Value::List(items) => items.iter().find_map(check_in),
        Value::Map(entries) => entries.iter().find_map(|entry| {
            CHECKS.contains(&entry.key.as_str()).then(|| quote(&entry.key)).or_else(|| check_in(&entry.node))
        }),
    }
}

/// Collects the keys under which `key` is read. The top level has the empty name.
fn find_homes<'a>(schema: &'a Json, parent: &'a str, key: &str, homes: &mut Vec<&'a str>) {
    for (name, inner) in properties_of(schema).into_iter().flatten() {
        if name == key && !homes.contains(&parent) {
            homes.push(parent);
        }
        find_homes(inner, name, key, homes);
    }
}
