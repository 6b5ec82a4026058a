//! The JSON Schema of a scenario file, for editors.

use serde_json::{Value, json};

use super::file::ScenarioFile;
use super::read::API_VERSION;
use crate::document::schema_for;
use crate::fault::Registry;

pub fn json_schema(registry: &Registry) -> Value {
    let mut schema =
        json!({ "$schema": "http://json-schema.org/draft-07/schema#", "title": "Squall scenario" });
    if let (Some(schema), Value::Object(file)) = (schema.as_object_mut(), schema_for::<ScenarioFile>()) {
        schema.extend(file);
    }
    schema["properties"]["apiVersion"]["enum"] = json!([API_VERSION]);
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
    schema
}
