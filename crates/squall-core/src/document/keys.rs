//! Compares a document's keys with a JSON Schema, so that every unknown or missing key is reported.

use schemars::JsonSchema;
use schemars::generate::SchemaSettings;
use serde_json::Value as Json;

use super::{Node, Value};
use crate::diagnostic::{Diagnostics, Invalid, Origin, Severity};
use crate::words::{nearest, quote, suggest};

/// The schema of a type, in one piece, with every struct closed to other keys.
pub fn schema_for<T: JsonSchema>() -> Json {
    let settings = SchemaSettings::draft07().with(|settings| {
        settings.inline_subschemas = true;
        settings.meta_schema = None;
    });
    let mut schema = settings.into_generator().into_root_schema_for::<T>().to_value();
    close(&mut schema);
    schema
}

fn close(schema: &mut Json) {
    let Json::Object(keywords) = schema else { return };
    keywords.shift_remove("title");
    if keywords.contains_key("properties") {
        keywords.entry("additionalProperties").or_insert(false.into());
    }
    if let Some(Json::String(description)) = keywords.get_mut("description") {
        *description = description.replace('\n', " ");
    }
    for (keyword, inner) in keywords {
        match (keyword.as_str(), inner) {
            ("properties", Json::Object(properties)) => properties.values_mut().for_each(close),
            ("anyOf" | "oneOf" | "allOf", Json::Array(choices)) => choices.iter_mut().for_each(close),
            ("items", items) => close(items),
            _ => {}
        }
    }
}

/// `owner` and `noun` word the messages, as in "`http.latency` has no parameter `dealy`".
pub fn check_keys(
    node: &Node,
    schema: &Json,
    (owner, noun): (&str, &str),
    unknown: Severity,
    found: &mut Diagnostics,
) {
    match &node.value {
        Value::List(items) => {
            let Some(schema) = branch_with(schema, "items") else { return };
            let owner = format!("an entry of {owner}");
            items.iter().for_each(|item| check_keys(item, &schema["items"], (&owner, noun), unknown, found));
        }
        Value::Map(entries) => {
            let Some(schema) = branch_with(schema, "properties") else { return };
            let Some(properties) = schema["properties"].as_object() else { return };
            let known = || properties.keys().map(String::as_str);
            let required = || schema["required"].as_array().into_iter().flatten().filter_map(Json::as_str);
            let mut misspelt = Vec::new();
            for entry in entries {
                if let Some(inner) = properties.get(&entry.key) {
                    if entry.node.is_null() && needs_a_value(inner) && !required().any(|key| key == entry.key)
                    {
                        let invalid = Invalid::new(
                            format!("{} has no value", quote(&entry.key)),
                            "give it one, or remove the key",
                        );
                        found.report(unknown, &entry.key_origin, invalid);
                    }
                    check_keys(&entry.node, inner, (&quote(&entry.key), "key"), unknown, found);
                    continue;
                }
                // A flag is ours whatever the file's format, so a slip in one is always an error.
                let severity =
                    if matches!(entry.key_origin, Origin::Flag(_)) { Severity::Error } else { unknown };
                let meant = nearest(&entry.key, known());
                misspelt.extend(meant.filter(|_| severity == Severity::Error));
                let help = match properties.iter().find(|(_, inner)| has_property(inner, &entry.key)) {
                    Some((parent, _)) if meant.is_none() => format!("it belongs under `{parent}`"),
                    _ => suggest(&entry.key, known()),
                };
                let message = format!("{owner} has no {noun} {}", quote(&entry.key));
                found.report(severity, &entry.key_origin, Invalid::new(message, help));
            }

            for key in required().filter(|key| node.get(key).is_none() && !misspelt.contains(key)) {
                let about = properties[key]["description"].as_str().unwrap_or_default();
                let help = format!("add `{key}`. {about}");
                found.error(
                    node.origin_of(key),
                    format!("{owner} needs the {noun} `{key}`"),
                    help.trim_end(),
                );
            }
        }
        Value::Null | Value::Scalar { .. } => {}
    }
}

/// An empty list or map means what it says, but an empty single value would silently become its default.
fn needs_a_value(schema: &Json) -> bool {
    let types = schema["type"].as_array().map_or(std::slice::from_ref(&schema["type"]), Vec::as_slice);
    let is_anything = ["type", "anyOf", "enum"].iter().all(|keyword| schema.get(keyword).is_none());
    !is_anything && !types.iter().any(|name| name == "array" || name == "object")
}

fn has_property(schema: &Json, key: &str) -> bool {
    let schema = branch_with(schema, "items").map_or(schema, |list| &list["items"]);
    branch_with(schema, "properties").is_some_and(|map| map["properties"].get(key).is_some())
}

/// The schema, or the one of its alternatives, that has the keyword.
fn branch_with<'a>(schema: &'a Json, keyword: &str) -> Option<&'a Json> {
    if schema.get(keyword).is_some() {
        return Some(schema);
    }
    let mut choices =
        ["anyOf", "oneOf", "allOf"].into_iter().filter_map(|list| schema[list].as_array()).flatten();
    choices.find_map(|choice| branch_with(choice, keyword))
}
