//! What the runner and an agent say to each other, as lines of JSON.

use std::time::Duration;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use squall_core::diagnostic::Origin;
use squall_core::document::{Entry, Node, Value};
use squall_core::fault::{Effect, Ramp};
use squall_core::policy::Grants;
use squall_core::secrets::Text;
use squall_core::units::Quantity;
use squall_core::{Error, ErrorKind};
use tokio::io::{AsyncBufRead, AsyncBufReadExt, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio::time::timeout;

pub(super) const IDLE: &str = "idle";
pub(super) const FAULT: &str = "fault";
pub(super) const CHECK: &str = "check";
pub(super) const END: &str = "end";

pub(super) const VERSION: &str = env!("CARGO_PKG_VERSION");
pub(super) const HEARTBEAT: Duration = Duration::from_secs(1);
/// After this, the agent takes the runner for dead.
pub(super) const LONGEST_SILENCE: Duration = Duration::from_secs(10);
const LONGEST_LINE: u64 = 1 << 20;

/// The first line to the agent.
#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Order {
    pub(super) version: String,
    /// Names this fault among the agent's records.
    pub(super) id: String,
    pub(super) kind: String,
    pub(super) params: Tree,
    pub(super) container: String,
    pub(super) container_id: String,
    pub(super) seed: u64,
    /// How long the agent keeps the fault at most.
    pub(super) term: Option<Duration>,
    pub(super) ramp: Option<Ramp>,
    pub(super) grants: Grants,
}

/// Each further line to the agent, and its heartbeat.
#[derive(Clone, Copy, Default, Serialize, Deserialize)]
pub(super) struct Steering {
    /// Where the ramp is now.
    pub(super) value: Option<Quantity>,
    pub(super) stop: bool,
}

/// Each line from the agent. It says everything, so one may be skipped.
#[derive(Clone, Default, Serialize, Deserialize)]
pub(super) struct Report {
    /// Given once the fault is in place.
    pub(super) effect: Option<Effect>,
    pub(super) end: Option<End>,
}

#[derive(Clone, Serialize, Deserialize)]
pub(super) enum End {
    Stopped,
    /// It ended early, and the effect allows for that.
    Lost(String),
    NoMatch(String),
    Refused(String),
    Failed(String),
}

impl From<Error> for End {
    fn from(error: Error) -> Self {
        match error.kind {
            ErrorKind::NoMatch => Self::NoMatch(error.to_string()),
            ErrorKind::Refused | ErrorKind::Unsafe => Self::Refused(error.to_string()),
            ErrorKind::Failed | ErrorKind::Occupied { .. } => Self::Failed(error.to_string()),
        }
    }
}

/// The only line from `END`.
pub(super) type Confirmation = Result<(), String>;

/// Parameters, with all that their reader looks at.
#[derive(Clone, Serialize, Deserialize)]
pub(super) enum Tree {
    Null,
    Scalar { value: String, written: String, quoted: bool },
    List(Vec<Tree>),
    Map(Vec<(String, Tree)>),
}

impl Tree {
    pub(super) fn of(node: &Node) -> Self {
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

    pub(super) fn to_node(&self) -> Node {
        let entry = |(key, tree): &(String, Self)| Entry {
            key: key.clone(),
            key_origin: Origin::Unknown,
            node: tree.to_node(),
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

/// False if the other side is gone, or does not read.
pub(super) async fn send(to: &mut (impl AsyncWrite + Unpin), message: &impl Serialize) -> bool {
    let Ok(line) = serde_json::to_string(message) else { return false };
    let write = async {
        to.write_all((line + "\n").as_bytes()).await?;
        to.flush().await
    };
    matches!(timeout(LONGEST_SILENCE, write).await, Ok(Ok(())))
}

/// The error completes a sentence about the other side. A call that is cancelled loses part of a line.
pub(super) async fn receive<T: DeserializeOwned>(
    from: &mut (impl AsyncBufRead + Unpin),
    limit: Duration,
) -> Result<T, String> {
    let mut line = Vec::new();
    match timeout(limit, from.take(LONGEST_LINE).read_until(b'\n', &mut line)).await {
        Ok(Ok(1..)) => serde_json::from_slice(&line).map_err(|_| format!("is not Squall {VERSION}")),
        Ok(_) => Err("hung up".to_owned()),
        Err(_) => Err(format!("said nothing for {}s", limit.as_secs())),
    }
}
