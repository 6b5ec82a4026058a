//! Reads and changes the resolver's files.

pub(crate) mod files;
pub(crate) mod marks;
