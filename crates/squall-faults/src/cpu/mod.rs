//! The `cpu.*` kinds.

pub(crate) mod hog;
