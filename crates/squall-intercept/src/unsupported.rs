//! Stands in for the seccomp trap on platforms that have none.

use std::io;
use std::sync::Arc;

use crate::{Router, TrapError};

/// No value of this type exists.
pub enum Trap {}

impl Trap {
    pub fn check() -> Result<(), TrapError> {
        Err(TrapError::Platform)
    }

    pub fn start(_: Arc<dyn Router>) -> Result<Self, TrapError> {
        Err(TrapError::Platform)
    }

    pub async fn spawn<T>(&self, _: impl FnOnce() -> io::Result<T>) -> io::Result<T> {
        match *self {}
    }

    pub async fn close(&self) -> bool {
        match *self {}
    }

    pub async fn interrupted_calls(&self) -> u64 {
        match *self {}
    }
}
