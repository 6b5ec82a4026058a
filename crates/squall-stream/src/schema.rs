//! The JSON Schema of an event, derived from [`Envelope`] and [`Payload`], and the check of an event's data against it.

use std::sync::LazyLock;

use schemars::generate::SchemaSettings;
use schemars::transform::{RecursiveTransform, Transform};
use schemars::{JsonSchema, Schema, json_schema};
use serde_json::Value;
use squall_core::{Error, failed};

use crate::envelope::Envelope;
use crate::payload::Payload;

/// The name of each event type, with the schema of its `data`.
static DATA_SCHEMAS: LazyLock<Vec<(Value, Value)>> = LazyLock::new(|| {
    let payload = derive::<Payload>();
    let variants = payload.as_value()["oneOf"].as_array().into_iter().flatten();
    let by_type = variants.map(|variant| {
        let mut data = Schema::try_from(variant["properties"]["data"].clone()).unwrap_or_default();
        RecursiveTransform(to_json_types).transform(&mut data);
        (variant["properties"]["type"]["const"].clone(), data.to_value())
    });
    by_type.collect()
});

fn derive<T: JsonSchema>() -> Schema {
    let settings = SchemaSettings::draft2020_12().with(|settings| settings.inline_subschemas = true);
    settings.into_generator().into_root_schema_for::<T>()
}

/// Applies the format's own rules to a derived schema, and drops what only Rust's types imply.
///
/// An optional field is absent and never `null`, an empty list may be `null`, and any number may have a fraction.
fn to_json_types(schema: &mut Schema) {
    let take = |keyword| schema.get(keyword).cloned();
    *schema = match type_of(schema.as_value()) {
        "object" => json_schema!({
            "type": "object",
            "required": take("required").unwrap_or(Value::Array(Vec::new())),
            "properties": take("properties").unwrap_or(Value::Object(Default::default())),
        }),
        "array" => json_schema!({ "type": ["array", "null"], "items": take("items") }),
        "integer" => json_schema!({ "type": "number" }),
        other => json_schema!({ "type": other }),
    };
}

/// The JSON type that a schema asks for, apart from `null`.
fn type_of(schema: &Value) -> &str {
    schema["type"].as_str().or(schema["type"][0].as_str()).unwrap_or_default()
}

/// Removes the annotations that schemars derives from Rust's doc comments, defaults and number types.
fn drop_annotations(schema: &mut Schema) {
    let is_number = matches!(type_of(schema.as_value()), "integer" | "number");
    schema.ensure_object().retain(|keyword, value| match keyword.as_str() {
        "description" | "default" => false,
        "format" => !is_number,
        "additionalProperties" => value.is_object(),
        _ => true,
    });
}

/// The JSON Schema of one event, which `squall stream schema` prints.
pub fn json_schema() -> Value {
    let mut envelope = derive::<Envelope>();
    RecursiveTransform(drop_annotations).transform(&mut envelope);
    let by_type = DATA_SCHEMAS.iter().map(|(name, data)| {
        json_schema!({
            "if": { "properties": { "type": { "const": name } } },
            "then": { "properties": { "data": data } },
        })
        .to_value()
    });
    let schema = json_schema!({
        "$schema": envelope.get("$schema"),
        "title": "An event of a Squall stream",
        "description": "Types and optional fields may be added, so pass over those that you do not know.",
        "type": "object",
        "required": envelope.get("required"),
        "properties": envelope.get("properties"),
        "allOf": by_type.collect::<Value>(),
    });
    schema.to_value()
}

/// Checks an event's data against the schema of its type. Unknown types and fields are accepted.
pub(crate) fn check_data(kind: &str, data: &Value) -> Result<(), Error> {
    let known = DATA_SCHEMAS.iter().find(|(name, _)| name == kind);
    known.map_or(Ok(()), |(_, schema)| check(schema, data, "data"))
}

/// Finds the first place at which `value` breaks `schema`. It knows the keywords that [`to_json_types`] leaves.
fn check(schema: &Value, value: &Value, path: &str) -> Result<(), Error> {
    let expected = match (type_of(schema), value) {
        ("string", Value::String(_))
        | ("number", Value::Number(_))
        | ("boolean", Value::Bool(_))
        | ("array", Value::Null) => return Ok(()),
        ("array", Value::Array(items)) => {
            return items.iter().try_for_each(|item| check(&schema["items"], item, &format!("{path}[]")));
        }
        ("object", Value::Object(given)) => {
            let is_required =
                |name: &str| schema["required"].as_array().into_iter().flatten().any(|each| each == name);
            let mut fields = schema["properties"].as_object().into_iter().flatten();
            return fields.try_for_each(|(name, field)| match given.get(name) {
                Some(value) => check(field, value, &format!("{path}.{name}")),
                None if is_required(name) => Err(failed!("`{path}` lacks `{name}`")),
                None => Ok(()),
            });
        }
        ("string", _) => "text",
        ("number", _) => "a number",
        ("boolean", _) => "true or false",
        ("array", _) => "a list",
        _ => "an object",
    };
    Err(failed!("`{path}` is not {expected}"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_published_schema_does_not_change_by_accident() {
        let schema = serde_json::to_string_pretty(&json_schema()).unwrap();
        // Only `squall-compat` may spell the format's name.
        let published = schema.replace(squall_compat::stream::SCHEMA, "SCHEMA");
        insta::assert_snapshot!(published);
    }

    #[test]
    fn every_name_that_readers_use_is_a_type() {
        use crate::envelope::*;
        for name in [
            STARTED,
            FINISHED,
            FAILED,
            PHASE_CHANGED,
            FAULT_STARTED,
            FAULT_ENDED,
            POINT,
            SAMPLE,
            LOAD_POINT,
            SAMPLES,
            WAITING,
            HEARTBEAT,
            WARNING,
        ] {
            assert!(DATA_SCHEMAS.iter().any(|(known, _)| known == name), "{name}");
        }
    }

    #[test]
    fn data_is_checked_by_the_formats_rules() {
        for (kind, data, problem) in [
            ("something.new", r#"{"name":1}"#, ""),
            ("run.started", r#"{"name":"a","faults":null,"hypotheses":[],"added":1}"#, ""),
            ("probe.sample", r#"{"name":"a","ok":true,"latencyMs":1,"status":-0.5}"#, ""),
            ("run.started", r#"{"name":"a","faults":[]}"#, "`data` lacks `hypotheses`"),
            ("run.started", r#"{"name":"a","faults":[{"name":"b"}]}"#, "`data.faults[]` lacks `kind`"),
            ("run.started", r#"{"name":"a","faults":[["b","c"]]}"#, "`data.faults[]` is not an object"),
            ("run.failed", r#"{"reason":"a","detail":null}"#, "`data.detail` is not text"),
            ("run.finished", r#"{"name":"a","passed":"yes"}"#, "`data.passed` is not true or false"),
        ] {
            let error = check_data(kind, &serde_json::from_str(data).unwrap()).err();
            assert_eq!(error.map(|error| error.message).unwrap_or_default(), problem, "{data}");
        }
    }
}
