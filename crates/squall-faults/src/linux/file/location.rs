//! A name in a folder, and whatever is found under it. No symlink is ever followed to get there.

use std::ffi::OsString;
use std::fmt;
use std::fs::{self, File, Metadata, Permissions};
use std::io::{self, ErrorKind};
use std::os::fd::AsRawFd;
use std::os::unix::ffi::OsStringExt;
use std::os::unix::fs::{FileTypeExt, MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::time::{Duration, UNIX_EPOCH};

use rustix::fs::{AtFlags, CWD, Mode, OFlags, RenameFlags, StatxFlags, Timespec, Timestamps, UTIME_OMIT};
use serde::{Deserialize, Serialize};
use squall_os::ProcessError;

use crate::linux::container::Container;
use crate::linux::disk::fill_random;
use crate::linux::disk::folder::{Folder, is_absence};
use crate::linux::disk::storage::Storage;
use crate::linux::disk::target::shown;

/// The start of every name that Squall makes up.
const HIDDEN: &str = ".squall-";

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Location {
    /// The container in which the path applies. `None` means this machine.
    pub(crate) container: Option<Container>,
    /// The real path of the folder, with no symlinks in it.
    pub(crate) folder: PathBuf,
    pub(crate) name: String,
    /// The host paths that still reach the folder after the container has stopped. A tmpfs has none.
    pub(crate) storage: Vec<Storage>,
    /// The identity of each parent folder, from the root down, when the change was recorded.
    #[serde(rename = "trail")]
    pub(crate) ancestors: Vec<Identity>,
}

/// Tells a file from a later one, which may be given the same inode. Device numbers change with a restart.
#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
pub(crate) struct Identity {
    pub(crate) inode: u64,
    born: Option<Duration>,
}

/// A directory entry that is held open, so that the file that was checked is the one that gets changed.
pub(crate) struct Entry {
    file: File,
    pub(crate) metadata: Metadata,
    /// Whether it was reached through a stopped container's storage, where an overlay's inode numbers differ.
    is_stored: bool,
}

impl Location {
    pub(crate) fn path(&self) -> PathBuf {
        self.folder.join(&self.name)
    }

    pub(crate) fn claim(&self) -> String {
        format!("file{}:{}", self.whereabouts(), self.path().display())
    }

    fn whereabouts(&self) -> String {
        self.container.as_ref().map(|container| format!(" in {}", container.describe())).unwrap_or_default()
    }

    pub(crate) fn child(&self, name: &str) -> Self {
        let storage = self.storage.iter().map(|storage| storage.join(&self.name)).collect();
        Self { folder: self.path(), name: name.to_owned(), storage, ..self.clone() }
    }

    /// A location in the same folder, under a random hidden name.
    pub(crate) fn hidden(&self) -> io::Result<Self> {
        let mut bits = [0; 16];
        fill_random(&mut bits)?;
        Ok(Self { name: format!("{HIDDEN}{:032x}", u128::from_le_bytes(bits)), ..self.clone() })
    }

    pub(crate) fn is_hidden(&self) -> bool {
        self.name.starts_with(HIDDEN)
    }

    pub(crate) fn has_stopped(&self) -> bool {
        self.container.as_ref().is_some_and(|container| match container.init.is_alive() {
            Ok(is_alive) => !is_alive,
            // An agent that undoes the change of an earlier one is outside the container's PID namespace only if the
            // container is gone.
            Err(error) => {
                container.in_our_pod && matches!(error.downcast(), Ok(ProcessError::OtherPidNamespace))
            }
        })
    }

    /// Whether the folder went with its container or pod, as a tmpfs or a removed container's layer does.
    pub(crate) fn is_discarded(&self) -> bool {
        let is_gone = |storage: &Storage| matches!(storage.base().try_exists(), Ok(false));
        self.has_stopped() && self.storage.last().is_none_or(is_gone)
    }

    pub(crate) fn is_in_pod(&self) -> bool {
        self.container.as_ref().is_some_and(|container| container.in_our_pod)
    }

    /// In a pod, the agent's mount of the volume that the location is on, if it is on one.
    pub(crate) fn pod_volume(&self) -> Option<&Path> {
        self.storage.first().filter(|_| self.is_in_pod()).map(Storage::base)
    }

    /// Calls `act` with a path that leads to this location even if the folder is renamed meanwhile.
    pub(crate) fn with_path<T>(&self, act: impl FnOnce(&Path) -> io::Result<T>) -> io::Result<T> {
        let folder = if self.has_stopped() {
            self.stored_folder()?
        } else {
            let folder = Folder::open(self.container.as_ref(), &self.folder)?;
            let is_same = folder.real_path(self.container.as_ref())? == self.folder;
            is_same.then_some(folder).ok_or(ErrorKind::NotFound)?
        };
        act(&folder.handle().join(&self.name))
    }

    /// Opens a stopped container's folder. A mounted overlay is preferred, since it would not see a change made in its
    /// layer.
    fn stored_folder(&self) -> io::Result<Folder> {
        let (last, mounts) = self.storage.split_last().ok_or(ErrorKind::NotFound)?;
        let is_overlay = |folder: &Folder| {
            rustix::fs::statfs(folder.handle()).is_ok_and(|found| found.f_type == libc::OVERLAYFS_SUPER_MAGIC)
        };
        mounts.iter().filter_map(|mount| mount.open().ok()).find(is_overlay).map_or_else(|| last.open(), Ok)
    }

    pub(crate) fn entry(&self) -> io::Result<Option<Entry>> {
        match self.with_path(Entry::at) {
            Ok(entry) => Ok(Some(Entry { is_stored: self.has_stopped(), ..entry })),
            Err(error) if is_absence(&error) => Ok(None),
            Err(error) => Err(error),
        }
    }

    /// The entry, with an identity that will last. An overlay gives a file a new one at its first change.
    pub(crate) fn stable_entry(&self) -> io::Result<Entry> {
        let entry = self.entry()?.ok_or(ErrorKind::NotFound)?;
        if rustix::fs::fstatfs(&entry.file)?.f_type != libc::OVERLAYFS_SUPER_MAGIC {
            return Ok(entry);
        }
        let same = Timestamps {
            last_access: Timespec { tv_sec: entry.metadata.atime(), tv_nsec: entry.metadata.atime_nsec() },
            last_modification: Timespec { tv_sec: 0, tv_nsec: UTIME_OMIT },
        };
        // Only its owner may do this. For anyone else it is enough that it may be written.
        if self
            .with_path(|path| Ok(rustix::fs::utimensat(CWD, path, &same, AtFlags::SYMLINK_NOFOLLOW)?))
            .is_err()
        {
            let _ = entry.open(File::options().append(true));
        }
        Ok(self.entry()?.ok_or(ErrorKind::NotFound)?)
    }

    /// Renames the entry, and fails if `to` already exists.
    pub(crate) fn rename(&self, to: &Self) -> io::Result<()> {
        let is_whiteout = to.entry()?.is_some_and(|entry| entry.is_whiteout());
        let flags = if is_whiteout { RenameFlags::empty() } else { RenameFlags::NOREPLACE };
        self.with_path(|from| to.with_path(|to| Ok(rustix::fs::renameat_with(CWD, from, CWD, to, flags)?)))
    }

    /// Removes the entry. A folder must be empty.
    pub(crate) fn remove(&self, entry: &Entry) -> io::Result<()> {
        self.with_path(
            |path| if entry.metadata.is_dir() { fs::remove_dir(path) } else { fs::remove_file(path) },
        )
    }
}

impl fmt::Display for Location {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}{}", shown(&self.path()), self.whereabouts())
    }
}

impl Entry {
    /// Opens what is at a path, without following a symlink there.
    pub(super) fn at(path: &Path) -> io::Result<Self> {
        let flags = OFlags::PATH | OFlags::NOFOLLOW | OFlags::CLOEXEC;
        Self::of(rustix::fs::open(path, flags, Mode::empty())?.into())
    }

    pub(super) fn of(file: File) -> io::Result<Self> {
        Ok(Self { metadata: file.metadata()?, file, is_stored: false })
    }

    /// The id of the mount that the entry is on. It is always 0 before Linux 5.8.
    pub(super) fn mount(&self) -> io::Result<u64> {
        match rustix::fs::statx(&self.file, "", AtFlags::EMPTY_PATH, StatxFlags::MNT_ID) {
            Err(rustix::io::Errno::NOSYS) => Ok(0),
            found => Ok(found?.stx_mnt_id),
        }
    }

    pub(super) fn link_target(&self) -> io::Result<PathBuf> {
        Ok(OsString::from_vec(rustix::fs::readlinkat(&self.file, "", Vec::new())?.into_bytes()).into())
    }

    pub(crate) fn identity(&self) -> Identity {
        let born = self.metadata.created().ok().and_then(|time| time.duration_since(UNIX_EPOCH).ok());
        Identity { inode: self.metadata.ino(), born }
    }

    pub(crate) fn is(&self, wanted: Identity) -> bool {
        let found = self.identity();
        let is_born_alike = found.born.is_some() && found.born == wanted.born;
        found == wanted || (self.is_stored && is_born_alike && !self.is_whiteout())
    }

    /// Whether the entry is a whiteout, by which an overlay's layer notes that a file of the image is gone.
    fn is_whiteout(&self) -> bool {
        self.is_stored && self.metadata.file_type().is_char_device() && self.metadata.rdev() == 0
    }

    pub(crate) fn mode(&self) -> u32 {
        self.metadata.mode() & 0o7777
    }

    pub(crate) fn handle(&self) -> PathBuf {
        format!("/proc/self/fd/{}", self.file.as_raw_fd()).into()
    }

    pub(crate) fn set_mode(&self, mode: u32) -> io::Result<()> {
        fs::set_permissions(self.handle(), Permissions::from_mode(mode))
    }

    pub(crate) fn open(&self, options: &fs::OpenOptions) -> io::Result<File> {
        match self.metadata.is_file() {
            true => options.open(self.handle()),
            false => Err(io::Error::other("it is not a regular file")),
        }
    }
}
