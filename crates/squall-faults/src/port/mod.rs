//! The `port.*` kinds.

pub(crate) mod occupy;
