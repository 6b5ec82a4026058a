//! One event of a stream, as it is written on one line.

use std::collections::BTreeMap;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use squall_compat::stream::SCHEMA;
use squall_core::words::quote;

pub const STARTED: &str = "run.started";
pub const FINISHED: &str = "run.finished";
pub const FAILED: &str = "run.failed";
pub const POINT: &str = "point";
pub const SAMPLE: &str = "probe.sample";
pub const LOAD_POINT: &str = "load.point";

/// The most that one event, or one pushed batch, may hold.
pub const MAX_BYTES: usize = 8 << 20;

pub type Labels = BTreeMap<String, String>;

/// `kind` and `data` stay loose, because a consumer must pass over types and fields that it does not know.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Envelope {
    pub schema: String,
    pub run_id: String,
    pub seq: u64,
    pub ts: Timestamp,
    #[serde(default)]
    pub offset_s: f64,
    #[serde(default, skip_serializing_if = "Labels::is_empty")]
    pub labels: Labels,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub synthetic: bool,
    #[serde(rename = "type")]
    pub kind: String,
    pub data: Value,
}

impl Envelope {
    /// Reads one line, and checks all that can be told without the other lines.
    pub fn parse(line: &[u8]) -> Result<Self, String> {
        if matches!(line, [0xff, 0xfe, ..] | [0xfe, 0xff, ..]) {
            return Err("it is UTF-16 text; save it as UTF-8".to_owned());
        }
        let line = line.strip_prefix("\u{feff}".as_bytes()).unwrap_or(line);
        let envelope: Self = serde_json::from_slice(line).map_err(|error| {
            let error = error.to_string();
            format!("not an event: {}", error.split(" at line ").next().unwrap_or_default())
        })?;
        check_run_id(&envelope.run_id)?;
        let is_type = |byte: u8| byte.is_ascii_graphic();
        match &envelope {
            Self { schema, .. } if schema != SCHEMA => {
                Err(format!("`schema` is {}, not `{SCHEMA}`", quote(schema)))
            }
            Self { seq: 0, .. } => Err("`seq` counts from 1".to_owned()),
            Self { kind, .. } if !(1..=64).contains(&kind.len()) || !kind.bytes().all(is_type) => {
                Err(format!("{} is not the name of a type", quote(kind)))
            }
            Self { data, .. } if !data.is_object() => Err("`data` is not an object".to_owned()),
            _ => Ok(envelope),
        }
    }

    /// Without a line break.
    pub fn to_line(&self) -> String {
        serde_json::to_string(self).unwrap_or_default()
    }

    pub fn is_last(&self) -> bool {
        self.kind == FINISHED || self.kind == FAILED
    }
}

/// A run's id also names its recording, so it cannot hold a path.
pub fn check_run_id(id: &str) -> Result<(), String> {
    let is_allowed = |byte: u8| byte.is_ascii_alphanumeric() || b"._-".contains(&byte);
    if (1..=64).contains(&id.len()) && id.bytes().all(is_allowed) && !id.bytes().all(|byte| byte == b'.') {
        return Ok(());
    }
    Err(format!("{} is not a run id, which has 1 to 64 letters, digits, `.`, `_` or `-`", quote(id)))
}

/// Somewhere that a run's events go.
pub trait Outlet: Send + Sync {
    /// Must never wait.
    fn offer(&self, envelope: &Envelope);
}
