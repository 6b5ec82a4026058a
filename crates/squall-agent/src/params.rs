//! A fault's parameters in a form that can be sent, so that the agent reads them just as the runner did.

use serde::{Deserialize, Serialize};
use squall_core::diagnostic::Origin;
use squall_core::document::{Entry, Node, Value};
use squall_core::secrets::Text;

/// A document node with all that a kind's reader looks at, and without its positions.
#[derive(Clone, Serialize, Deserialize)]
pub enum Params {
    Null,
    Scalar { value: String, written: String, quoted: bool },
    List(Vec<Params>),
    Map(Vec<(String, Params)>),
}

impl Params {
    pub fn of(node: &Node) -> Self {
        match &node.value {
            Value::Null => Self::Null,
            Value::Scalar { text, quoted } => Self::Scalar {
                value: text.expose().to_owned(),
                written: text.written().to_owned(),
                quoted: *quoted,
            },
            Value::List(items) => Self::List(items.iter().map(Self::of).collect()),
            Value::Map(entries) => {
                Self::Map(entries.iter().map(|entry| (entry.key.clone(), Self::of(&entry.node))).collect())
            }
        }
    }

    pub(crate) fn to_node(&self) -> Node {
        let entry = |(key, params): &(String, Self)| Entry {
            key: key.clone(),
            key_origin: Origin::Unknown,
            node: params.to_node(),
        };
        let value = match self {
            Self::Null => Value::Null,
            Self::Scalar { value, written, quoted } => {
                Value::Scalar { text: Text::new(value, written), quoted: *quoted }
            }
            Self::List(items) => Value::List(items.iter().map(Self::to_node).collect()),
            Self::Map(entries) => Value::Map(entries.iter().map(entry).collect()),
        };
        Node { origin: Origin::Unknown, value }
    }
}
