//! The `disk.*` kinds.

pub(crate) mod burn;
pub(crate) mod fill;
pub(crate) mod folder;
pub(crate) mod marked;
pub(crate) mod place;
pub(crate) mod storage;

use std::fs::File;
use std::io::{self, Read};

/// Fills the buffer with bytes that no filesystem can compress.
pub(crate) fn noise(buffer: &mut [u8]) -> io::Result<()> {
    File::open("/dev/urandom")?.read_exact(buffer)
}
