//! Translates other tools' files and flags into Squall's model, so that no other crate knows those tools.
//!
//! This crate is internal to the `squall` binary and offers no stable Rust API.

pub mod blade;
mod chaos_mesh;
mod fields;
mod impact;
mod litmus;
pub mod move_to;
mod report;
pub mod stream;
pub mod toxiproxy;
mod zookoo;
pub mod zookoo_metrics;

pub use chaos_mesh::{as_base, unpack_lists};
pub use impact::with_impacts;
pub use litmus::flags::{fallback_variable, translate_flags};
pub use report::read_report;
use squall_core::diagnostic::Diagnostics;
use squall_core::document::Node;
use squall_core::fault::Registry;
use squall_core::scenario::{API_VERSION, Dialect};
use squall_core::words::{near_miss, quote, suggest};

/// Where a project that has no lock of ours may name its team's hub.
pub const FALLBACK_HUB_LOCK: &str = ".litmus-lite/hub.lock";

/// Whether the document is in a format that has the key `apiVersion`.
pub fn is_versioned(document: &Node) -> bool {
    document.get_str("apiVersion") == Some(API_VERSION) || !zookoo::claims(document)
}

/// The `apiVersion` of a versioned document that names none: ours if it uses a key that only we have.
pub fn implied_version(document: &Node, registry: &Registry) -> &'static str {
    if litmus::keys::uses_ours(document, registry) { API_VERSION } else { litmus::API_VERSION }
}

/// Tells by `apiVersion`, `kind` and its other keys how a document is to be read.
pub fn dialect(document: &Node, registry: &Registry, found: &mut Diagnostics) -> Option<Dialect> {
    // Which other problems there are depends on the format, so this one is reported alone.
    let misspelt = document.entries().iter().find(|entry| near_miss(&entry.key, ["apiVersion"]).is_some());
    if let Some(entry) = misspelt.filter(|entry| entry.key != "apiVersion") {
        found.error(
            &entry.key_origin,
            format!("a scenario has no key {}", quote(&entry.key)),
            "did you mean `apiVersion`?",
        );
        return None;
    }
    if chaos_mesh::claims(document) {
        return chaos_mesh::dialect(document, found);
    }
    if !is_versioned(document) {
        return zookoo::dialect(document, found);
    }
    match document.get_str("apiVersion").unwrap_or_else(|| implied_version(document, registry)) {
        // Our format is a superset, so a file stays valid when only its `apiVersion` is changed.
        API_VERSION => Some(Dialect { parts: litmus::http::parts, ..Dialect::default() }),
        litmus::API_VERSION => Some(litmus::dialect()),
        other => {
            let help = suggest(other, [API_VERSION, litmus::API_VERSION]);
            found.error(
                document.origin_of("apiVersion"),
                format!("unknown `apiVersion` {}", quote(other)),
                help,
            );
            None
        }
    }
}
