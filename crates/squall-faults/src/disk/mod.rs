//! The `disk.*` kinds.

pub(crate) mod burn;
pub(crate) mod fill;
mod folder;
pub(crate) mod marked;
mod place;
mod storage;

use std::fs::File;
use std::io::{self, Read};

/// Fills the buffer with bytes that no filesystem can compress.
fn noise(buffer: &mut [u8]) -> io::Result<()> {
    File::open("/dev/urandom")?.read_exact(buffer)
}
