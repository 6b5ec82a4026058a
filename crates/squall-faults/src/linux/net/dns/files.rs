//! The resolver's files, on this machine or as a container sees them.

use std::fs::{File, OpenOptions};
use std::io::{self, Read, Seek};
use std::os::fd::AsRawFd;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use rustix::fs::{Mode, OFlags, ResolveFlags};

use crate::linux::container::Container;

const LARGEST: u64 = 16 << 20;

/// A regular file that has been found, and not yet opened.
pub(crate) struct ResolverFile {
    handle: File,
    /// The file's device and inode.
    pub(crate) identity: (u64, u64),
}

impl ResolverFile {
    /// Finds a file. In a container, symlinks are followed within its root and cannot lead out of it.
    pub(crate) fn at(container: Option<&Container>, path: impl AsRef<Path>) -> io::Result<Self> {
        // Without opening it, because a container may have put a pipe or a device there.
        let path = path.as_ref();
        let flags = OFlags::PATH | OFlags::CLOEXEC;
        let handle = File::from(match container {
            Some(container) => {
                let root = container.open("root").map_err(io::Error::other)?;
                let within = ResolveFlags::IN_ROOT | ResolveFlags::NO_MAGICLINKS;
                rustix::fs::openat2(root, path, flags, Mode::empty(), within)?
            }
            None => rustix::fs::open(path, flags, Mode::empty())?,
        });
        let metadata = handle.metadata()?;
        if !metadata.is_file() {
            return Err(io::Error::other("it is not a regular file"));
        }
        Ok(Self { handle, identity: (metadata.dev(), metadata.ino()) })
    }

    pub(crate) fn open(&self, to_write: bool) -> io::Result<File> {
        OpenOptions::new()
            .read(true)
            .write(to_write)
            .open(format!("/proc/self/fd/{}", self.handle.as_raw_fd()))
    }

    pub(crate) fn read(&self) -> io::Result<Vec<u8>> {
        read(&self.open(false)?)
    }
}

pub(crate) fn read(mut file: &File) -> io::Result<Vec<u8>> {
    let mut content = Vec::new();
    file.rewind()?;
    file.take(LARGEST + 1).read_to_end(&mut content)?;
    check_size(&content).map(|()| content)
}

pub(crate) fn check_size(content: &[u8]) -> io::Result<()> {
    if content.len() as u64 > LARGEST { Err(io::Error::other("the limit is 16MiB")) } else { Ok(()) }
}
