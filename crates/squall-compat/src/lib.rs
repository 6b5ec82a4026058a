//! Translates other tools' files and flags into Squall's model, so that no other crate knows those tools.
//!
//! This crate is internal to the `squall` binary and offers no stable Rust API.

pub mod blade;
mod litmus;
pub mod move_to;
mod report;
pub mod stream;
pub mod toxiproxy;
mod zookoo;
mod zookoo_load_metrics;
pub mod zookoo_metrics;

pub use litmus::flags::{fallback_variable, translate_flags};
pub use report::read_report;
use squall_core::diagnostic::Diagnostics;
use squall_core::document::Node;
use squall_core::scenario::{API_VERSION, Dialect};
use squall_core::words::{nearest, quote, suggest};

/// Where a project that has no lock of ours may name its team's hub.
pub const FALLBACK_HUB_LOCK: &str = ".litmus-lite/hub.lock";

/// Tells by `apiVersion` and `kind` how a document is to be read.
pub fn dialect(document: &Node, found: &mut Diagnostics) -> Option<Dialect> {
    // Without the key the looser rules would apply, under which its misspelling is only a warning.
    let misspelt = document.entries().iter().find(|entry| nearest(&entry.key, ["apiVersion"]).is_some());
    if let Some(entry) = misspelt.filter(|entry| entry.key != "apiVersion") {
        found.error(
            &entry.key_origin,
            format!("a scenario has no key {}", quote(&entry.key)),
            "did you mean `apiVersion`?",
        );
        return None;
    }
    match document.get_str("apiVersion") {
        // Our format is a superset, so a file stays valid when only its `apiVersion` is changed.
        Some(API_VERSION) => Some(Dialect { parts: litmus::http::parts, ..Dialect::default() }),
        _ if zookoo::claims(document) => zookoo::dialect(document, found),
        // litmus-lite has none of these keys, so the file was written for Squall.
        None if ["proxies", "services", "abort", "schedule"]
            .iter()
            .any(|key| document.get(key).is_some()) =>
        {
            let notice = "without an `apiVersion`, litmus-lite's looser rules apply; for Squall's, add `apiVersion: squall/v1`";
            Some(Dialect { notice: Some(notice), ..litmus::dialect() })
        }
        None | Some(litmus::API_VERSION) => Some(litmus::dialect()),
        Some(other) => {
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
