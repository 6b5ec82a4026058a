//! The parameter types that several kinds share. They are read and checked on every platform.

pub(crate) mod address;
pub(crate) mod amount;
pub(crate) mod count;
pub(crate) mod cpu_list;
pub(crate) mod names;
pub(crate) mod packets;
pub(crate) mod path;
pub(crate) mod peer;
pub(crate) mod pids;
pub(crate) mod processes;
pub(crate) mod shape;
pub(crate) mod share;
pub(crate) mod signal;
