//! The JSON Schema of a scenario file, for editors.

use std::sync::LazyLock;

use serde_json::{Value, json};

use super::extends::NAMED_LISTS;
use super::file::ScenarioFile;
use super::read::API_VERSION;
use crate::document::schema_for;
use crate::fault::Registry;

/// The keys of a scenario, without the kinds' parameters.
pub fn file_schema() -> &'static Value {
    static SCHEMA: LazyLock<Value> = LazyLock::new(schema_for::<ScenarioFile>);
    &SCHEMA
}

pub fn json_schema(registry: &Registry) -> Value {
    let mut schema =
        json!({ "$schema": "http://json-schema.org/draft-07/schema#", "title": "Squall scenario" });
    if let (Some(schema), Value::Object(file)) = (schema.as_object_mut(), file_schema().clone()) {
        schema.extend(file);
    }
    schema["properties"]["apiVersion"]["enum"] = json!([API_VERSION]);
    schema["patternProperties"] = json!({ "^x-": { "description": "Not read. It can hold YAML anchors." } });
    let fault = &mut schema["properties"]["faults"]["items"];
    fault["properties"]["kind"]["enum"] = registry.kinds().iter().map(|kind| kind.about.name).collect();
    fault["allOf"] = (registry.kinds().iter())
        .map(|kind| {
            let mut properties = json!({ "params": kind.schema() });
            if kind.ramps.is_empty() {
                properties["ramp"] = false.into();
            }
            json!({
                "if": { "properties": { "kind": { "const": kind.about.name } }, "required": ["kind"] },
                "then": { "properties": properties },
            })
        })
        .collect();
    schema["if"] = json!({ "required": ["extends"] });
    schema["else"] = take_required(&mut schema, true);
    schema
}

/// Moves the lists of required keys into a schema of their own, since a base may supply those keys.
fn take_required(schema: &mut Value, is_top: bool) -> Value {
    let mut taken = json!({});
    if let Some(required) = schema.as_object_mut().and_then(|schema| schema.shift_remove("required")) {
        taken["required"] = required;
    }
    for (key, inner) in schema.get_mut("properties").and_then(Value::as_object_mut).into_iter().flatten() {
        let required = if is_top && NAMED_LISTS.iter().any(|(list, _)| list == key) {
            // A condition is either text or a map.
            let entry = if inner["items"]["anyOf"].is_array() { "/items/anyOf/1" } else { "/items" };
            json!({ "items": inner.pointer_mut(entry).map_or(json!({}), |entry| take_required(entry, false)) })
        } else {
            take_required(inner, false)
        };
        if required != json!({}) {
            taken["properties"][key] = required;
        }
    }
    taken
}
