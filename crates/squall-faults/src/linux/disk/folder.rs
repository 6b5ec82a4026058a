//! A folder that is held open, so that nothing done to its path later can lead anywhere else.

use std::fs::{self, File};
use std::io::{self, ErrorKind};
use std::os::fd::{AsFd, AsRawFd, OwnedFd};
use std::path::{Path, PathBuf};

use rustix::fs::{Mode, OFlags, ResolveFlags, open, openat2};
use rustix::io::Errno;

use crate::linux::container::Container;

const FLAGS: OFlags = OFlags::PATH.union(OFlags::DIRECTORY).union(OFlags::CLOEXEC);
/// How often an open is tried. The kernel asks for another try if anything was renamed or mounted during a `..`.
const TRIES: usize = 64;

pub(crate) struct Folder(OwnedFd);

impl Folder {
    /// Opens a folder. In a container, symlinks and `..` cannot lead out of its root.
    pub(crate) fn open(container: Option<&Container>, path: &Path) -> io::Result<Self> {
        match container {
            Some(container) => Self::inside(root_of(container)?, path, ResolveFlags::NO_MAGICLINKS),
            None => Ok(Self(open(path, FLAGS, Mode::empty())?)),
        }
    }

    /// Opens a folder below `base`, without following any symlink.
    pub(crate) fn below(base: &Path, path: &Path) -> io::Result<Self> {
        Self::inside(Self::open(None, base)?.0, &Path::new("/").join(path), ResolveFlags::NO_SYMLINKS)
    }

    fn inside(root: impl AsFd, path: &Path, rules: ResolveFlags) -> io::Result<Self> {
        let mut tries =
            (0..TRIES).map(|_| openat2(&root, path, FLAGS, Mode::empty(), rules | ResolveFlags::IN_ROOT));
        match tries.find(|opened| !matches!(opened, Err(Errno::AGAIN))).unwrap_or(Err(Errno::AGAIN)) {
            Err(Errno::NOSYS) => Err(io::Error::other("a path in a container takes Linux 5.6 or later")),
            opened => Ok(Self(opened?)),
        }
    }

    /// A path that leads to the folder from this process, for as long as the folder is open.
    pub(crate) fn handle(&self) -> PathBuf {
        format!("/proc/self/fd/{}", self.0.as_raw_fd()).into()
    }

    /// The folder's path with no symlinks, as the container sees it.
    pub(crate) fn real_path(&self, container: Option<&Container>) -> io::Result<PathBuf> {
        let root = fs::read_link(Self::open(container, Path::new("/"))?.handle())?;
        let path = fs::read_link(self.handle())?;
        Ok(Path::new("/")
            .join(path.strip_prefix(root).map_err(|_| ErrorKind::NotFound)?)
            .components()
            .collect())
    }
}

fn root_of(container: &Container) -> io::Result<File> {
    container.open("root").map_err(io::Error::other)
}

/// Whether the error says that no such folder or file is there.
pub(crate) fn is_absence(error: &io::Error) -> bool {
    matches!(error.kind(), ErrorKind::NotFound | ErrorKind::NotADirectory)
        || error.raw_os_error() == Some(libc::ELOOP)
}
