//! The faults that `explore` makes for a file's proxies.

use std::time::Duration;

use serde_json::{Value, json};
use squall_core::document::{Node, expand_env};
use squall_core::scenario::{DEFAULT_LOAD_TIMEOUT, DEFAULT_PROBE_TIMEOUT};
use squall_core::units::{Dur, format_duration};

use crate::invocation::Invocation;

/// The number of failure modes that are generated for each proxy.
pub(super) const FAILURE_MODES: usize = 4;
const MARGIN: Duration = Duration::from_millis(500);

/// The delay for a command whose own limits are not known yet.
const LONGER_THAN_ANY_LIMIT: Duration = Duration::from_secs(3600);

pub(super) fn for_proxies(invocation: &Invocation, document: &Node, duration: Dur) -> Node {
    // Errors in variables are ignored here, and reported when the whole scenario is read.
    let mut document = document.clone();
    expand_env(&mut document, &*invocation.variables, &mut Default::default(), &mut Default::default());
    // The delay exceeds every probe's and the load's timeout, so the service holds only if it times out itself.
    let has_command = document.get("command").is_some() || !invocation.typed.command.is_empty();
    let silence = document.get_str("commandSilence").and_then(|silence| silence.parse::<Dur>().ok());
    let patience = if has_command {
        silence.map_or(LONGER_THAN_ANY_LIMIT, |silence| silence.0)
    } else {
        longest_timeout(&document)
    };
    let delay = format_duration(patience + MARGIN);
    let faults = document.items("proxies").iter().flat_map(|proxy| {
        let ways: [_; FAILURE_MODES] = if takes_only_tcp_faults(proxy, invocation.typed.decrypts) {
            [
                ("down", "tcp.reset", json!({ "direction": "both" })),
                ("slow", "tcp.latency", json!({ "delay": delay })),
                ("failing", "tcp.limit", json!({ "bytes": "1B" })),
                ("lost-response", "tcp.blackhole", json!({})),
            ]
        } else {
            [
                ("down", "http.reset", json!({})),
                ("slow", "http.latency", json!({ "delay": delay })),
                ("failing", "http.status-inject", json!({ "code": 503 })),
                ("lost-response", "http.lost-response", json!({})),
            ]
        };
        let name = proxy.get("name").and_then(Node::text).map_or("", |name| name.written());
        // Under a command, a fault lasts until the command ends.
        let duration = (!has_command).then(|| format_duration(duration.0));
        ways.map(|(way, kind, mut params)| {
            params["proxy"] = name.into();
            json!({ "name": format!("{name}-{way}"), "kind": kind, "duration": duration, "params": params })
        })
    });
    Node::from_json(&faults.collect::<Value>())
}

/// Whether the proxy does not read HTTP, or has a protocol that will be known only once it is called. `--decrypt`
/// applies to databases too, so it settles the protocol only of an upstream that looks like HTTPS.
fn takes_only_tcp_faults(proxy: &Node, decrypts: bool) -> bool {
    let is_https = proxy.get_str("upstream").is_some_and(|upstream| {
        upstream.starts_with("https://") || upstream.ends_with(":443") || upstream.ends_with(":8443")
    });
    let is_decrypted = proxy.get_str("decrypt") == Some("true") || (decrypts && is_https);
    let is_undecided = proxy.get("listen").is_none() && !is_decrypted;
    proxy.get_str("protocol").map_or(is_undecided, |protocol| !protocol.eq_ignore_ascii_case("http"))
}

/// The longest timeout among the probes and the load.
pub(super) fn longest_timeout(document: &Node) -> Duration {
    let probes = document.items("probes").iter().map(|probe| (probe, DEFAULT_PROBE_TIMEOUT));
    let callers = probes.chain(document.get("load").map(|load| (load, DEFAULT_LOAD_TIMEOUT)));
    let timeouts = callers.map(|(caller, default)| {
        caller
            .get_str("timeout")
            .and_then(|timeout| timeout.parse::<Dur>().ok())
            .map_or(default, |timeout| timeout.0)
    });
    timeouts.max().unwrap_or(DEFAULT_PROBE_TIMEOUT)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_slow_fault_outlasts_the_default_timeouts_too() {
        let longest = |document| longest_timeout(&Node::from_json(&document)).as_secs();
        assert_eq!(longest(json!({ "probes": [{ "url": "x" }] })), 2);
        assert_eq!(longest(json!({ "probes": [{ "timeout": "1s" }], "load": { "rate": 1 } })), 5);
        assert_eq!(longest(json!({ "probes": [{ "timeout": "9s" }], "load": { "timeout": "1s" } })), 9);
    }
}
