//! The `port.*` kinds.

#[cfg(target_os = "linux")]
mod holders;
pub(crate) mod occupy;
