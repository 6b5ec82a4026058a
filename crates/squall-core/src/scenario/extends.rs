//! `extends` and `inherit`: how a document takes the keys of another, its base.
//!
//! The caller reads the files. Values keep their origins, so a later error points into the file that wrote them.

mod exposure;

use std::collections::HashMap;

pub use self::exposure::exposing_key;
use super::schema::file_schema;
use crate::diagnostic::{Diagnostic, Diagnostics, Invalid, Origin};
use crate::document::{Entry, Node, OneOrMany, Value, decode, properties_of};
use crate::words::{quote, suggest};

/// The most files in a chain of `extends`, not counting the first.
pub const MOST_BASES: usize = 8;

/// The lists whose entries are merged by name. An entry with all the keys of one of the groups is complete.
pub(super) const NAMED_LISTS: [(&str, &[&[&str]]); 7] = [
    ("proxies", &[&["listen", "upstream"]]),
    ("services", &[&["command"]]),
    ("faults", &[&["kind", "duration"]]),
    ("steadyState", PROBE_TARGETS),
    ("probes", PROBE_TARGETS),
    ("hypotheses", &[&["metric", "operator", "value"]]),
    ("abort", &[&["metric", "operator", "value"]]),
];
const PROBE_TARGETS: &[&[&str]] = &[&["url"], &["command"], &["address"], &["pods"]];

/// The value of `extends`.
pub struct Link {
    pub path: String,
    pub origin: Origin,
}

/// Reads a document's `extends` key. `None` if the document extends nothing.
pub fn link(document: &Node) -> Result<Option<Link>, Diagnostic> {
    let Some(Entry { node, .. }) = document.entry("extends") else { return Ok(None) };
    let invalid = match node.text().map(|text| text.written().trim()).unwrap_or_default() {
        "" => Invalid::new(
            "`extends` takes the path of one file",
            "write `extends: base.yaml`; that file may extend another",
        ),
        path if path.contains("${env:") || path.contains("://") => Invalid::new(
            "`extends` takes no URL and no `${env:…}`",
            "write the path of a file, from this file's folder",
        ),
        path => return Ok(Some(Link { path: path.to_owned(), origin: node.origin.clone() })),
    };
    Err(Diagnostic::error(&node.origin, invalid))
}

/// Whether the document is a scenario or a part of one, and not some other program's settings.
///
/// A lenient format tolerates unknown keys, so a list of faults is proof enough.
pub fn looks_like_a_scenario(document: &Node) -> bool {
    let mut keys = document.entries().iter().filter(|entry| !entry.is_extension()).peekable();
    (keys.peek().is_some() && keys.all(|entry| is_scenario_key(&entry.key)))
        || document.items("faults").iter().any(|fault| fault.get("kind").is_some())
}

fn is_scenario_key(key: &str) -> bool {
    properties_of(file_schema()).is_some_and(|keys| keys.contains_key(key))
}

/// Merges `own` over `base`. The result has no `extends`, no `inherit` and none of the `x-` keys that only hold
/// anchors.
pub fn merge(mut base: Node, mut own: Node, found: &mut Diagnostics) -> Node {
    base.remove_extensions();
    own.remove_extensions();
    own.remove("extends");
    if let Some(inherit) = own.remove("inherit") {
        select(&mut base, &inherit.node, found);
    }
    base.origin = own.origin.clone();
    merge_keys(&mut base, own, true, found);
    base
}

/// Removes from the base the keys and entries that `inherit` excludes.
fn select(base: &mut Node, inherit: &Node, found: &mut Diagnostics) {
    if !matches!(inherit.value, Value::Map(_)) {
        let help = "write `inherit: {faults: false}` for none of the faults, or `{faults: [NAME]}` for some";
        return found.error(&inherit.origin, "`inherit` is not a map", help);
    }
    for Entry { key, key_origin, node } in inherit.entries() {
        let is_list = NAMED_LISTS.iter().any(|(list, _)| list == key);
        if is_list && matches!(&node.value, Value::List(names) if !names.is_empty()) {
            keep_named(base, key, node, found);
            continue;
        }
        let is_wanted =
            if is_list && matches!(node.value, Value::List(_)) { Some(false) } else { decode(node, found) };
        let is_there = match is_wanted {
            Some(false) => remove_path(base, key),
            Some(true) => base.entry(key).is_some(),
            None => true,
        };
        if !is_there && !is_scenario_key(key) {
            let help = if key.contains('.') {
                "write a path of keys and names with `false`, as in `services.cache: false`".to_owned()
            } else {
                suggest(key, base.entries().iter().map(|entry| entry.key.as_str()))
            };
            found.error(key_origin, format!("the base has no {}", quote(key)), help);
        }
    }
}

fn keep_named(base: &mut Node, list: &str, names: &Node, found: &mut Diagnostics) {
    let Some(OneOrMany::<String>(wanted)) = decode(names, found) else { return };
    let known: Vec<&str> = base.items(list).iter().filter_map(name_of).collect();
    if let Some(missing) = wanted.iter().find(|name| !known.contains(&name.as_str())) {
        let help =
            if known.is_empty() { "it has none with a name".to_owned() } else { suggest(missing, known) };
        found.error(&names.origin, format!("the base has no {} under `{list}`", quote(missing)), help);
    }
    if let Some(Node { value: Value::List(items), .. }) = base.get_mut(list) {
        items.retain(|item| name_of(item).is_some_and(|name| wanted.iter().any(|each| each == name)));
    }
}

/// Removes the value at `path`, and returns whether it was there. The path is keys and entry names joined by dots, and
/// the names may contain dots themselves.
fn remove_path(node: &mut Node, path: &str) -> bool {
    let below = |name: &str| path.strip_prefix(name)?.strip_prefix('.');
    if node.remove(path).is_some() {
        return true;
    }
    match &mut node.value {
        Value::Map(entries) => (entries.iter_mut())
            .any(|entry| below(&entry.key).is_some_and(|rest| remove_path(&mut entry.node, rest))),
        Value::List(items) => {
            let before = items.len();
            items.retain(|item| name_of(item) != Some(path));
            items.len() < before
                || (items.iter_mut())
                    .any(|item| name_of(item).and_then(below).is_some_and(|rest| remove_path(item, rest)))
        }
        _ => false,
    }
}

/// The name by which a list entry is merged. A condition in its short form is its own name.
fn name_of(item: &Node) -> Option<&str> {
    item.get("name").unwrap_or(item).text().map(|name| name.written())
}

fn merge_keys(base: &mut Node, own: Node, is_top: bool, found: &mut Diagnostics) {
    let (Value::Map(entries), Value::Map(own)) = (&mut base.value, own.value) else { return };
    let places: HashMap<String, usize> = entries.iter().map(|entry| entry.key.clone()).zip(0..).collect();
    for entry in own {
        let Some(inherited) = places.get(&entry.key).map(|place| &mut entries[*place]) else {
            entries.push(entry);
            continue;
        };
        let list = NAMED_LISTS.iter().find(|(list, _)| is_top && *list == entry.key);
        match (&mut inherited.node.value, &entry.node.value, list) {
            // A key whose value was forgotten, or indented wrongly, must not remove a check.
            (_, Value::Null, _) => found.error(
                &entry.key_origin,
                format!("{} has no value", quote(&entry.key)),
                "remove the key to keep the base's value, or leave that out with `inherit`",
            ),
            (Value::List(items), Value::List(own), Some(list)) if !own.is_empty() => {
                merge_entries(items, own, *list, found);
            }
            // The keys of a schedule exclude each other.
            (Value::Map(_), Value::Map(_), _) if !(is_top && entry.key == "schedule") => {
                merge_keys(&mut inherited.node, entry.node, false, found);
            }
            _ => *inherited = entry,
        }
    }
}

fn merge_entries(
    items: &mut Vec<Node>,
    own: &[Node],
    (list, complete): (&str, &[&[&str]]),
    found: &mut Diagnostics,
) {
    let mut places: HashMap<String, Vec<usize>> = HashMap::new();
    for (place, name) in items.iter().enumerate().filter_map(|(place, item)| Some((place, name_of(item)?))) {
        places.entry(name.to_owned()).or_default().push(place);
    }
    for item in own.iter().cloned() {
        // Each name is used once, so that a file's second entry of a name does not replace its first.
        match name_of(&item).and_then(|name| places.remove(name)).as_deref() {
            None => items.push(item),
            Some(&[place]) => {
                let differs = |key| item.get(key).is_some() && item.get_str(key) != items[place].get_str(key);
                let is_complete = complete.iter().any(|keys| keys.iter().all(|key| item.get(key).is_some()));
                if is_complete || differs("kind") || item.text().is_some() || items[place].text().is_some() {
                    if items[place].get("expect").is_some() && item.get("expect").is_none() {
                        let name = name_of(&item).unwrap_or_default();
                        found.error(
                            item.origin_of("name"),
                            format!("this replaces the base's {}, and would lose its `expect`", quote(name)),
                            format!(
                                "give it an `expect`, or write `inherit: {{{list}.{name}.expect: false}}`"
                            ),
                        );
                    }
                    items[place] = item;
                } else {
                    merge_keys(&mut items[place], item, false, found);
                }
            }
            Some(_) => found.error(
                item.origin_of("name"),
                "the base has several entries of this name",
                "give each its own name there",
            ),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::document::parse;

    fn node(text: &str) -> Node {
        parse(text, &mut Diagnostics::default()).remove(0)
    }

    #[track_caller]
    fn gives(base: &str, own: &str, expected: &str) {
        let mut found = Diagnostics::default();
        assert_eq!(merge(node(base), node(own), &mut found).to_json(), node(expected).to_json());
        assert_eq!(found.into_sorted(), []);
    }

    #[test]
    fn maps_merge_by_key_and_other_values_are_replaced() {
        gives(
            "{baseline: 1s, load: {rate: 1, requests: [a, b]}, schedule: {every: 1h}}",
            "{extends: x, recover: 2s, load: {requests: [c]}, schedule: {once: true}}",
            "{baseline: 1s, load: {rate: 1, requests: [c]}, schedule: {once: true}, recover: 2s}",
        );
    }

    #[test]
    fn a_complete_entry_replaces_its_namesake_and_a_partial_one_changes_it() {
        let base = "faults: [{name: a, kind: k, duration: 1s, allowNoEffect: true, params: {p: 1, q: 2}}, {name: b}]";
        gives(
            base,
            "faults: [{name: c}, {name: a, kind: k, duration: 2s}]",
            "faults: [{name: a, kind: k, duration: 2s}, {name: b}, {name: c}]",
        );
        gives(base, "faults: [{name: a, params: {q: 3}}]", &base.replace("q: 2", "q: 3"));
        gives(base, "faults: [{name: a, kind: other}]", "faults: [{name: a, kind: other}, {name: b}]");
        gives(base, "faults: []", "faults: []");
    }

    #[test]
    fn no_check_is_lost_by_accident() {
        gives("hypotheses: [a, b]", "hypotheses: [b, c]", "hypotheses: [a, b, c]");
        let twice = "probes: [{name: a, url: y}, {name: a, url: z}]";
        gives("probes: [{name: a, url: x}]", twice, twice);
        for (base, own) in [("hypotheses: [a]", "hypotheses:"), (twice, "probes: [{name: a, url: x}]")] {
            let mut found = Diagnostics::default();
            merge(node(base), node(own), &mut found);
            assert!(found.has_errors(), "{own}");
        }
    }

    #[test]
    fn inherit_chooses_what_is_taken() {
        let base = "{faults: [{name: a.b, params: {p: 1, q: 2}}, {name: c}], schedule: {once: true}}";
        gives(base, "inherit: {faults: [c], schedule: false, load: false}", "faults: [{name: c}]");
        gives(base, "{inherit: {faults: [], schedule: no}, faults: [{name: d}]}", "faults: [{name: d}]");
        gives(
            base,
            "inherit: {faults.a.b.params.p: false, faults.c: false, schedule: false}",
            "faults: [{name: a.b, params: {q: 2}}]",
        );
        for inherit in ["[faults]", "{fault: false}", "{faults: [z]}", "{faults.z: false}", "{faults: }"] {
            let mut found = Diagnostics::default();
            merge(node(base), node(&format!("inherit: {inherit}")), &mut found);
            assert!(found.has_errors(), "{inherit}");
        }
    }

    #[test]
    fn a_replaced_probe_loses_its_expect_only_on_request() {
        let base = "probes: [{name: a, url: x, expect: {status: 200}}]";
        let own = "probes: [{name: a, url: y}]";
        let mut found = Diagnostics::default();
        merge(node(base), node(own), &mut found);
        assert!(found.into_sorted()[0].help.contains("`inherit: {probes.a.expect: false}`"));
        gives(base, &format!("inherit: {{probes.a.expect: false}}\n{own}"), own);
        let with_its_own = "probes: [{name: a, url: y, expect: {status: 204}}]";
        gives(base, with_its_own, with_its_own);
    }
}
