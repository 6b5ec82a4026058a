//! Compares a document's keys with a JSON Schema, so that every unknown or missing key is reported.

use schemars::JsonSchema;
use schemars::generate::SchemaSettings;
use serde_json::{Map, Value as Json};

use super::{Entry, Node, Value};
use crate::diagnostic::{Diagnostics, Invalid, Origin, Severity};
use crate::words::{near_miss, quote, suggest};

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

/// The keys of a map's schema, or of the maps in a list's, each with its own schema.
pub fn properties_of(schema: &Json) -> Option<&Map<String, Json>> {
    let schema = branch_with(schema, "items").map_or(schema, |list| &list["items"]);
    branch_with(schema, "properties")?["properties"].as_object()
}

/// How to report keys that the schema does not know.
#[derive(Clone, Copy)]
pub(crate) struct Strays<'a> {
    /// The severity of a harmless unknown key. A misspelt or misplaced key is always an error.
    pub(crate) severity: Severity,
    /// Gets the parent's key and an unknown entry, and says where the entry belongs if it may not be ignored.
    pub(crate) misplaced: &'a dyn Fn(&str, &Entry) -> Option<String>,
}

/// Reports every key of `node` that `schema` does not know, and every required key that is missing.
///
/// `owner` and `noun` word the messages, as in "`http.latency` has no parameter `dealy`". `parent` is the key that
/// holds the node.
pub(crate) fn check_keys(
    node: &Node,
    schema: &Json,
    (parent, owner, noun): (&str, &str, &str),
    strays: Strays,
    found: &mut Diagnostics,
) {
    // An assertion that is not read would always hold.
    let strays = if parent == "expect" { Strays { severity: Severity::Error, ..strays } } else { strays };
    match &node.value {
        Value::List(items) => {
            let Some(schema) = branch_with(schema, "items") else { return };
            let owner = format!("an entry of {owner}");
            for item in items {
                check_keys(item, &schema["items"], (parent, &owner, noun), strays, found);
            }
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
                        found.report(strays.severity, &entry.key_origin, invalid);
                    }
                    check_keys(&entry.node, inner, (&entry.key, &quote(&entry.key), "key"), strays, found);
                    continue;
                }
                // Classifying an unknown key is slow, so the number of them is limited.
                if found.is_full() {
                    return found.error(&entry.key_origin, "there are too many unknown keys", "remove them");
                }
                let meant = near_miss(&entry.key, known());
                misspelt.extend(meant);
                let holder = properties.iter().find(|(_, inner)| has_property(inner, &entry.key));
                let fix = (meant.map(|meant| format!("did you mean {}?", quote(meant))))
                    .or_else(|| holder.map(|(holder, _)| format!("it belongs under `{holder}`")))
                    .or_else(|| (strays.misplaced)(parent, entry));
                // A flag is ours whatever the file's format, so a slip in one is always an error.
                let is_error = fix.is_some() || matches!(entry.key_origin, Origin::Flag(_));
                let severity = if is_error { Severity::Error } else { strays.severity };
                let help = fix.unwrap_or_else(|| suggest(&entry.key, known()));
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

/// Whether a key with this schema must not be left empty. An empty list or map is meaningful, but an empty scalar would
/// silently become its default.
fn needs_a_value(schema: &Json) -> bool {
    let types = schema["type"].as_array().map_or(std::slice::from_ref(&schema["type"]), Vec::as_slice);
    let is_anything = ["type", "anyOf", "enum"].iter().all(|keyword| schema.get(keyword).is_none());
    !is_anything && !types.iter().any(|name| name == "array" || name == "object")
}

fn has_property(schema: &Json, key: &str) -> bool {
    properties_of(schema).is_some_and(|properties| properties.contains_key(key))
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
