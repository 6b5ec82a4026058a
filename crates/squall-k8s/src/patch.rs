//! The patches that Squall sends. A patch names only what it changes, so fields that Squall does not know are kept.

use std::collections::BTreeMap;

use k8s_openapi::api::core::v1::{EphemeralContainer, PodTemplateSpec};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use serde::Serialize;

use crate::managed_fields::ManagedEntry;

#[derive(Default, Serialize)]
pub(crate) struct Patch {
    pub(crate) metadata: MetadataPatch,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) spec: Option<SpecPatch>,
}

/// `ObjectMeta` will not do here, because it cannot hold the `null` that removes an annotation.
#[derive(Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct MetadataPatch {
    /// A precondition: the patch fails if the object has been replaced by another of its name.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) uid: Option<String>,
    /// A precondition: the patch fails with 409 if the object has changed since it had this version.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) resource_version: Option<String>,
    /// The annotations to set. `None` removes one.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub(crate) annotations: BTreeMap<&'static str, Option<String>>,
    /// Replaces the whole list.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) managed_fields: Option<Vec<ManagedEntry>>,
}

/// The one field of an object's spec that a patch sets.
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub(crate) enum SpecPatch {
    Replicas(u32),
    Unschedulable(bool),
    Template(Box<PodTemplateSpec>),
    /// Containers to add to those that the pod has.
    EphemeralContainers(Vec<EphemeralContainer>),
}

impl MetadataPatch {
    /// Makes a patch apply only to the version of the object that has this metadata.
    pub(crate) fn if_unchanged(read: &ObjectMeta) -> Self {
        Self { resource_version: read.resource_version.clone(), ..Self::default() }
    }
}

impl Patch {
    pub(crate) fn content_type(&self) -> &'static str {
        match self.spec {
            // A plain merge patch would replace the list.
            Some(SpecPatch::EphemeralContainers(_)) => "application/strategic-merge-patch+json",
            _ => "application/merge-patch+json",
        }
    }
}
