//! The `memory.*` kinds.

pub(crate) mod hog;
