//! One event of a stream, as it is written on one line.

use std::collections::BTreeMap;

use jiff::Timestamp;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use squall_compat::stream::SCHEMA;
use squall_core::words::quote;
use squall_core::{Error, failed};

// The names of the event types that readers of a stream look for. The `payload` module defines every type.
pub const STARTED: &str = "run.started";
pub const FINISHED: &str = "run.finished";
pub const FAILED: &str = "run.failed";
pub const PHASE_CHANGED: &str = "phase.changed";
pub const PHASES_ENDED: &str = "phases.ended";
pub const FAULT_STARTED: &str = "fault.started";
pub const FAULT_ENDED: &str = "fault.ended";
pub const POINT: &str = "point";
pub const SAMPLE: &str = "probe.sample";
pub const LOAD_POINT: &str = "load.point";
pub const SAMPLES: &str = "probe.samples";
pub const WAITING: &str = "requests.waiting";
pub const HEARTBEAT: &str = "heartbeat";
pub const WARNING: &str = "warning";

/// The largest size of one event, and of one pushed batch.
pub const MAX_BYTES: usize = 8 << 20;

/// The pairs of `--label KEY=VALUE`, which every event of a run carries.
pub type Labels = BTreeMap<String, String>;

/// One event. Its `kind` and `data` are untyped, because a reader must pass on types and fields that it does not know.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Envelope {
    #[schemars(with = "Value", extend("const" = SCHEMA))]
    pub schema: String,
    #[schemars(pattern("^[A-Za-z0-9._-]{1,64}$"))]
    pub run_id: String,
    /// The event's number in its run.
    #[schemars(range(min = 1))]
    pub seq: u64,
    #[schemars(with = "String", extend("format" = "date-time"))]
    pub ts: Timestamp,
    /// Seconds since the start of the run.
    #[serde(default)]
    pub offset_s: f64,
    #[serde(default, skip_serializing_if = "Labels::is_empty")]
    pub labels: Labels,
    /// Whether the event was made afterwards, from a report.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub synthetic: bool,
    #[serde(rename = "type")]
    pub kind: String,
    #[schemars(with = "serde_json::Map<String, Value>")]
    pub data: Value,
}

impl Envelope {
    /// Parses one line, and checks everything about the envelope that does not depend on other lines.
    pub fn parse(line: &[u8]) -> Result<Self, Error> {
        if matches!(line, [0xff, 0xfe, ..] | [0xfe, 0xff, ..]) {
            return Err(failed!("it is UTF-16 text; save it as UTF-8"));
        }
        let line = line.strip_prefix("\u{feff}".as_bytes()).unwrap_or(line);
        let envelope: Self = serde_json::from_slice(line).map_err(|error| {
            // The caller knows the line's number, while the parser always counts it as line 1.
            let position = format!(" at line {} column {}", error.line(), error.column());
            failed!("not an event: {}", error.to_string().trim_end_matches(&position))
        })?;
        check_run_id(&envelope.run_id)?;
        let is_type = |byte: u8| byte.is_ascii_graphic();
        match &envelope {
            Self { schema, .. } if schema != SCHEMA => {
                Err(failed!("`schema` is {}, not `{SCHEMA}`", quote(schema)))
            }
            Self { seq: 0, .. } => Err(failed!("`seq` counts from 1")),
            Self { kind, .. } if !(1..=64).contains(&kind.len()) || !kind.bytes().all(is_type) => {
                Err(failed!("{} is not the name of a type", quote(kind)))
            }
            Self { data, .. } if !data.is_object() => Err(failed!("`data` is not an object")),
            _ => Ok(envelope),
        }
    }

    /// The event as one line of JSON, without a line break.
    pub fn to_line(&self) -> String {
        serde_json::to_string(self).unwrap_or_default()
    }

    /// Whether this event ends its run.
    pub fn is_last(&self) -> bool {
        self.kind == FINISHED || self.kind == FAILED
    }
}

/// Refuses a run id that could be read as a path, since the id also names the run's recording.
pub fn check_run_id(id: &str) -> Result<(), Error> {
    let is_allowed = |byte: u8| byte.is_ascii_alphanumeric() || b"._-".contains(&byte);
    if (1..=64).contains(&id.len()) && id.bytes().all(is_allowed) && !id.bytes().all(|byte| byte == b'.') {
        return Ok(());
    }
    let rule = "1 to 64 letters, digits, `.`, `_` or `-`";
    Err(Error::refused(format!("{} is not a run id, which has {rule}", quote(id))))
}

#[cfg(test)]
impl Envelope {
    /// An event of the run `r`, for the tests of this crate.
    pub(crate) fn example(seq: u64, kind: &str, data: Value) -> Self {
        let event = serde_json::json!({
            "schema": SCHEMA, "runId": "r", "seq": seq, "ts": "2026-01-01T00:00:00Z", "type": kind, "data": data,
        });
        serde_json::from_value(event).unwrap()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_line_is_read_back_and_a_wrong_one_is_explained() {
        let event = Envelope::example(1, "something.new", serde_json::json!({ "x": 1 }));
        let line = event.to_line();
        assert_eq!(Envelope::parse(format!("\u{feff}{line}\r\n").as_bytes()), Ok(event));
        for (right, wrong, message) in [
            (r#""seq":1"#, r#""seq":0"#, "`seq` counts from 1"),
            (r#""seq":1,"#, "", "not an event: missing field `seq`"),
            ("something.new", "two words", "`two words` is not the name of a type"),
            (r#"{"x":1}"#, "[]", "`data` is not an object"),
        ] {
            assert_eq!(Envelope::parse(line.replace(right, wrong).as_bytes()).unwrap_err().message, message);
        }
    }

    #[test]
    fn a_run_id_cannot_be_a_path() {
        assert_eq!(check_run_id("nightly-2.1_b"), Ok(()));
        for id in ["", "..", "a/b", r"a\b", &"x".repeat(65)] {
            assert!(check_run_id(id).unwrap_err().is_refusal(), "{id}");
        }
    }
}
