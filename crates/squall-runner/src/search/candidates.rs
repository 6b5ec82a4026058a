//! The faults that `explore` makes for a dependency, or for one of its routes or statements.

use std::collections::BTreeSet;
use std::time::Duration;

use serde_json::{Value, json};
use squall_core::document::{Node, expand_env};
use squall_core::scenario::{DEFAULT_LOAD_TIMEOUT, DEFAULT_PROBE_TIMEOUT};
use squall_core::search::Way;
use squall_core::units::{Dur, format_duration};
use squall_proxy::CallName;

use crate::invocation::Invocation;

const MARGIN: Duration = Duration::from_millis(500);
/// The delay for a command whose own limits are not known yet.
const LONGER_THAN_ANY_LIMIT: Duration = Duration::from_secs(3600);

/// What a proxy's callers speak, as far as it decides the kinds of its faults.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Speech {
    Http,
    Sql,
    Redis,
    Opaque,
}

/// Makes the faults of one scenario.
pub(super) struct FaultMaker {
    /// The scenario, with its variables filled in.
    document: Node,
    decrypts: bool,
    delay: String,
    /// `None` under a command, where a fault lasts until the command ends.
    duration: Option<String>,
}

impl FaultMaker {
    pub(super) fn new(invocation: &Invocation, document: &Node, duration: Dur) -> Self {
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
        Self {
            document,
            decrypts: invocation.typed.decrypts,
            delay: format_duration(patience + MARGIN),
            duration: (!has_command).then(|| format_duration(duration.0)),
        }
    }

    /// The faults for each whole proxy, as far as the file alone shows what its callers speak.
    pub(super) fn for_proxies(&self) -> Vec<(Way, Node)> {
        let each = self.document.items("proxies").iter().flat_map(|proxy| {
            let name = proxy.get("name").and_then(Node::text).map_or("", |name| name.written());
            self.for_calls(name, self.presumed_speech(proxy), None, true)
        });
        each.collect()
    }

    /// Whether the file leaves the proxy's protocol to be detected.
    pub(super) fn is_undeclared(&self, proxy: usize) -> bool {
        self.document.items("proxies").get(proxy).is_some_and(|proxy| proxy.get("protocol").is_none())
    }

    /// What the file says that the proxy's callers speak.
    pub(super) fn declared_speech(&self, proxy: &str) -> Option<Speech> {
        let entry =
            self.document.items("proxies").iter().find(|entry| entry.get_str("name") == Some(proxy))?;
        entry.get_str("protocol").map(Speech::of)
    }

    /// `--decrypt` applies to databases too, so it settles the protocol only of an upstream that looks like HTTPS.
    fn presumed_speech(&self, proxy: &Node) -> Speech {
        let is_https = proxy.get_str("upstream").is_some_and(|upstream| {
            upstream.starts_with("https://") || upstream.ends_with(":443") || upstream.ends_with(":8443")
        });
        let is_decrypted = proxy.get_str("decrypt") == Some("true") || (self.decrypts && is_https);
        match proxy.get_str("protocol") {
            Some(protocol) => Speech::of(protocol),
            None if proxy.get("listen").is_some() || is_decrypted => Speech::Http,
            None => Speech::Opaque,
        }
    }

    /// The faults for all calls through a proxy, or for those of one route or statement. Only an answer to a call that
    /// `writes` is worth losing.
    pub(super) fn for_calls(
        &self,
        proxy: &str,
        speech: Speech,
        call: Option<&CallName>,
        writes: bool,
    ) -> Vec<(Way, Node)> {
        let ways = [
            (Way::Down, "down", call.is_none()),
            (Way::Slow, "slow", true),
            (Way::Failing, "failing", true),
            (Way::LostResponse, "lost-response", writes),
            (Way::Once, "once", true),
        ];
        let faults = ways.into_iter().filter(|(.., is_wanted)| *is_wanted).filter_map(|(way, word, _)| {
            let (kind, mut params) = self.kind_for(speech, way)?;
            params["proxy"] = proxy.into();
            let mut name = format!("{proxy}-{word}");
            if let Some(call) = call {
                params["match"] = matcher_of(call);
                name += &format!(" ({})", describe(call));
            }
            let fault = json!({ "name": name, "kind": kind, "duration": self.duration, "params": params });
            Some((way, Node::from_json(&fault)))
        });
        faults.collect()
    }

    /// The faults that each fail one later call of a request that makes the call `times` times: its second, its third
    /// and its last.
    pub(super) fn for_later_calls(
        &self,
        proxy: &str,
        speech: Speech,
        call: Option<&CallName>,
        times: u64,
    ) -> Vec<(Way, Node)> {
        let Some((_, once)) =
            self.for_calls(proxy, speech, call, false).into_iter().find(|(way, _)| *way == Way::Once)
        else {
            return Vec::new();
        };
        let places = BTreeSet::from([2, 3, times]).into_iter().filter(|place| (2..=times).contains(place));
        let faults = places.map(|place| {
            let mut fault = once.clone();
            let name = format!("{} at call {place}", once.get_str("name").unwrap_or_default());
            fault.set("name", Node::from_json(&name.into()));
            fault.set_path(&["params", "skip"], Node::from_json(&(place - 1).into()));
            (Way::Later, fault)
        });
        faults.collect()
    }

    fn kind_for(&self, speech: Speech, way: Way) -> Option<(&'static str, Value)> {
        let delay = json!({ "delay": self.delay });
        Some(match (speech, way) {
            (_, Way::Written | Way::Later | Way::Paused | Way::Killed) | (Speech::Opaque, Way::Once) => {
                return None;
            }
            (Speech::Http, Way::Down) => ("http.reset", json!({})),
            (Speech::Http, Way::Slow) => ("http.latency", delay),
            (Speech::Http, Way::Failing) => ("http.status-inject", json!({ "code": 503 })),
            (Speech::Http, Way::LostResponse) => ("http.lost-response", json!({})),
            (Speech::Http, Way::Once) => ("http.status-inject", json!({ "code": 503, "times": 1 })),
            (_, Way::Down) => ("tcp.reset", json!({ "direction": "both" })),
            (Speech::Opaque, Way::Slow) => ("tcp.latency", delay),
            (Speech::Opaque, Way::Failing) => ("tcp.limit", json!({ "bytes": "1B" })),
            // The request gets through, and the connection is reset when its answer comes.
            (Speech::Opaque, Way::LostResponse) => ("tcp.reset", json!({ "direction": "downstream" })),
            (_, Way::Slow) => ("db.latency", delay),
            (_, Way::LostResponse) => ("db.lost-response", json!({})),
            (Speech::Sql, Way::Failing) => ("db.error", json!({ "error": "timeout" })),
            (Speech::Sql, Way::Once) => ("db.error", json!({ "error": "deadlock", "times": 1 })),
            (Speech::Redis, Way::Failing) => ("db.error", json!({ "error": "loading" })),
            (Speech::Redis, Way::Once) => ("db.error", json!({ "error": "loading", "times": 1 })),
        })
    }
}

impl Speech {
    /// `protocol` is a value of a proxy's key of that name.
    pub(super) fn of(protocol: &str) -> Self {
        match protocol.trim().to_ascii_lowercase().as_str() {
            "http" => Self::Http,
            "postgres" | "mysql" => Self::Sql,
            "redis" => Self::Redis,
            _ => Self::Opaque,
        }
    }
}

/// The faults that pause and kill a dependency. `place` is its containers or pods, as a fault's `in` would name them.
pub(super) fn outages_of(proxy: &str, place: &Value, duration: Dur) -> [(Way, Node); 2] {
    let fault = |word: &str, kind: &str, params: Value, place: Option<&Value>| {
        let (name, duration) = (format!("{proxy}-{word}"), format_duration(duration.0));
        Node::from_json(
            &json!({ "name": name, "kind": kind, "duration": duration, "params": params, "in": place }),
        )
    };
    let [pause, kill] = match place.get("pods") {
        // No signal from inside a pod stops its first process. To a caller, a pod that answers nothing is the same.
        Some(pods) => {
            // With no grace at all, the pod would leave the list while it still runs, and the trial could end too early.
            let mut at_once = pods.clone();
            at_once["gracePeriod"] = "1s".into();
            [
                fault("silent", "net.loss", json!({ "percent": 100 }), Some(place)),
                fault("killed", "k8s.pod-kill", at_once, None),
            ]
        }
        None => {
            let chosen = json!({ "composeService": place["composeService"], "name": place["container"], "count": "all" });
            let mut at_once = chosen.clone();
            at_once["grace"] = "0s".into();
            // A stop with no grace is a kill after which the container is started again, whatever its restart policy.
            [fault("paused", "docker.pause", chosen, None), fault("killed", "docker.stop", at_once, None)]
        }
    };
    [(Way::Paused, pause), (Way::Killed, kill)]
}

/// A route or a statement in words. The path of a request is already its route.
pub(super) fn describe(call: &CallName) -> String {
    call.spell(|route, _| route.to_owned())
}

/// Whether a fault's `match` can name the call.
pub(super) fn can_match(call: &CallName) -> bool {
    match call {
        CallName::Request { path, .. } => path.starts_with('/'),
        CallName::Statement(shape) => !shape.trim().is_empty() && !shape.contains("${"),
    }
}

fn matcher_of(call: &CallName) -> Value {
    match call {
        CallName::Request { method, path, .. } => {
            json!({ "method": method, "path": path.replace("{id}", "*").replace('…', "*") })
        }
        CallName::Statement(shape) => json!({ "statement": shape }),
    }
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
