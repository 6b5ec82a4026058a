//! Reads the maps of a Chaos Mesh object, in which every unknown key is an error.

use std::str::FromStr;

use serde::de::DeserializeOwned;
use squall_core::diagnostic::{Diagnostics, Origin};
use squall_core::document::{Node, Value, decode};
use squall_core::words::{near_miss, quote, suggest};

/// The keys that people most want to add to an object, and that only a scenario has.
const SCENARIO_KEYS: [&str; 5] = ["probes", "steadyState", "hypotheses", "abort", "load"];

/// A map whose keys have been checked.
#[derive(Clone, Copy)]
pub(super) struct Object<'a> {
    pub(super) node: &'a Node,
    name: &'static str,
}

impl<'a> Object<'a> {
    pub(super) fn new(
        node: &'a Node,
        name: &'static str,
        known: &[&str],
        found: &mut Diagnostics,
    ) -> Option<Self> {
        let object = Self { node, name };
        if !matches!(node.value, Value::Map(_)) {
            let help = format!("give it keys, such as `{}`", known[0]);
            found.error(&node.origin, format!("{} is not a map", object.owner()), help);
            return None;
        }
        for entry in node.entries().iter().filter(|entry| !known.contains(&entry.key.as_str())) {
            let help = match near_miss(&entry.key, known.iter().copied()) {
                Some(meant) => format!("did you mean `{meant}`?"),
                None if SCENARIO_KEYS.contains(&entry.key.as_str()) => {
                    "put it in a file of its own, which names this one under `extends`".to_owned()
                }
                None => suggest(&entry.key, known.iter().copied()),
            };
            found.error(
                &entry.key_origin,
                format!("{} has no key {}", object.owner(), quote(&entry.key)),
                help,
            );
        }
        Some(object)
    }

    fn owner(self) -> String {
        if self.name.contains(' ') { self.name.to_owned() } else { quote(self.name) }
    }

    /// The value of `key`. As in Go, an empty text, list or map is the same as none.
    pub(super) fn given(self, key: &str) -> Option<&'a Node> {
        self.node.get(key).filter(|node| match &node.value {
            Value::Scalar { text, .. } => !text.written().is_empty(),
            Value::List(items) => !items.is_empty(),
            _ => !node.entries().is_empty(),
        })
    }

    pub(super) fn origin_of(self, key: &str) -> &'a Origin {
        self.node.origin_of(key)
    }

    fn report_missing(self, key: &str, found: &mut Diagnostics) {
        found.error(self.origin_of(key), format!("{} needs `{key}`", self.owner()), "add it, with a value");
    }

    pub(super) fn needed(self, key: &str, found: &mut Diagnostics) -> Option<&'a Node> {
        if self.given(key).is_none() {
            self.report_missing(key, found);
        }
        self.given(key)
    }

    pub(super) fn value<T: DeserializeOwned>(self, key: &str, found: &mut Diagnostics) -> Option<T> {
        decode(self.given(key)?, found)
    }

    pub(super) fn needed_value<T: DeserializeOwned>(self, key: &str, found: &mut Diagnostics) -> Option<T> {
        decode(self.needed(key, found)?, found)
    }

    /// A number, with or without quotes. Chaos Mesh takes many of its numbers as texts.
    pub(super) fn number<T: FromStr>(self, key: &str, found: &mut Diagnostics) -> Option<T> {
        let text: String = self.value(key, found)?;
        let number = text.parse().ok();
        if number.is_none() {
            let message = format!("`{key}` cannot be {}", quote(&text));
            found.error(self.origin_of(key), message, "write a plain number, such as `25`");
        }
        number
    }

    pub(super) fn needed_number<T: FromStr>(self, key: &str, found: &mut Diagnostics) -> Option<T> {
        self.needed(key, found)?;
        self.number(key, found)
    }

    pub(super) fn object(self, key: &'static str, known: &[&str], found: &mut Diagnostics) -> Option<Self> {
        Self::new(self.node.get(key)?, key, known, found)
    }

    pub(super) fn needed_object(
        self,
        key: &'static str,
        known: &[&str],
        found: &mut Diagnostics,
    ) -> Option<Self> {
        if self.node.get(key).is_none() {
            self.report_missing(key, found);
        }
        self.object(key, known, found)
    }

    /// A map whose keys are the user's own, unless it is empty.
    pub(super) fn map(self, key: &str, found: &mut Diagnostics) -> Option<&'a Node> {
        let node = self.node.get(key)?;
        if !matches!(node.value, Value::Map(_)) {
            found.error(&node.origin, format!("`{key}` is not a map"), "write it as `{NAME: VALUE}`");
        }
        Some(node).filter(|node| !node.entries().is_empty())
    }

    pub(super) fn list(self, key: &str, found: &mut Diagnostics) -> &'a [Node] {
        if self.node.get(key).is_some_and(|node| !matches!(node.value, Value::List(_))) {
            found.error(self.origin_of(key), format!("`{key}` is not a list"), "put it in square brackets");
        }
        self.node.items(key)
    }

    /// A list of texts, each with its node.
    pub(super) fn texts(self, key: &str, found: &mut Diagnostics) -> Vec<(&'a str, &'a Node)> {
        let items = self.list(key, found).iter();
        let read = |item: &'a Node| {
            if item.text().is_none() {
                found.error(&item.origin, format!("an entry of `{key}` is not a text"), "write one value");
            }
            Some((item.text()?.written(), item))
        };
        items.filter_map(read).collect()
    }

    pub(super) fn choice(
        self,
        key: &str,
        choices: &[&'static str],
        found: &mut Diagnostics,
    ) -> Option<&'static str> {
        let given: String = self.needed_value(key, found)?;
        let chosen = choices.iter().copied().find(|choice| *choice == given);
        if chosen.is_none() {
            let help = suggest(&given, choices.iter().copied());
            found.error(self.origin_of(key), format!("`{key}` cannot be {}", quote(&given)), help);
        }
        chosen
    }

    /// Reports `key`, if it is given, as a field that Squall cannot honour.
    pub(super) fn refuse(self, key: &str, help: &str, found: &mut Diagnostics) {
        if let Some(entry) = self.given(key).and(self.node.entry(key)) {
            no_equivalent(&entry.key_origin, &quote(key), help, found);
        }
    }

    /// Like `refuse`, for a number whose default is zero.
    pub(super) fn refuse_unless_zero(self, key: &str, help: &str, found: &mut Diagnostics) {
        if self.number::<f64>(key, found).is_some_and(|number| number != 0.0) {
            self.refuse(key, help, found);
        }
    }

    /// Reports `key` if it is written with nothing in it, where to read it as absent would widen the fault.
    pub(super) fn refuse_blank(self, key: &str, help: &str, found: &mut Diagnostics) {
        let Some(entry) = self.node.entry(key) else { return };
        if self.given(key).is_none() && entry.node.text().is_none() {
            found.error(&entry.key_origin, format!("`{key}` is empty, so it narrows nothing"), help);
        }
    }

    /// Warns about `key`, if it is given, as a field of which Chaos Mesh makes no use here either.
    pub(super) fn unused(self, key: &str, when: &str, found: &mut Diagnostics) {
        if let Some(entry) = self.given(key).and(self.node.entry(key)) {
            found.warn(
                &entry.key_origin,
                format!("`{key}` has no effect {when}, as in Chaos Mesh"),
                "remove it",
            );
        }
    }
}

pub(super) fn no_equivalent(origin: &Origin, what: &str, help: &str, found: &mut Diagnostics) {
    found.error(origin, format!("Squall has no equivalent of {what}"), help);
}
