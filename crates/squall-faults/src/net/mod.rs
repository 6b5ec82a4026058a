//! The `net.*` kinds.

pub(crate) mod bandwidth;
pub(crate) mod corrupt;
pub(crate) mod delay;
pub(crate) mod duplicate;
pub(crate) mod loss;
pub(crate) mod partition;
pub(crate) mod reorder;
