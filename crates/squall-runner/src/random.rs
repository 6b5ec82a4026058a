//! Ids and seeds from the system's random numbers.

use rand::TryRng;
use rand::rngs::SysRng;

use crate::failure::{Failure, Result};

/// The given seed, or else a random one that is small enough to survive tools that read JSON numbers as floats.
pub(crate) fn seed(given: Option<u64>) -> Result<u64> {
    given.map_or_else(|| random().map(|bits| bits >> 16), Ok)
}

/// A new id for a run: sixteen hexadecimal digits.
pub fn new_id() -> Result<String> {
    random().map(|bits| format!("{bits:016x}"))
}

pub fn random() -> Result<u64> {
    SysRng
        .try_next_u64()
        .map_err(|error| Failure::error(format!("the system gives no random numbers: {error}")))
}
