//! Decides whether a file could redirect or reveal the data that the file it extends sends.
//!
//! Any header or body may be a secret, whatever it is called. So a file that inherits one may set only the keys that
//! are listed here as harmless, and a key that is added to the format later is refused until it is listed.

use super::{name_of, select};
use crate::diagnostic::Diagnostics;
use crate::document::{Entry, Node, Value};

/// The keys whose values are sent or written somewhere.
const PAYLOADS: [&str; 8] = ["headers", "body", "token", "username", "password", "env", "content", "replace"];

// Each of these lists is words with spaces between them.
const TOP_KEYS: &str = "apiVersion kind extends inherit metadata baseline recover rollback hypotheses abort accepted schedule dryRun";
const PROBE_KEYS: &str = "name mode interval timeout maxInFlight";
const LOAD_KEYS: &str = "start duration rate vus interval timeout maxInFlight";
const FAULT_KEYS: &str = "name start duration ramp allowNoEffect";

/// The first key of `own` that could expose a header, a body or a credential that it inherits from `base`.
///
/// `only_disrupts` looks up the `only_disrupts` fact of a kind by its name, and returns false for an unknown kind.
pub fn exposing_key<'a>(
    base: &Node,
    own: &'a Node,
    only_disrupts: &dyn Fn(&str) -> bool,
) -> Option<&'a Entry> {
    let mut taken = base.clone();
    taken.remove_extensions();
    if let Some(inherit) = own.get("inherit") {
        // Errors in `inherit` are ignored here, because the merge reports them.
        select(&mut taken, inherit, &mut Diagnostics::default());
    }
    if !has_payload(&taken) && taken.written_secrets().is_empty() {
        return None;
    }
    own.entries().iter().filter(|entry| !entry.is_extension()).find_map(|entry| {
        let mut items = own.items(&entry.key).iter();
        match entry.key.as_str() {
            "faults" => items.find_map(|fault| in_fault(fault, base, only_disrupts)),
            "probes" | "steadyState" => items.find_map(|probe| other_key(probe, PROBE_KEYS)),
            "proxies" | "services" => items.find_map(|item| other_key(item, "name")),
            "load" => other_key(&entry.node, LOAD_KEYS),
            key => (!is_in(TOP_KEYS, key)).then_some(entry),
        }
    })
}

fn is_in(words: &str, word: &str) -> bool {
    words.split(' ').any(|each| each == word)
}

fn other_key<'a>(map: &'a Node, harmless: &str) -> Option<&'a Entry> {
    map.entries().iter().find(|entry| !is_in(harmless, &entry.key))
}

fn has_payload(node: &Node) -> bool {
    match &node.value {
        Value::Null => false,
        // A URL's credentials or query count as a payload.
        Value::Scalar { text, .. } => text.written().contains("://") && text.written().contains(['@', '?']),
        Value::List(items) => items.iter().any(has_payload),
        Value::Map(entries) => (entries.iter())
            .filter(|entry| entry.key != "expect")
            .any(|entry| PAYLOADS.contains(&entry.key.as_str()) || has_payload(&entry.node)),
    }
}

fn in_fault<'a>(fault: &'a Node, base: &Node, only_disrupts: &dyn Fn(&str) -> bool) -> Option<&'a Entry> {
    let is_harmless = |fault: &Node| fault.get_str("kind").is_some_and(only_disrupts);
    let mut namesakes = base.items("faults").iter().filter(|each| name_of(each) == name_of(fault));
    let is_harmless =
        if fault.get("kind").is_some() { is_harmless(fault) } else { namesakes.all(is_harmless) };
    if !is_harmless {
        return other_key(fault, FAULT_KEYS);
    }
    fault.entries().iter().find_map(|entry| match entry.key.as_str() {
        "params" => in_params(&entry.node, base),
        "kind" | "in" => None,
        key => (!is_in(FAULT_KEYS, key)).then_some(entry),
    })
}

fn in_params<'a>(params: &'a Node, base: &Node) -> Option<&'a Entry> {
    let in_faults = base.items("faults").iter().filter_map(|fault| fault.get("params"));
    let mut proxies = base.items("proxies").iter().chain(in_faults);
    let is_known = proxies.any(|proxy| {
        ["listen", "upstream"]
            .iter()
            .all(|key| proxy.get(key).is_some() && proxy.get_str(key) == params.get_str(key))
    });
    params.entries().iter().find_map(|entry| match entry.key.as_str() {
        "listen" | "upstream" => (!is_known).then_some(entry),
        // An answer's headers can redirect a request, and matching on a request's headers tests guesses at them.
        "headers" => Some(entry),
        _ => entry.node.entry("headers"),
    })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::document::parse;

    const BASE: &str = "proxies: [{name: d, listen: 'a:1', upstream: 'b:1'}]\n\
        faults: [{name: f, kind: http.reset}, {name: hook, kind: failpoint}]\n\
        probes: [{name: p, url: 'http://a:1/', headers: {X-Plain: a}}]";

    fn refused(base: &str, own: &str) -> Option<String> {
        let [base, own] = [base, own].map(|text| parse(text, &mut Diagnostics::default()).remove(0));
        exposing_key(&base, &own, &|kind| !["dns.override", "failpoint"].contains(&kind))
            .map(|entry| entry.key.clone())
    }

    #[test]
    fn no_destination_may_change_beside_an_inherited_header() {
        for (own, key) in [
            ("proxies: [{name: d, upstream: 'c:1'}]", "upstream"),
            ("probes: [{name: p, followRedirects: true}]", "followRedirects"),
            ("probes: [{name: p, expect: {body: {contains: a}}}]", "expect"),
            ("load: {requests: [{url: x}]}", "requests"),
            ("observability: {prometheus: {url: x}}", "observability"),
            ("faults: [{name: f, params: {listen: 'a:1', upstream: 'c:1'}}]", "listen"),
            ("faults: [{name: f, params: {match: {headers: {X-Plain: a}}}}]", "headers"),
            ("faults: [{name: g, kind: http.status-inject, params: {headers: {Location: x}}}]", "headers"),
            ("faults: [{name: g, kind: dns.override}]", "kind"),
            ("faults: [{name: hook, params: {url: x}}]", "params"),
        ] {
            assert_eq!(refused(BASE, own).as_deref(), Some(key), "{own}");
        }
        assert!(refused("probes: [{url: 'http://a:1/?q=1'}]", "proxies: [{listen: 'a:1'}]").is_some());
    }

    #[test]
    fn a_file_may_change_the_rest_or_leave_the_headers_out() {
        for own in [
            "{x-a: 1, inherit: {faults: [f]}, metadata: {name: a}, probes: [{name: p, interval: 1s}]}",
            "faults: [{name: f, params: {percent: 5}}, {name: g, kind: tcp.refuse, params: {proxy: d}}]",
            "faults: [{name: g, kind: http.reset, params: {listen: 'a:1', upstream: 'b:1'}}]",
            "{inherit: {probes.p.headers: false}, proxies: [{name: d, upstream: 'c:1'}]}",
        ] {
            assert_eq!(refused(BASE, own), None, "{own}");
        }
    }
}
