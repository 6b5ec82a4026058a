//! The `dns.*` kinds: lookups that fail, and names that lead elsewhere.

pub(crate) mod block;
mod files;
mod marks;
mod names;
pub(crate) mod redirect;
