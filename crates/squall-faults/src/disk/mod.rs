//! The `disk.*` kinds.

pub(crate) mod burn;
pub(crate) mod fill;
