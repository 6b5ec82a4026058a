//! A YAML document as a tree that remembers where each value came from.
//!
//! Scalars stay text until a typed field asks for them, so `1.10` and `no` are never misread.

mod decode;
mod env;
mod keys;
mod secrets;
mod write;
mod yaml;

pub use decode::TEXT_OR_MAP;
pub use decode::{Later, OneOrMany, decode};
pub use env::{Environment, expand_env};
pub(crate) use keys::{Strays, check_keys};
pub use keys::{properties_of, schema_for};
use serde_json::Value as Json;
pub use yaml::{MAX_FILE_BYTES, TreeSize, parse, parse_base, parse_flag_value};

use crate::diagnostic::{Diagnostic, Diagnostics, Origin, Problem};
use crate::secrets::{MASK, Redactor, Text, is_secret_key, mask_text, public_url};

/// One value of a document, with the position at which it was written.
#[derive(Clone, Debug, Default)]
pub struct Node {
    /// Where the value was written. For a list or map under a key, this is the position of the key.
    pub origin: Origin,
    pub value: Value,
}

#[derive(Clone, Debug, Default)]
pub enum Value {
    #[default]
    Null,
    Scalar {
        text: Text,
        quoted: bool,
    },
    List(Vec<Node>),
    Map(Vec<Entry>),
}

#[derive(Clone, Debug)]
pub struct Entry {
    pub key: String,
    pub key_origin: Origin,
    pub node: Node,
}

impl Entry {
    /// Whether the key begins with `x-`. At the top level such keys are free for the author's use, usually for anchors.
    pub fn is_extension(&self) -> bool {
        self.key.starts_with("x-")
    }
}

impl Diagnostics {
    /// Reports a map's problems, and says whether there were none.
    pub fn accept(&mut self, map: &Node, problems: Vec<Problem>) -> bool {
        let sound = problems.is_empty();
        for problem in problems {
            self.push(Diagnostic::error(map.origin_of(problem.key), problem.invalid));
        }
        sound
    }
}

impl Node {
    pub fn scalar(text: &str, origin: &Origin) -> Self {
        Self { origin: origin.clone(), value: Value::Scalar { text: text.into(), quoted: false } }
    }

    pub fn empty_map(origin: &Origin) -> Self {
        Self { origin: origin.clone(), value: Value::Map(Vec::new()) }
    }

    pub fn text(&self) -> Option<&Text> {
        match &self.value {
            Value::Scalar { text, .. } => Some(text),
            _ => None,
        }
    }

    pub fn is_null(&self) -> bool {
        matches!(self.value, Value::Null)
    }

    pub fn entries(&self) -> &[Entry] {
        match &self.value {
            Value::Map(entries) => entries,
            _ => &[],
        }
    }

    pub fn entry(&self, key: &str) -> Option<&Entry> {
        self.entries().iter().find(|entry| entry.key == key)
    }

    /// The value under a key. A key with no value counts as absent.
    pub fn get(&self, key: &str) -> Option<&Node> {
        self.entry(key).map(|entry| &entry.node).filter(|node| !node.is_null())
    }

    pub fn get_mut(&mut self, key: &str) -> Option<&mut Node> {
        let Value::Map(entries) = &mut self.value else { return None };
        entries.iter_mut().find(|entry| entry.key == key).map(|entry| &mut entry.node)
    }

    /// The scalar under a key, with `${env:…}` replaced.
    pub fn get_str(&self, key: &str) -> Option<&str> {
        self.get(key)?.text().map(Text::expose)
    }

    /// The items of the list under a key.
    pub fn items(&self, key: &str) -> &[Node] {
        match self.get(key).map(|node| &node.value) {
            Some(Value::List(items)) => items,
            _ => &[],
        }
    }

    pub fn items_mut(&mut self, key: &str) -> &mut [Node] {
        match self.get_mut(key).map(|node| &mut node.value) {
            Some(Value::List(items)) => items,
            _ => &mut [],
        }
    }

    /// Where to point for a key: at its value, or at this map if there is none.
    pub fn origin_of(&self, key: &str) -> &Origin {
        self.entry(key).map_or(&self.origin, |entry| &entry.node.origin)
    }

    /// Sets a key of a map, or of a value that was left empty. Anything else stays as it is.
    pub fn set(&mut self, key: &str, node: Node) {
        if self.is_null() {
            self.value = Value::Map(Vec::new());
        }
        if let Some(existing) = self.get_mut(key) {
            *existing = node;
        } else if let Value::Map(entries) = &mut self.value {
            entries.push(Entry { key: key.to_owned(), key_origin: node.origin.clone(), node });
        }
    }

    /// Sets a key below other keys, making the maps on the way.
    pub fn set_path(&mut self, path: &[&str], node: Node) {
        match path {
            [] => *self = node,
            [key] => self.set(key, node),
            [key, rest @ ..] => {
                if !matches!(self.get(key), Some(Node { value: Value::Map(_), .. })) {
                    self.set(key, Node::empty_map(&node.origin));
                }
                if let Some(inner) = self.get_mut(key) {
                    inner.set_path(rest, node);
                }
            }
        }
    }

    pub fn remove(&mut self, key: &str) -> Option<Entry> {
        let Value::Map(entries) = &mut self.value else { return None };
        let place = entries.iter().position(|entry| entry.key == key)?;
        Some(entries.remove(place))
    }

    /// Removes a document's `x-` keys. Their anchors were resolved when it was parsed.
    pub fn remove_extensions(&mut self) {
        if let Value::Map(entries) = &mut self.value {
            entries.retain(|entry| !entry.is_extension());
        }
    }

    /// The tree as JSON that is safe to show: `${env:…}` is not expanded, and secrets are masked.
    pub fn to_public_json(&self) -> Json {
        match &self.value {
            Value::Null => Json::Null,
            Value::Scalar { text, quoted } => match typed_scalar(text.written()) {
                Some(typed) if !quoted => typed,
                _ if text.written().contains(char::is_whitespace) => mask_text(text.written()).into(),
                _ => mask_text(&public_url(text.written())).into(),
            },
            Value::List(items) => items.iter().map(Node::to_public_json).collect(),
            Value::Map(entries) => Json::Object(
                (entries.iter())
                    .map(|Entry { key, node, .. }| {
                        (key.clone(), if is_secret_key(key) { MASK.into() } else { node.to_public_json() })
                    })
                    .collect(),
            ),
        }
    }

    /// Tells the redactor of the secrets that are written out in this tree.
    pub fn collect_secrets(&self, redactor: &mut Redactor) {
        match &self.value {
            Value::Null => {}
            Value::Scalar { text, .. } => {
                if let Some(password) =
                    url::Url::parse(text.expose()).ok().as_ref().and_then(url::Url::password)
                {
                    redactor.hide(password, MASK);
                }
            }
            Value::List(items) => items.iter().for_each(|item| item.collect_secrets(redactor)),
            Value::Map(entries) => {
                // A capture and a placeholder say where a secret will come from, and are not secrets themselves.
                for Entry { key, node, .. } in entries.iter().filter(|entry| entry.key != "capture") {
                    let secret = node.text().filter(|_| is_secret_key(key)).map(Text::expose);
                    let last_word = secret.and_then(|secret| secret.split_whitespace().next_back());
                    // The last word is the secret in `Bearer abc`.
                    if let Some(secret) = last_word.filter(|word| !word.starts_with("${var:")) {
                        redactor.hide(secret, MASK);
                    }
                    node.collect_secrets(redactor);
                }
            }
        }
    }
}

/// The number or boolean that unquoted text stands for.
fn typed_scalar(text: &str) -> Option<Json> {
    serde_json::from_str(text).ok().filter(|json: &Json| json.is_number() || json.is_boolean())
}
