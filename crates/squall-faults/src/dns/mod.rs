//! The `dns.*` kinds.

pub(crate) mod block;
pub(crate) mod redirect;
