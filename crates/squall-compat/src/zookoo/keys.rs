//! Reads the maps of a chaos_zookoo document.

use std::time::Duration;

use squall_core::diagnostic::{Diagnostics, Origin};
use squall_core::document::{Entry, Node, Value, decode};
use squall_core::scenario::holds_a_check;
use squall_core::units::{Dur, format_duration};
use squall_core::words::{near_miss, nearest, quote, suggest};

/// The keys that limit a fault or check its outcome. One that is ignored could cost a pod, or give a wrong pass.
const SAFEGUARDS: [&str; 11] = [
    "guard",
    "matchers",
    "minAvailable",
    "minReady",
    "readinessTimeout",
    "nodeSelector",
    "testing",
    "specs",
    "query",
    "operator",
    "threshold",
];
/// With the safeguards, all the keys of the format but `labels`, which many people also write under `metadata`.
const OTHER_KEYS: [&str; 27] = [
    "kind",
    "name",
    "metadata",
    "namespace",
    "scenario",
    "when",
    "interval",
    "cron",
    "wait",
    "strategy",
    "deploymentName",
    "daemonsetName",
    "statefulsetName",
    "podName",
    "client",
    "timeWindow",
    "datasourceKind",
    "datasourceId",
    "load",
    "vus",
    "duration",
    "skipTlsVerify",
    "requests",
    "url",
    "method",
    "body",
    "contentType",
];

/// A map whose keys have been checked.
#[derive(Clone, Copy)]
pub(super) struct Map<'a> {
    pub(super) node: &'a Node,
    name: &'static str,
}

impl<'a> Map<'a> {
    pub(super) fn new(
        node: &'a Node,
        name: &'static str,
        known: &[&str],
        found: &mut Diagnostics,
    ) -> Option<Self> {
        let map = Self { node, name };
        if !matches!(node.value, Value::Map(_)) {
            found.error(
                &node.origin,
                format!("{} is not a map", map.owner()),
                format!("give it keys, such as `{}`", known[0]),
            );
            return None;
        }
        for entry in node.entries().iter().filter(|entry| !known.contains(&entry.key.as_str())) {
            if refuse_stray_dry_run(entry, found) {
                continue;
            }
            let message = format!("{} has no key {}", map.owner(), quote(&entry.key));
            let help = suggest(&entry.key, known.iter().copied());
            match near_miss(&entry.key, known.iter().copied()) {
                Some(meant) => found.error(&entry.key_origin, message, format!("did you mean `{meant}`?")),
                None => match misplaced(name, entry) {
                    Some(why) => found.error(&entry.key_origin, message, format!("{why}; {help}")),
                    None => found.warn(&entry.key_origin, format!("{message}, so it is ignored"), help),
                },
            }
        }
        Some(map)
    }

    fn owner(self) -> String {
        if self.name.contains(' ') { self.name.to_owned() } else { quote(self.name) }
    }

    /// The value of `key`. As in Go, an empty text or map is the same as none.
    pub(super) fn get(self, key: &str) -> Option<&'a Node> {
        self.node.get(key).filter(|node| match &node.value {
            Value::Scalar { text, .. } => !text.written().is_empty(),
            Value::Map(entries) => !entries.is_empty(),
            _ => true,
        })
    }

    pub(super) fn origin_of(self, key: &str) -> &'a Origin {
        self.node.origin_of(key)
    }

    pub(super) fn needed(self, key: &str, found: &mut Diagnostics) -> Option<&'a Node> {
        if self.get(key).is_none() {
            found.error(
                self.origin_of(key),
                format!("{} needs `{key}`", self.owner()),
                "add it, with a value",
            );
        }
        self.get(key)
    }

    pub(super) fn map(self, key: &'static str, known: &[&str], found: &mut Diagnostics) -> Option<Self> {
        Self::new(self.get(key)?, key, known, found)
    }

    pub(super) fn needed_map(
        self,
        key: &'static str,
        known: &[&str],
        found: &mut Diagnostics,
    ) -> Option<Self> {
        Self::new(self.needed(key, found)?, key, known, found)
    }

    /// A map whose keys are the user's own.
    pub(super) fn labels(self, key: &str, found: &mut Diagnostics) -> Option<&'a Node> {
        let labels = self.get(key)?;
        // A label may well be called `dry-run`, but this spelling is the key, indented too far.
        if let Some(entry) = labels.entry("dryRun") {
            refuse_stray_dry_run(entry, found);
        }
        for entry in
            ["minAvailable", "minReady", "readinessTimeout"].iter().filter_map(|key| labels.entry(key))
        {
            let message = format!("`{}` would be read as a label here", entry.key);
            found.error(&entry.key_origin, message, "indent it less");
        }
        Some(labels)
    }

    pub(super) fn choice(
        self,
        key: &str,
        choices: &[&'static str],
        found: &mut Diagnostics,
    ) -> Option<&'static str> {
        let given: String = decode(self.get(key)?, found)?;
        let chosen = choices.iter().copied().find(|choice| *choice == given);
        if chosen.is_none() {
            found.error(
                self.origin_of(key),
                format!("`{key}` cannot be {}", quote(&given)),
                suggest(&given, choices.iter().copied()),
            );
        }
        chosen
    }

    pub(super) fn duration(self, key: &str, found: &mut Diagnostics) -> Option<Duration> {
        decode::<Dur>(self.get(key)?, found).map(|duration| duration.0)
    }

    pub(super) fn positive(self, key: &str, found: &mut Diagnostics) -> Option<Duration> {
        let duration = self.duration(key, found)?;
        if duration.is_zero() {
            found.error(
                self.origin_of(key),
                format!("`{key}` must be above zero"),
                "write a duration such as `30s`",
            );
        }
        Some(duration).filter(|duration| !duration.is_zero())
    }

    /// Reads a boolean, in any spelling that Go's YAML reader takes.
    pub(super) fn flag(self, key: &str, found: &mut Diagnostics) -> Option<bool> {
        let entry = self.node.entry(key)?;
        match self.node.get_str(key).unwrap_or_default().to_lowercase().as_str() {
            "true" | "yes" | "y" | "on" => Some(true),
            "false" | "no" | "n" | "off" => Some(false),
            _ => {
                found.error(
                    &entry.key_origin,
                    format!("`{key}` is neither true nor false"),
                    "write `true` or `false`",
                );
                None
            }
        }
    }

    pub(super) fn outlasts(self, key: &str, interval: Duration, found: &mut Diagnostics) {
        let message = format!("`{key}` does not fit in the `interval` of {}", format_duration(interval));
        found.error(self.origin_of(key), message, "shorten it, or lengthen `scenario.interval`");
    }
}

/// Why an unknown entry of the map `parent` may not be ignored, if it may not.
fn misplaced(parent: &str, entry: &Entry) -> Option<String> {
    // The kinds that have no `when` are periodic anyway.
    if entry.key == "when" && entry.node.text().is_some_and(|when| when.written() == "periodic") {
        return None;
    }
    let is_known =
        OTHER_KEYS.contains(&entry.key.as_str()) || (entry.key == "labels" && parent != "metadata");
    let key = near_miss(&entry.key, SAFEGUARDS)
        .or(is_known.then_some(entry.key.as_str()))
        .or_else(|| safeguard_in(&entry.node).filter(|_| !entry.key.starts_with("x-")));
    key.map(|key| format!("{} is not read in this place or for this `kind`", quote(key)))
        .or_else(|| holds_a_check(entry))
}

fn safeguard_in(node: &Node) -> Option<&'static str> {
    match &node.value {
        Value::List(items) => items.iter().find_map(safeguard_in),
        _ => node.entries().iter().find_map(|entry| {
            SAFEGUARDS.into_iter().find(|key| *key == entry.key).or_else(|| safeguard_in(&entry.node))
        }),
    }
}

/// Reports a dry-run key inside an entry that would be ignored, and says whether there was one. Ignoring it
/// would kill pods for real.
fn refuse_stray_dry_run(entry: &Entry, found: &mut Diagnostics) -> bool {
    let letters: String = entry.key.to_lowercase().chars().filter(|c| c.is_alphanumeric()).collect();
    if letters.starts_with("dry") || letters.contains("dryrun") || nearest(&letters, ["dryrun"]).is_some() {
        let message = format!("{} is not read here, so the run would be real", quote(&entry.key));
        found.error(&entry.key_origin, message, "write `dryRun`, directly under `scenario`");
        return true;
    }
    let inner = match &entry.node.value {
        Value::List(items) => items.as_slice(),
        _ => std::slice::from_ref(&entry.node),
    };
    inner.iter().flat_map(Node::entries).any(|entry| refuse_stray_dry_run(entry, found))
}
