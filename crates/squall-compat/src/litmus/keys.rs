//! The keys that litmus-lite's format has. Any other key that Squall reads shows that a file was written for Squall.

use serde_json::Value as Json;
use squall_core::document::{Node, Value, properties_of};
use squall_core::fault::Registry;
use squall_core::scenario::file_schema;

/// litmus-lite's keys for the map under `parent`, which is empty for the top level.
fn keys_under(parent: &str) -> &'static [&'static str] {
    match parent {
        "" => &[
            "apiVersion",
            "kind",
            "metadata",
            "target",
            "baseline",
            "recover",
            "rollback",
            "faults",
            "steadyState",
            "probes",
            "hypotheses",
            "load",
            "observability",
        ],
        "metadata" => &["name"],
        "target" => &["kind", "baseUrl"],
        "faults" => &["name", "kind", "duration", "params"],
        "steadyState" | "probes" => {
            &["name", "type", "url", "method", "command", "interval", "timeout", "mode", "expect"]
        }
        "expect" => &["status", "body", "contains"],
        "body" => &["contains", "notContains", "matches"],
        "hypotheses" => &["name", "metric", "operator", "value", "allowNoData"],
        "load" => &["tool", "start", "scenario", "command", "args"],
        "observability" => &["prometheus"],
        "prometheus" => &["url", "queries"],
        _ => &[],
    }
}

/// litmus-lite's parameters for a kind, or `None` if it does not have that kind.
fn parameters_of(kind: &str) -> Option<&'static [&'static str]> {
    Some(match kind {
        "http.latency" | "http.status-inject" | "http.timeout" => {
            &["listen", "upstream", "delay", "jitter", "timeout", "statusOverride", "percent", "code"]
        }
        "failpoint" => &["url", "name", "token"],
        "process.pause" => &["pid", "command"],
        "process.kill" => &["pid", "command", "sigkillAfter"],
        "docker.pause" => &["name", "id"],
        "cpu.hog" => &["workers"],
        "memory.hog" => &["size"],
        "disk.fill" => &["size", "path"],
        _ => return None,
    })
}

/// Whether the document uses a key, a parameter or a kind that only Squall has.
pub(crate) fn uses_ours(document: &Node, registry: &Registry) -> bool {
    let is_our_fault = |fault: &Node| {
        let Some(kind) = fault.get_str("kind").and_then(|kind| registry.find(kind).ok()) else {
            return false;
        };
        parameters_of(kind.about.name).is_none_or(|theirs| {
            fault.get("params").is_some_and(|params| has_other_key(params, &kind.schema(), theirs))
        })
    };
    has_other_key(document, file_schema(), keys_under(""))
        || document.items("faults").iter().any(is_our_fault)
}

fn has_other_key(node: &Node, schema: &Json, theirs: &[&str]) -> bool {
    if let Value::List(items) = &node.value {
        return items.iter().any(|item| has_other_key(item, schema, theirs));
    }
    node.entries().iter().any(|entry| {
        properties_of(schema).and_then(|ours| ours.get(&entry.key)).is_some_and(|inner| {
            !theirs.contains(&entry.key.as_str()) || has_other_key(&entry.node, inner, keys_under(&entry.key))
        })
    })
}
