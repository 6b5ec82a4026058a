//! The faults that `explore` makes for a file's proxies.

use std::time::Duration;

use serde_json::{Value, json};
use squall_core::document::{Node, expand_env};
use squall_core::units::{Dur, format_duration};

/// How many are made for each proxy.
pub(super) const WAYS: usize = 4;
const USUAL_TIMEOUT: Duration = Duration::from_secs(2);
const MARGIN: Duration = Duration::from_millis(500);

pub(super) fn for_proxies(document: &Node, duration: Dur) -> Node {
    // What is wrong with a variable is told when the whole is read.
    let mut document = document.clone();
    expand_env(
        &mut document,
        &crate::flags::scenario_variable,
        &mut Default::default(),
        &mut Default::default(),
    );
    // Past every probe's patience, so that only a timeout of the service's own can save it.
    let callers = document.items("probes").iter().chain(document.get("load"));
    let timeouts =
        callers.map(|caller| caller.get_str("timeout").and_then(|timeout| timeout.parse::<Dur>().ok()));
    let longest = timeouts.map(|timeout| timeout.map_or(USUAL_TIMEOUT, |timeout| timeout.0)).max();
    let delay = format_duration(longest.unwrap_or(USUAL_TIMEOUT) + MARGIN);
    let faults = document.items("proxies").iter().flat_map(|proxy| {
        let ways: [_; WAYS] =
            if proxy.get_str("protocol").is_some_and(|protocol| protocol.eq_ignore_ascii_case("tcp")) {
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
        let duration = format_duration(duration.0);
        ways.map(|(way, kind, mut params)| {
            params["proxy"] = name.into();
            json!({ "name": format!("{name}-{way}"), "kind": kind, "duration": duration, "params": params })
        })
    });
    Node::from_json(&faults.collect::<Value>())
}
