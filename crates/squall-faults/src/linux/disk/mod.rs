//! Finds folders and filesystems, on this machine or in a container.

pub(crate) mod folder;
pub(crate) mod marked;
pub(crate) mod storage;
pub(crate) mod target;

use std::fs::File;
use std::io::{self, Read};

/// Fills the buffer with bytes that no filesystem can compress.
pub(crate) fn fill_random(buffer: &mut [u8]) -> io::Result<()> {
    File::open("/dev/urandom")?.read_exact(buffer)
}
