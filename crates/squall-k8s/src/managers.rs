//! Hands a field back to those who managed it, after a patch has made it Squall's.
//!
//! Whoever changes a field takes it over, and the next server-side apply by its real manager, such as Helm, would
//! then fail with a conflict. A patch that changes no field may set `managedFields` as it likes.

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use tokio::time::sleep;

use crate::cluster::{ApiError, Cluster};
use crate::kinds::LOOK_EVERY;

pub(crate) const MANAGER: &str = "squall";
/// Controllers write to the same objects, so a patch can lose the race a few times.
pub(crate) const TRIES: usize = 20;

/// What tells one entry of `managedFields` from another.
const IDENTITY: [&str; 3] = ["manager", "operation", "subresource"];

/// The entries of `managedFields` that held one field, without their fields.
#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(transparent)]
pub(crate) struct Managers(Vec<Value>);

fn entries(object: &Value) -> impl Iterator<Item = &Value> {
    object["metadata"]["managedFields"].as_array().into_iter().flatten()
}

fn holds(entry: &Value, field: &[&str]) -> bool {
    field.iter().fold(&entry["fieldsV1"], |fields, key| &fields[format!("f:{key}")]).is_object()
}

/// Whether Squall manages the field, which is given as the keys that lead to it.
pub(crate) fn is_ours(object: &Value, field: &[&str]) -> bool {
    entries(object).any(|entry| entry["manager"] == MANAGER && holds(entry, field))
}

/// Whether the field has managers, and Squall is not among them.
pub(crate) fn is_only_others(object: &Value, field: &[&str]) -> bool {
    !is_ours(object, field) && entries(object).any(|entry| holds(entry, field))
}

impl Managers {
    pub(crate) fn of(object: &Value, field: &[&str]) -> Self {
        let others = entries(object).filter(|entry| entry["manager"] != MANAGER && holds(entry, field));
        let without_fields = |mut entry: Value| {
            entry["fieldsV1"] = json!({});
            entry
        };
        Self(others.cloned().map(without_fields).collect())
    }

    pub(crate) fn include_an_applier(&self) -> bool {
        self.0.iter().any(|entry| entry["operation"] == "Apply")
    }

    /// For a change that stays.
    pub(crate) async fn hand_back(
        &self,
        cluster: &Cluster,
        path: &str,
        field: &[&str],
    ) -> Result<(), ApiError> {
        let mut tries = 1..=TRIES;
        while let Some(object) = cluster.get(path).await?.filter(|object| is_ours(object, field)) {
            let version = &object["metadata"]["resourceVersion"];
            let restored = self.restored(&object, field);
            let patch = json!({ "metadata": { "resourceVersion": version, "managedFields": restored } });
            match cluster.merge(path, &patch).await {
                Err(ApiError { status: Some(409), .. }) if tries.next().is_some() => sleep(LOOK_EVERY).await,
                answer => return answer.map(drop),
            }
        }
        Ok(())
    }

    /// The object's `managedFields`, with the field theirs again and nothing Squall's.
    pub(crate) fn restored(&self, object: &Value, field: &[&str]) -> Value {
        let mut all: Vec<Value> =
            entries(object).filter(|entry| entry["manager"] != MANAGER).cloned().collect();
        // A mark is an annotation, which anyone may have edited.
        for former in self.0.iter().filter(|former| former["fieldsV1"] == json!({})) {
            let place = all.iter().position(|entry| IDENTITY.iter().all(|key| entry[key] == former[key]));
            // An entry that held nothing else has been dropped.
            let entry = match place {
                Some(place) => &mut all[place],
                None => all.push_mut(former.clone()),
            };
            *field.iter().fold(&mut entry["fieldsV1"], |fields, key| &mut fields[format!("f:{key}")]) =
                json!({});
        }
        // An empty list would mean that nothing changes.
        if all.is_empty() { json!([{}]) } else { all.into() }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::{Managers, is_ours};

    #[test]
    fn a_field_goes_back_to_all_who_shared_it() {
        let field = ["spec", "replicas"];
        let entry = |manager, fields| json!({"manager": manager, "operation": "Apply", "fieldsV1": {"f:spec": fields}});
        let object = |entries| json!({"metadata": {"managedFields": entries}});
        let before = json!([
            entry("helm", json!({"f:paused": {}, "f:replicas": {}})),
            entry("hpa", json!({"f:replicas": {}}))
        ]);
        let during = object(json!([
            entry("helm", json!({"f:paused": {}})),
            entry("squall", json!({"f:replicas": {}}))
        ]));
        assert!(is_ours(&during, &field) && !is_ours(&object(before.clone()), &field));
        assert_eq!(Managers::of(&object(before.clone()), &field).restored(&during, &field), before);
    }
}
