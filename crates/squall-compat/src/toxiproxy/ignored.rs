//! Finds the keys of a request that had no effect. Toxiproxy accepts those, so Squall does too, but warns.

use serde_json::Value;
use squall_core::words::quote;

/// A warning for each key of `asked` that the resulting proxy or toxic does not reflect.
pub(super) fn warnings(asked: &Value, result: &Value) -> Vec<String> {
    if let (Some(asked), Some(results)) = (asked.as_array(), result["proxies"].as_array()) {
        return asked.iter().zip(results).flat_map(|(asked, result)| warnings(asked, result)).collect();
    }
    let noun = if result.get("upstream").is_some() { "proxy" } else { "toxic" };
    let name = quote(result["name"].as_str().unwrap_or_default());
    let explain =
        |(key, why): (&str, &str)| format!("the key {} of {noun} {name} is ignored: {why}", quote(key));
    keys(asked, result).into_iter().map(explain).collect()
}

/// Each ignored key, with the reason.
fn keys<'a>(asked: &'a Value, result: &Value) -> Vec<(&'a str, &'static str)> {
    let mut ignored = Vec::new();
    for (key, value) in asked.as_object().into_iter().flatten().filter(|(_, value)| !value.is_null()) {
        let found = result.as_object().into_iter().flatten().find(|(name, _)| name.eq_ignore_ascii_case(key));
        let why = match found.map(|(name, actual)| (name.as_str(), actual)) {
            None => "there is no such key",
            Some((_, actual)) if actual == value => continue,
            Some(("attributes", actual)) => {
                ignored.extend(
                    keys(value, actual).into_iter().map(|(key, _)| (key, "its type has no such attribute")),
                );
                continue;
            }
            Some(("toxics", _)) if value.as_array().is_none_or(|toxics| !toxics.is_empty()) => {
                "as in Toxiproxy, the API takes toxics only at /proxies/NAME/toxics"
            }
            Some(("name" | "type" | "stream", _)) if value != "" => "it cannot be changed",
            Some(("enabled", _)) => "/populate leaves a proxy as it is if its addresses are the same",
            Some(_) => continue,
        };
        ignored.push((key.as_str(), why));
    }
    ignored
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn only_keys_without_effect_are_named() {
        let toxic = json!({"name": "t", "type": "latency", "toxicity": 1, "attributes": {"latency": 5}});
        let named =
            |asked: Value| keys(&asked, &toxic).iter().map(|(key, _)| *key).collect::<Vec<_>>().join(" ");
        assert_eq!(named(json!({"NAME": "", "toxicity": 1.0, "x": null, "attributes": {"Latency": 5}})), "");
        assert_eq!(
            named(json!({"type": "noop", "toxity": 1, "attributes": {"delay": 5}})),
            "type toxity delay"
        );
    }
}
