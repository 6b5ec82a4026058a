//! The faults that `explore` makes for a file that has proxies and none of its own.

use std::time::Duration;

use serde_json::{Value, json};
use squall_core::document::Node;
use squall_core::units::{Dur, format_duration};

/// How many are made for each proxy.
pub(super) const WAYS: usize = 4;
const USUAL_TIMEOUT: Duration = Duration::from_secs(2);
const MARGIN: Duration = Duration::from_millis(500);

pub(super) fn for_proxies(document: &Node, duration: Dur) -> Node {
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
        let (name, duration) = (proxy.get_str("name").unwrap_or_default(), format_duration(duration.0));
        ways.map(|(way, kind, mut params)| {
            params["proxy"] = name.into();
            json!({ "name": format!("{name}-{way}"), "kind": kind, "duration": duration, "params": params })
        })
    });
    Node::from_json(&faults.collect::<Value>())
}
