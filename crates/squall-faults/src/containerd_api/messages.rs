//! The fields of containerd's Protocol Buffers messages that Squall uses.

use std::collections::BTreeMap;

use prost::Message;
use serde::{Deserialize, Serialize};

/// A request whose first field is a container's id, and whose other fields keep their defaults.
#[derive(Message)]
pub(super) struct ById {
    #[prost(string, tag = "1")]
    pub(super) id: String,
}

#[derive(Message)]
pub(super) struct Containers {
    /// The answer to `Get` has its one container in the same field as the answer to `List`.
    #[prost(message, repeated, tag = "1")]
    pub(super) containers: Vec<Container>,
}

#[derive(Clone, Message)]
pub(crate) struct Container {
    #[prost(string, tag = "1")]
    pub(crate) id: String,
    #[prost(btree_map = "string, string", tag = "2")]
    pub(crate) labels: BTreeMap<String, String>,
    #[prost(message, optional, tag = "5")]
    pub(super) spec: Option<Any>,
    #[prost(string, tag = "6")]
    pub(super) snapshotter: String,
    #[prost(string, tag = "7")]
    pub(super) snapshot_key: String,
    /// A later container may get the same id, and this tells the two apart.
    #[prost(message, optional, tag = "8")]
    pub(crate) created_at: Option<Timestamp>,
}

#[derive(Clone, Message)]
pub(super) struct Any {
    #[prost(bytes = "vec", tag = "2")]
    pub(super) value: Vec<u8>,
}

#[derive(Clone, Copy, PartialEq, Message, Serialize, Deserialize)]
pub(crate) struct Timestamp {
    #[prost(int64, tag = "1")]
    seconds: i64,
    #[prost(int32, tag = "2")]
    nanos: i32,
}

#[derive(Message)]
pub(super) struct Tasks {
    /// The answer to `Get` has its one task in the same field as the answer to `List`.
    #[prost(message, repeated, tag = "1")]
    pub(super) tasks: Vec<Task>,
}

/// A container's first process.
#[derive(Message)]
pub(crate) struct Task {
    /// The id of its container.
    #[prost(string, tag = "2")]
    pub(crate) id: String,
    #[prost(int32, tag = "3")]
    pub(crate) pid: i32,
    #[prost(int32, tag = "4")]
    status: i32,
}

impl Task {
    const RUNNING: i32 = 2;
    const PAUSED: i32 = 4;
    const PAUSING: i32 = 5;

    /// Whether the task runs or is paused.
    pub(crate) fn is_running(&self) -> bool {
        self.status == Self::RUNNING || self.is_paused()
    }

    pub(crate) fn is_paused(&self) -> bool {
        matches!(self.status, Self::PAUSED | Self::PAUSING)
    }
}

#[derive(Message)]
pub(super) struct Kill {
    #[prost(string, tag = "1")]
    pub(super) id: String,
    #[prost(uint32, tag = "3")]
    pub(super) signal: u32,
    #[prost(bool, tag = "4")]
    pub(super) all: bool,
}

#[derive(Message)]
pub(super) struct Snapshot {
    #[prost(string, tag = "1")]
    pub(super) snapshotter: String,
    #[prost(string, tag = "2")]
    pub(super) key: String,
}

#[derive(Message)]
pub(super) struct Mounts {
    #[prost(message, repeated, tag = "1")]
    pub(super) mounts: Vec<Mount>,
}

#[derive(Message)]
pub(super) struct Mount {
    #[prost(string, repeated, tag = "4")]
    pub(super) options: Vec<String>,
}
