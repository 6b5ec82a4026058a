//! The names that litmus-lite's stream format fixes, so that its consumers read Squall's streams too.

/// The `schema` of every event.
pub const SCHEMA: &str = "litmus-lite.io/stream/v1";

pub const RUN_ID_HEADER: &str = "x-litmus-lite-run-id";
pub const SEQ_FROM_HEADER: &str = "x-litmus-lite-seq-from";
pub const SEQ_TO_HEADER: &str = "x-litmus-lite-seq-to";
/// Marks the empty push with which `doctor` tries a destination.
pub const DOCTOR_HEADER: &str = "x-litmus-lite-doctor";
