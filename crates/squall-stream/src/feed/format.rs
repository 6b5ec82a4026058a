//! What the `data` of each type holds. The JSON Schema and `stream validate` both come from this table.

use serde_json::{Map, Value, json};
use squall_compat::stream::SCHEMA;

use self::Shape::{Flag, List, Number, Object, Text};
use super::data::{FAULT_ENDED, FAULT_STARTED, LOAD_FINISHED, LOAD_STARTED, PHASE_CHANGED, WARNING};
use crate::envelope::{FAILED, FINISHED, LOAD_POINT, POINT, SAMPLE, STARTED};

/// A name that ends in `?` is optional.
type Fields = &'static [(&'static str, Shape)];

enum Shape {
    Text,
    Number,
    Flag,
    Object(Fields),
    /// An empty one may be `null`.
    List(&'static Shape),
}

const ANY_OBJECT: Shape = Object(&[]);
const FAULT: Shape = Object(&[
    ("name", Text),
    ("kind", Text),
    ("duration?", Text),
    ("tunables?", ANY_OBJECT),
    ("summary?", Text),
]);
const HYPOTHESIS: Shape = Object(&[("name?", Text), ("metric", Text), ("operator", Text), ("limit", Text)]);
const LOAD_RATE: Shape = Object(&[("offsetS", Number), ("rps", Number), ("errorRate", Number)]);

#[rustfmt::skip]
const TYPES: &[(&str, Shape)] = &[
    (STARTED, Object(&[
        ("name", Text), ("faults", List(&FAULT)), ("hypotheses", List(&HYPOTHESIS)), ("probes?", List(&Text)),
        ("baseline?", Text), ("recover?", Text), ("plannedS?", Number), ("version?", Text), ("scenario?", Text),
        ("load?", Object(&[("tool?", Text), ("start?", Text)])), ("runId?", Text),
    ])),
    (PHASE_CHANGED, Object(&[("phase", Text)])),
    (FAULT_STARTED, Object(&[
        ("name", Text), ("kind", Text), ("intensity", Number), ("tunables?", ANY_OBJECT), ("targets?", List(&Text)),
    ])),
    (FAULT_ENDED, Object(&[
        ("name", Text), ("kind", Text), ("rollback", Text), ("effect?", Object(&[("landed", Flag), ("detail", Text)])),
    ])),
    (POINT, Object(&[
        ("offsetS", Number), ("phase", Text), ("p95Ms", Number), ("errorRate", Number), ("availability", Number),
        ("rps", Number), ("intensity", Number), ("t?", Text),
    ])),
    (SAMPLE, Object(&[("name", Text), ("ok", Flag), ("latencyMs", Number), ("status?", Number), ("error?", Text)])),
    (LOAD_STARTED, Object(&[("tool", Text), ("startOffsetS", Number)])),
    (LOAD_POINT, Object(&[
        ("offsetS", Number), ("rps", Number), ("errorRate", Number), ("p50Ms?", Number), ("p95Ms?", Number),
        ("p99Ms?", Number), ("requests?", Number), ("failed?", Number),
    ])),
    (LOAD_FINISHED, Object(&[("series?", List(&LOAD_RATE)), ("error?", Text)])),
    (WARNING, Object(&[("message", Text)])),
    (FINISHED, Object(&[
        ("name", Text), ("passed", Flag), ("verdict?", Text), ("diagnosis?", Text), ("phases?", List(&ANY_OBJECT)),
        ("hypotheses?", List(&ANY_OBJECT)), ("faultLog?", List(&ANY_OBJECT)), ("timeseries?", List(&ANY_OBJECT)),
        ("probes?", List(&ANY_OBJECT)), ("warnings?", List(&Text)),
    ])),
    (FAILED, Object(&[("reason", Text), ("detail?", Text), ("result?", ANY_OBJECT)])),
];

impl Shape {
    fn schema(&self) -> Value {
        match self {
            Text => json!({ "type": "string" }),
            Number => json!({ "type": "number" }),
            Flag => json!({ "type": "boolean" }),
            List(item) => json!({ "type": ["array", "null"], "items": item.schema() }),
            Object(fields) => {
                let properties = fields.iter().map(|(name, shape)| (name.replace('?', ""), shape.schema()));
                let required = fields.iter().map(|(name, _)| *name).filter(|name| !name.ends_with('?'));
                let properties = properties.collect::<Map<_, _>>();
                let required = required.collect::<Value>();
                json!({ "type": "object", "required": required, "properties": properties })
            }
        }
    }

    fn check(&self, value: &Value, path: &str) -> Result<(), String> {
        let expected = match (self, value) {
            (Text, Value::String(_))
            | (Number, Value::Number(_))
            | (Flag, Value::Bool(_))
            | (List(_), Value::Null) => {
                return Ok(());
            }
            (List(shape), Value::Array(items)) => {
                return items.iter().try_for_each(|item| shape.check(item, &format!("{path}[]")));
            }
            (Object(fields), Value::Object(given)) => {
                return fields.iter().try_for_each(|(name, shape)| {
                    match given.get(name.trim_end_matches('?')) {
                        Some(field) => shape.check(field, &format!("{path}.{}", name.trim_end_matches('?'))),
                        None if name.ends_with('?') => Ok(()),
                        None => Err(format!("`{path}` lacks `{name}`")),
                    }
                });
            }
            (Text, _) => "text",
            (Number, _) => "a number",
            (Flag, _) => "true or false",
            (List(_), _) => "a list",
            (Object(_), _) => "an object",
        };
        Err(format!("`{path}` is not {expected}"))
    }
}

/// Types and fields that the table lacks are passed over.
pub(super) fn check_data(kind: &str, data: &Value) -> Result<(), String> {
    TYPES.iter().find(|(name, _)| *name == kind).map_or(Ok(()), |(_, shape)| shape.check(data, "data"))
}

/// The JSON Schema of one event.
pub fn json_schema() -> Value {
    let by_type = TYPES.iter().map(|(name, shape)| {
        json!({
            "if": { "properties": { "type": { "const": name } } },
            "then": { "properties": { "data": shape.schema() } },
        })
    });
    json!({
        "$schema": "https://json-schema.org/draft/2020-12/schema",
        "title": "An event of a Squall stream",
        "description": "Types and optional fields may be added, so pass over those that you do not know.",
        "type": "object",
        "required": ["schema", "runId", "seq", "ts", "type", "data"],
        "properties": {
            "schema": { "const": SCHEMA },
            "runId": { "type": "string", "pattern": "^[A-Za-z0-9._-]{1,64}$" },
            "seq": { "type": "integer", "minimum": 1 },
            "ts": { "type": "string", "format": "date-time" },
            "offsetS": { "type": "number" },
            "labels": { "type": "object", "additionalProperties": { "type": "string" } },
            "synthetic": { "type": "boolean" },
            "type": { "type": "string" },
            "data": { "type": "object" },
        },
        "allOf": by_type.collect::<Value>(),
    })
}
