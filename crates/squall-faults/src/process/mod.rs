//! The `process.*` kinds.

pub(crate) mod hog;
pub(crate) mod kill;
pub(crate) mod pause;
pub(crate) mod signal;
