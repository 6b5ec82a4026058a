//! litmus-lite's scenario files and command line.

mod docker;
pub(crate) mod flags;
mod host;
pub(crate) mod http;
pub(crate) mod keys;

use squall_core::diagnostic::{Diagnostics, Severity};
use squall_core::document::Node;
use squall_core::outline::Rules;
use squall_core::scenario::Dialect;
use squall_core::units::Dur;

pub(crate) const API_VERSION: &str = "litmus-lite.io/v1";
const DEFAULT_QUERY: &str = "rate(http_requests_total[5s])";

pub(crate) fn dialect() -> Dialect {
    Dialect {
        rules: Rules { rps_counts_failures: true, recovery_from_inject_end: true, ..Rules::default() },
        unknown_keys: Severity::Warning,
        expands_env: false,
        translate,
        parts: http::parts,
    }
}

fn translate(document: &mut Node, found: &mut Diagnostics) {
    let faults = document.items_mut("faults");
    for fault in faults.iter_mut() {
        http::fill_defaults(fault);
        prefer_pid(fault);
        host::translate(fault);
        docker::translate(fault);
        if let Some(start) = fault.remove("start") {
            let help =
                "here all faults start together; write `apiVersion: squall/v1` to give each its own time";
            found.warn(&start.key_origin, "`start` is ignored in a litmus-lite file", help);
        }
    }
    stretch_to_longest(faults);
    document.get_mut("load").into_iter().for_each(translate_load);
    document.get_mut("observability").into_iter().for_each(translate_observability);
    for list in ["steadyState", "probes"] {
        document.items_mut(list).iter_mut().for_each(translate_probe);
    }
}

/// Translates `load`. litmus-lite has no generator, so only Squall's own keys select the built-in one.
fn translate_load(load: &mut Node) {
    if load.entries().is_empty() {
        return;
    }
    let is_builtin = ["rate", "vus", "requests"].iter().any(|key| load.get(key).is_some());
    for (key, default) in [("tool", if is_builtin { "builtin" } else { "vegaload" }), ("start", "inject")] {
        if load.get(key).is_none_or(|given| given.is_null() || given.text().is_some()) {
            let given = load.get_str(key).map(str::trim).filter(|given| !given.is_empty());
            load.set(key, Node::scalar(given.unwrap_or(default), load.origin_of(key)));
        }
    }
}

/// Translates `observability`. litmus-lite asks nothing without a URL, drops its path, and has one fixed query.
fn translate_observability(observability: &mut Node) {
    let Some(server) = observability.get_mut("prometheus") else { return };
    let has_no_url =
        server.get("url").is_none() || server.get_str("url").is_some_and(|url| url.trim().is_empty());
    // Any other key is left for the reader to report, since it may be a misspelt `url`.
    if has_no_url && server.entries().iter().all(|entry| ["url", "queries"].contains(&entry.key.as_str())) {
        observability.remove("prometheus");
        return;
    }
    let url = server.get_str("url").filter(|_| server.get("datasource").is_none());
    if let Some((scheme, rest)) = url.and_then(|url| url.split_once("://")) {
        let root = format!("{scheme}://{}", rest.split('/').next().unwrap_or_default());
        server.set("url", Node::scalar(root.as_str(), server.origin_of("url")));
    }
    if server.items("queries").is_empty() && server.get_str("queries").is_none() {
        server.set("queries", Node::scalar(DEFAULT_QUERY, server.origin_of("queries")));
    }
}

/// Makes `pid` win where a fault has both `pid` and `command`, as litmus-lite does.
fn prefer_pid(fault: &mut Node) {
    if let Some(params) = fault.get_mut("params").filter(|params| params.get("pid").is_some()) {
        params.remove("command");
    }
}

fn duration_under(map: &Node, key: &str) -> Option<Dur> {
    map.get_str(key)?.parse().ok()
}

/// Makes every fault last as long as the longest, as litmus-lite does.
fn stretch_to_longest(faults: &mut [Node]) {
    let longest = faults.iter().max_by_key(|fault| duration_under(fault, "duration"));
    let Some(longest) = longest.and_then(|fault| fault.get("duration")).cloned() else { return };
    for fault in faults.iter_mut().filter(|fault| duration_under(fault, "duration").is_some()) {
        fault.set("duration", longest.clone());
    }
}

fn translate_probe(probe: &mut Node) {
    if duration_under(probe, "interval") == Some(Dur::default()) {
        probe.remove("interval");
    }
}
