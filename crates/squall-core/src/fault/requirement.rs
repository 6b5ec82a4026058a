//! What a kind needs of the machine, for `squall doctor`.

use std::pin::Pin;

use crate::Error;

/// What was found, or what is missing and how to get it.
pub type Finding = Result<String, Error>;

#[derive(Clone, Copy)]
pub struct Requirement {
    /// Kinds that share a requirement give it the same name, and it is checked once.
    pub name: &'static str,
    /// Finds out whether the machine has it, and changes nothing.
    pub check: fn() -> Pin<Box<dyn Future<Output = Finding> + Send>>,
}
