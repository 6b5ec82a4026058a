//! Reads and rewrites an object's `managedFields`, which say who has set each of its fields.
//!
//! Whoever changes a field takes it over, and the next server-side apply by its real manager, such as Helm, then
//! fails with a conflict. So Squall hands back the fields that it changes. A field is given as the keys that lead
//! to it.

use std::collections::BTreeMap;

use serde::{Deserialize, Deserializer, Serialize};
use serde_json::{Map, Value};

/// The name under which Squall writes.
pub(crate) const MANAGER: &str = "squall";

/// One entry of `managedFields`. Squall writes the whole list back, and `ManagedFieldsEntry` would drop keys that
/// a newer server has added.
#[derive(Clone, Default, Serialize, Deserialize)]
pub(crate) struct ManagedEntry {
    #[serde(skip_serializing_if = "Option::is_none")]
    manager: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    operation: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    subresource: Option<String>,
    #[serde(rename = "fieldsV1", skip_serializing_if = "Option::is_none")]
    fields: Option<FieldSet>,
    #[serde(flatten)]
    other: Map<String, Value>,
}

/// A tree of field names, each with the prefix `f:`.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
struct FieldSet(BTreeMap<String, FieldSet>);

impl FieldSet {
    fn contains(&self, field: &[&str]) -> bool {
        let Some((key, rest)) = field.split_first() else { return true };
        self.0.get(&format!("f:{key}")).is_some_and(|inner| inner.contains(rest))
    }
}

impl ManagedEntry {
    fn is_ours(&self) -> bool {
        self.manager.as_deref() == Some(MANAGER)
    }

    fn identity(&self) -> [&Option<String>; 3] {
        [&self.manager, &self.operation, &self.subresource]
    }

    fn holds(&self, field: &[&str]) -> bool {
        self.fields.as_ref().is_some_and(|fields| fields.contains(field))
    }

    fn add(&mut self, field: &[&str]) {
        let fields = self.fields.get_or_insert_default();
        field.iter().fold(fields, |fields, key| fields.0.entry(format!("f:{key}")).or_default());
    }
}

/// The `managedFields` of one object. It is deserialized from the whole object.
#[derive(Default, Deserialize)]
#[serde(default)]
pub(crate) struct ManagedFields {
    metadata: ManagedMetadata,
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase")]
struct ManagedMetadata {
    managed_fields: Option<Vec<ManagedEntry>>,
}

impl ManagedFields {
    fn entries(&self) -> impl Iterator<Item = &ManagedEntry> {
        self.metadata.managed_fields.iter().flatten()
    }

    /// Whether Squall is among the field's managers.
    pub(crate) fn is_ours(&self, field: &[&str]) -> bool {
        self.entries().any(|entry| entry.is_ours() && entry.holds(field))
    }

    /// Whether the field has managers, and Squall is not among them.
    pub(crate) fn is_only_others(&self, field: &[&str]) -> bool {
        !self.is_ours(field) && self.entries().any(|entry| entry.holds(field))
    }

    /// The field's managers other than Squall.
    pub(crate) fn managers_of(&self, field: &[&str]) -> Managers {
        let others = self.entries().filter(|entry| !entry.is_ours() && entry.holds(field));
        Managers(
            others.map(|entry| ManagedEntry { fields: Some(FieldSet::default()), ..entry.clone() }).collect(),
        )
    }

    /// The list to write so that the field is its former managers' again, and nothing is Squall's.
    pub(crate) fn handed_back(&self, field: &[&str], Managers(former): &Managers) -> Vec<ManagedEntry> {
        let mut all: Vec<_> = self.entries().filter(|entry| !entry.is_ours()).cloned().collect();
        // The managers may come from an annotation, and one that was edited must not bring other fields with it.
        for former in former.iter().filter(|former| former.fields == Some(FieldSet::default())) {
            match all.iter_mut().find(|entry| entry.identity() == former.identity()) {
                Some(entry) => entry.add(field),
                // The server has dropped an entry that held nothing else.
                None => all.push_mut(former.clone()).add(field),
            }
        }
        // An empty list would mean that nothing changes.
        if all.is_empty() { vec![ManagedEntry::default()] } else { all }
    }
}

/// The entries of `managedFields` that held one field, without their fields.
#[derive(Clone, Default, Serialize)]
pub(crate) struct Managers(Vec<ManagedEntry>);

/// An entry that cannot be read is left out, so that it does not keep the mark which holds it from being undone.
impl<'de> Deserialize<'de> for Managers {
    fn deserialize<D: Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
        let entries = Vec::<Value>::deserialize(from)?;
        Ok(Self(entries.iter().filter_map(|entry| ManagedEntry::deserialize(entry).ok()).collect()))
    }
}

impl Managers {
    /// Whether one of them uses server-side apply.
    pub(crate) fn include_an_applier(&self) -> bool {
        self.0.iter().any(|entry| entry.operation.as_deref() == Some("Apply"))
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    const FIELD: [&str; 2] = ["spec", "replicas"];

    fn entry(manager: &str, fields: Value) -> Value {
        json!({"manager": manager, "operation": "Apply", "fieldsV1": {"f:spec": fields}, "fromANewerServer": 1})
    }

    fn object(entries: &Value) -> ManagedFields {
        ManagedFields::deserialize(json!({"metadata": {"managedFields": entries}})).unwrap()
    }

    #[test]
    fn a_field_goes_back_to_all_who_shared_it_and_unknown_keys_are_kept() {
        let before = json!([
            entry("helm", json!({"f:paused": {}, "f:replicas": {}})),
            entry("hpa", json!({"f:replicas": {}}))
        ]);
        let during = object(&json!([
            entry("helm", json!({"f:paused": {}})),
            entry("squall", json!({"f:replicas": {}}))
        ]));
        assert!(during.is_ours(&FIELD) && object(&before).is_only_others(&FIELD));
        assert_eq!(json!(during.handed_back(&FIELD, &object(&before).managers_of(&FIELD))), before);
    }

    #[test]
    fn managers_that_were_edited_are_passed_over() {
        let edited = Managers::deserialize(json!([7, entry("other", json!({"f:template": {}}))])).unwrap();
        let during = object(&json!([entry("squall", json!({"f:replicas": {}}))]));
        assert_eq!(json!(during.handed_back(&FIELD, &edited)), json!([{}]));
    }
}
