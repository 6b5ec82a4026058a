//! The `cpu.*` kinds.

mod burner;
mod capacity;
pub(crate) mod hog;
mod list;
