//! litmus-lite's three HTTP kinds are one fault that holds, delays and then fails a share of requests.
//! Here each of those steps becomes a kind of ours.

use squall_core::diagnostic::{Diagnostics, Invalid, Severity};
use squall_core::document::{Entry, Node, Value};
use squall_core::scenario::{Part, holds_a_check};
use squall_core::units::{Dur, Percent};
use squall_core::words::{near_miss, quote, suggest};

use super::duration_under;

const TIMEOUT: &str = "http.timeout";
const LATENCY: &str = "http.latency";
const STATUS: &str = "http.status-inject";
/// The parameters that every step needs.
const SHARED: [&str; 4] = ["proxy", "listen", "upstream", "match"];
/// The parameters that any of the three kinds takes, though its own schema may not list them.
const STEP_KEYS: [&str; 4] = ["timeout", "delay", "jitter", "statusOverride"];
const OVERRIDE_KEYS: [&str; 2] = ["percent", "code"];

/// Writes out the defaults that differ from ours.
pub(super) fn fill_defaults(fault: &mut Node) {
    let kind = fault.get_str("kind").map(str::to_owned);
    let duration = fault.get("duration").cloned();
    let Some(params) = fault.get_mut("params") else { return };
    match (kind.as_deref(), duration) {
        (Some(LATENCY), _) if params.get("delay").is_none() => {
            params.set("delay", Node::scalar("0s", &params.origin))
        }
        // The hold is the fault's own duration, not that of the longest fault.
        (Some(TIMEOUT), Some(duration))
            if params.get("hold").is_none() && is_zero_or_absent(params, "timeout") =>
        {
            params.set("timeout", duration);
        }
        _ => {}
    }
}

fn is_zero_or_absent(params: &Node, key: &str) -> bool {
    params.get(key).is_none() || duration_under(params, key) == Some(Dur::default())
}

/// Splits an HTTP fault into its steps. `unknown_keys` is the severity of an unknown key that does no harm.
pub(crate) fn parts(mut own: Part, unknown_keys: Severity, found: &mut Diagnostics) -> Vec<Part> {
    if ![TIMEOUT, LATENCY, STATUS].contains(&own.kind.as_str()) {
        return vec![own];
    }
    refuse_misspelt_steps(&mut own, found);
    let status = take_status_override(&mut own.params, unknown_keys, found);
    let mut steps = vec![
        (TIMEOUT, take_times(&mut own, TIMEOUT, &["timeout"])),
        (LATENCY, take_times(&mut own, LATENCY, &["delay", "jitter"])),
        (STATUS, status),
    ];
    steps.retain(|(kind, entries)| *kind == own.kind || !entries.is_empty());
    let parts = steps.into_iter().map(|(kind, entries)| {
        let mut params = own.params.clone();
        if let Value::Map(all) = &mut params.value {
            all.retain(|entry| kind == own.kind || SHARED.contains(&entry.key.as_str()));
        }
        if kind == LATENCY && kind != own.kind {
            params.set("delay", Node::scalar("0s", &params.origin));
        }
        entries.into_iter().for_each(|entry| params.set(&entry.key, entry.node));
        Part { kind: kind.to_owned(), params }
    });
    parts.collect()
}

/// Reports misspelt parameters of the other steps, since the reader knows only the kind's own.
fn refuse_misspelt_steps(own: &mut Part, found: &mut Diagnostics) {
    let is_own =
        |key: &str| matches!((own.kind.as_str(), key), (TIMEOUT, "timeout") | (LATENCY, "delay" | "jitter"));
    // `times` is a parameter of ours, although it looks like a slip for `timeout`.
    for entry in own.params.entries().to_vec().into_iter().filter(|entry| entry.key != "times") {
        if let Some(meant) =
            near_miss(&entry.key, STEP_KEYS).filter(|meant| *meant != entry.key && !is_own(meant))
        {
            let message = format!("{} has no parameter {}", quote(&own.kind), quote(&entry.key));
            let or_code = if own.kind == STATUS && meant == "statusOverride" { " or `code`" } else { "" };
            found.error(&entry.key_origin, message, format!("did you mean `{meant}`{or_code}?"));
            own.params.remove(&entry.key);
        }
    }
}

/// Takes another kind's durations out of the parameters. Zero means that the step is left out.
fn take_times(own: &mut Part, kind: &str, keys: &[&str]) -> Vec<Entry> {
    if own.kind == kind {
        return Vec::new();
    }
    let take = |key: &&str| {
        let is_set = !is_zero_or_absent(&own.params, key);
        own.params.remove(key).filter(|_| is_set)
    };
    keys.iter().filter_map(take).collect()
}

/// The parameters of the status step, or none if its share is zero.
fn take_status_override(params: &mut Node, unknown_keys: Severity, found: &mut Diagnostics) -> Vec<Entry> {
    let Some(Entry { node: mut status, .. }) = params.remove("statusOverride") else { return Vec::new() };
    if !matches!(status.value, Value::Map(_) | Value::Null) {
        found.error(&status.origin, "`statusOverride` is not a map", "write `{percent: 5, code: 500}`");
    }
    for entry in status.entries().iter().filter(|entry| !OVERRIDE_KEYS.contains(&entry.key.as_str())) {
        let message = format!("`statusOverride` has no key {}", quote(&entry.key));
        let is_misspelt = near_miss(&entry.key, [&OVERRIDE_KEYS[..], &STEP_KEYS, &SHARED].concat()).is_some();
        let severity =
            if is_misspelt || holds_a_check(entry).is_some() { Severity::Error } else { unknown_keys };
        found.report(severity, &entry.key_origin, Invalid::new(message, suggest(&entry.key, OVERRIDE_KEYS)));
    }
    if status.entries().len() == 1 && status.get("code").is_some() {
        found.error(&status.origin, "without `percent` this fails no request", "add `percent`");
    }
    if status.get("percent").is_none() || status.get_str("percent").map(str::parse) == Some(Ok(Percent(0.0)))
    {
        return Vec::new();
    }
    if status.get("code").is_none() {
        status.set("code", Node::scalar("500", &status.origin));
    }
    OVERRIDE_KEYS.iter().filter_map(|key| status.remove(key)).collect()
}
