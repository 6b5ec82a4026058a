//! Drops from a command's JSON the bulk that a model has no use for.

use serde_json::Value;

const RECENT_RECORDS: usize = 10;

fn remove(json: &mut Value, keys: &[&str]) {
    if let Some(map) = json.as_object_mut() {
        map.retain(|key, _| !keys.contains(&key.as_str()));
    }
}

/// Drops the samples of one report, or of several wherever they stand.
pub(crate) fn without_samples(json: &mut Value) {
    if json.get("schemaVersion").is_some() && json.get("timeseries").is_some() {
        remove(json, &["probes", "timeseries", "metrics", "prometheus"]);
        if let Some(load) = json.get_mut("load") {
            remove(load, &["series"]);
        }
        return;
    }
    match json {
        Value::Array(items) => items.iter_mut().for_each(without_samples),
        Value::Object(map) => map.values_mut().for_each(without_samples),
        _ => {}
    }
}

/// Drops the schemas of kinds: a kind's `params` say the same in fewer words.
pub(crate) fn without_schema(json: &mut Value) {
    json.pointer_mut("/properties/faults/items").into_iter().for_each(|fault| remove(fault, &["allOf"]));
    remove(json, &["schema"]);
}

pub(crate) fn without_old_records(json: &mut Value) {
    let mut ended = 0;
    if let Some(records) = json.as_array_mut() {
        records.retain(|record| {
            let has_ended = record["status"] == "undone" || record["status"] == "failed";
            ended += usize::from(has_ended);
            !has_ended || ended <= RECENT_RECORDS
        });
    }
}

pub(crate) fn with_trials_counted(json: &mut Value) {
    if let Some(trials) = json.get("trials").and_then(Value::as_array).map(Vec::len) {
        remove(json, &["trials", "candidates"]);
        json["trialCount"] = trials.into();
    }
}
