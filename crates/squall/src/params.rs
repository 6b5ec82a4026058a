//! A kind's parameters, read from its schema, for listings and flags.

use serde::Serialize;
use serde_json::Value;
use squall_core::fault::KindEntry;

#[derive(Serialize)]
pub(crate) struct Param {
    /// The parameter's name, with dots for one inside a map, as in `match.path`.
    pub(crate) name: String,
    /// The type of the parameter's value, such as `duration`.
    #[serde(rename = "type")]
    pub(crate) value: String,
    pub(crate) required: bool,
    pub(crate) description: String,
    /// Whether the parameter can be set only in a file, because it has no `create` flag.
    #[serde(skip)]
    pub(crate) is_file_only: bool,
    /// Whether the parameter takes a list. Its flag can then be repeated, or take several values with commas.
    #[serde(skip)]
    pub(crate) is_repeatable: bool,
    /// Whether a list of one value is recorded as that value, as a scenario would usually have it.
    #[serde(skip)]
    pub(crate) is_usually_one: bool,
}

impl Param {
    pub(crate) fn is_map(&self) -> bool {
        self.value == "map"
    }
}

pub(crate) fn of(kind: &KindEntry) -> Vec<Param> {
    let mut params = Vec::new();
    collect(&kind.schema(), "", &mut params);
    params
}

fn collect(map: &Value, prefix: &str, params: &mut Vec<Param>) {
    for (key, schema) in map["properties"].as_object().into_iter().flatten() {
        let name = format!("{prefix}{key}");
        params.push(Param {
            name: name.clone(),
            value: value_name(schema),
            is_repeatable: takes_several(schema),
            is_usually_one: schema["x-usually-one"] == true,
            is_file_only: schema["x-file-only"] == true,
            required: map["required"]
                .as_array()
                .is_some_and(|required| required.iter().any(|each| each == key)),
            description: schema["description"].as_str().unwrap_or_default().to_owned(),
        });
        collect(schema, &format!("{name}."), params);
    }
}

fn takes_several(schema: &Value) -> bool {
    let mut choices = schema["anyOf"].as_array().into_iter().flatten();
    choices.any(|choice| choice["type"] == "array" || takes_several(choice))
}

fn value_name(schema: &Value) -> String {
    let is = |name: &str| {
        schema["type"] == name
            || schema["type"].as_array().is_some_and(|types| types.iter().any(|each| each == name))
    };
    if let Some(choices) = schema["enum"].as_array() {
        return choices.iter().filter_map(Value::as_str).collect::<Vec<_>>().join(", ");
    }
    match (schema["x-value"].as_str(), schema["anyOf"].get(0)) {
        (Some(name), _) => name,
        (None, Some(first)) => return value_name(first),
        _ if is("object") => "map",
        _ if is("array") => "list",
        _ if is("boolean") => "true, false",
        _ if is("integer") => "number",
        _ => "text",
    }
    .to_owned()
}
