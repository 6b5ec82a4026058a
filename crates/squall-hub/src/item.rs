//! One entry in the list of a hub.

use serde::Serialize;

/// One scenario that a hub offers. The field names are a public format.
#[derive(Clone, Serialize)]
pub struct Item {
    pub id: String,
    pub title: String,
    pub kind: String,
    pub os: Vec<String>,
    pub summary: String,
    pub source: &'static str,
}
