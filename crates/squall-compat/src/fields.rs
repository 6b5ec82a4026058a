//! Builds the maps of a scenario that is translated from another tool's document.

use std::time::Duration;

use squall_core::diagnostic::Origin;
use squall_core::document::{Node, Value};

/// A map of the translated scenario. What is not copied from the file points at where the map came from.
#[derive(Clone)]
pub(crate) struct Fields(Node);

impl Fields {
    pub(crate) fn at(origin: &Origin) -> Self {
        Self(Node::empty_map(origin))
    }

    pub(crate) fn put(mut self, key: &str, node: impl Into<Node>) -> Self {
        self.0.set(key, node.into());
        self
    }

    pub(crate) fn copy(self, key: &str, node: Option<&Node>) -> Self {
        match node {
            Some(node) => self.put(key, node.clone()),
            None => self,
        }
    }

    pub(crate) fn text(self, key: &str, text: &str) -> Self {
        let node = Node::scalar(text, &self.0.origin);
        self.put(key, node)
    }

    pub(crate) fn list(self, key: &str, items: impl IntoIterator<Item = impl Into<Node>>) -> Self {
        let value = Value::List(items.into_iter().map(Into::into).collect());
        let origin = self.0.origin.clone();
        self.put(key, Node { origin, value })
    }

    pub(crate) fn duration(self, key: &str, duration: Duration) -> Self {
        self.text(key, &format!("{}s", duration.as_secs_f64()))
    }
}

impl From<Fields> for Node {
    fn from(fields: Fields) -> Self {
        fields.0
    }
}

impl From<Node> for Fields {
    fn from(map: Node) -> Self {
        Self(map)
    }
}
