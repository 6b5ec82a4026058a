//! Where a disk fault puts its file, and how much room the filesystem there has.

use std::ffi::OsStr;
use std::fs::{self, File};
use std::io::{self, ErrorKind};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use rustix::fs::{Access, access, statfs, statvfs};
use serde::{Deserialize, Serialize};
use squall_core::fault::Site;
use squall_core::secrets::Text;
use squall_core::units::Size;
use squall_core::words::{printable, quote};
use squall_core::{Error, failed};

use super::folder::{Folder, is_absence};
use super::storage::Storage;
use crate::io_error::{blocking, cannot};
use crate::linux::cgroup::Memory;
use crate::linux::container::Container;
use crate::params::amount::Level;

/// The space left free on the journal's filesystem, so that the undo can be recorded.
pub(crate) const RESERVE: Size = Size::megabytes(2);

#[derive(Serialize, Deserialize)]
pub(crate) struct DiskTarget {
    /// The container in which the paths apply. `None` means this machine.
    pub(crate) container: Option<Container>,
    /// The real path of an existing folder, with no symlinks in it.
    pub(crate) folder: PathBuf,
    /// The file to create in the folder, if `path` named one.
    pub(crate) new_file: Option<PathBuf>,
    pub(crate) holds_journal: bool,
    /// Whether the filesystem is a tmpfs, whose files count against memory.
    pub(crate) in_memory: bool,
    /// How full the filesystem was when the fault was planned.
    pub(crate) level: Level,
}

impl DiskTarget {
    pub(crate) async fn find(path: Option<&Text>, site: &Site) -> Result<Self, Error> {
        let path = match site.scope.container {
            Some(_) => inside(path),
            None => expand(path).map(|path| site.folder.join(path)),
        };
        let path = path?;
        let container = Container::unpaused(site).await?;
        let state = site.resources.state_folder.clone();

        let look = move || {
            let container = container.as_ref();
            Self::look(container, &path, state.as_deref()).map_err(|why| match claim_on(container, &path) {
                Some(claim) => why.with_kind(squall_core::ErrorKind::Occupied { claim }),
                None => why,
            })
        };
        blocking(look).await
    }

    /// The claim on the new file, if there is one.
    pub(crate) fn claim(&self) -> Option<String> {
        claim_on(self.container.as_ref(), self.new_file.as_deref()?)
    }

    fn look(container: Option<&Container>, path: &Path, state: Option<&Path>) -> Result<Self, Error> {
        let (opened, name) = split(container, path)?;
        let folder = opened.real_path(container).map_err(cannot(format!("use {}", shown(path))))?;
        let failed = cannot::<io::Error>(format!("use the folder {}", shown(&folder)));
        let handle = opened.handle();
        if folder.to_str().is_none() {
            return Err(failed!("the name of {} is not UTF-8; choose another `path`", shown(&folder)));
        }
        access(&handle, Access::WRITE_OK | Access::EXEC_OK).map_err(|error| failed(error.into()))?;
        let level = level_of(&handle).map_err(&failed)?;
        let in_memory = is_in_memory(&handle);
        if level.total == 0 {
            return Err(failed!("the filesystem of {} has no size; choose another `path`", shown(&folder)));
        }
        Ok(Self {
            container: container.cloned(),
            new_file: name.map(|name| folder.join(name)),
            folder,
            holds_journal: holds_journal(&handle, state),
            in_memory,
            level,
        })
    }

    /// The filesystem's name in messages, such as "the filesystem of `/var`".
    pub(crate) fn filesystem(&self) -> String {
        format!("the filesystem of {}", shown(&self.folder))
    }

    /// Describes the file and its filesystem for a plan.
    pub(crate) fn describe(&self) -> String {
        let file = self
            .new_file
            .as_ref()
            .map_or("an unlinked file".into(), |file| format!("the new file {}", shown(file)));
        let free = Size(self.level.free());
        let total = Size(self.level.total);
        let mut text = format!("{file} on {}, which has {free} of {total} free", self.filesystem());
        if self.in_memory {
            text += "; it is a tmpfs, and counts against memory";
        }
        if self.holds_journal {
            text += &format!("; {RESERVE} stays free for Squall's journal");
        }
        text
    }

    fn open(&self) -> io::Result<Folder> {
        Folder::open(self.container.as_ref(), &self.folder)
    }

    pub(crate) fn measure(&self) -> Result<Level, Error> {
        self.open()
            .and_then(|folder| level_of(&folder.handle()))
            .map_err(cannot(format!("measure {}", self.filesystem())))
    }

    /// The bytes that may be taken before the journal's reserve is reached. `None` if the journal is on another
    /// filesystem.
    pub(crate) fn room_before_reserve(&self) -> Result<Option<u64>, Error> {
        self.holds_journal.then(|| Ok(self.measure()?.free().saturating_sub(RESERVE.0))).transpose()
    }

    /// The memory that files count against, if the filesystem is a tmpfs.
    pub(crate) fn memory(&self) -> Result<Option<Memory>, Error> {
        self.in_memory.then(|| Memory::find(self.container.as_ref())).transpose()
    }

    /// The host paths that still reach the new file after its container has stopped. A tmpfs may have none.
    pub(crate) fn storage(&self) -> Result<Vec<Storage>, Error> {
        let (Some(container), Some(file)) = (&self.container, &self.new_file) else { return Ok(Vec::new()) };
        let found = Storage::find(container, &self.folder).unwrap_or_default();
        // A pod's agent ends with the container, and the pod's volumes do not, even in memory.
        let can_remove = !container.in_our_pod && (self.in_memory || !found.is_empty());
        can_remove.then_some(found).ok_or_else(|| {
            failed!(
                "{} could not be removed if {} stopped; set `path` to a folder",
                shown(file),
                container.describe()
            )
        })
    }

    /// A file with no name, which the kernel frees when it is closed: `O_TMPFILE`, or made and unlinked.
    pub(crate) fn unlinked_file(&self) -> Result<File, Error> {
        let made = self.open().and_then(|folder| tempfile::tempfile_in(folder.handle()));
        made.map_err(cannot(format!("make a file in {}", shown(&self.folder))))
    }
}

pub(crate) fn shown(path: &Path) -> String {
    format!("`{}`", printable(&path.to_string_lossy()))
}

pub(crate) fn expand(path: Option<&Text>) -> Result<PathBuf, Error> {
    let Some(path) = path.map(Text::expose) else { return Ok(std::env::temp_dir()) };
    let Some(rest) = path.strip_prefix('~') else { return Ok(path.into()) };
    let home = std::env::home_dir()
        .ok_or_else(|| failed!("there is no home folder for `~`; write `path` in full"))?;
    Ok(home.join(rest.trim_start_matches('/')))
}

/// Resolves a path in a container. It must be absolute, since Squall knows no current or home folder there.
pub(crate) fn inside(path: Option<&Text>) -> Result<PathBuf, Error> {
    match path {
        None => Ok("/tmp".into()),
        Some(path) if path.expose().starts_with('/') => Ok(path.expose().into()),
        Some(path) => Err(failed!(
            "{} is relative; in a container, write `path` in full, from `/`",
            quote(path.written())
        )),
    }
}

/// The claim on a file, by its real path. `None` if the file's folder does not exist.
fn claim_on(container: Option<&Container>, file: &Path) -> Option<String> {
    let folder = Folder::open(container, folder_of(file)?).ok()?.real_path(container).ok()?;
    let inside = container.map(|container| format!(" in {}", container.describe())).unwrap_or_default();
    Some(format!("file:{}{inside}", folder.join(file.file_name()?).display()))
}

fn folder_of(file: &Path) -> Option<&Path> {
    file.parent().map(|folder| if folder.as_os_str().is_empty() { Path::new(".") } else { folder })
}

/// An existing folder, and the name of a new file in it if the path gives one.
fn split<'a>(container: Option<&Container>, path: &'a Path) -> Result<(Folder, Option<&'a OsStr>), Error> {
    let unusable = cannot::<io::Error>(format!("use {}", shown(path)));
    match Folder::open(container, path) {
        Ok(folder) => return Ok((folder, None)),
        Err(error) if is_absence(&error) => {}
        Err(error) => return Err(unusable(error)),
    }
    let missing =
        |folder| failed!("there is no folder {}", shown(folder)).with_help("make it, or correct `path`");
    let text = path.to_string_lossy();
    let names_folder = text.ends_with('/') || text.ends_with("/.");
    let (folder, name) =
        folder_of(path).zip(path.file_name()).filter(|_| !names_folder).ok_or_else(|| missing(path))?;
    let folder = Folder::open(container, folder).map_err(|error| match error.kind() {
        ErrorKind::NotFound => missing(folder),
        _ => unusable(error),
    })?;
    match fs::symlink_metadata(folder.handle().join(name)) {
        Ok(_) => Err(failed!("{} already exists and is not a folder, so it is left alone", shown(path))
            .with_help("set `path` to a folder")),
        Err(error) if error.kind() == ErrorKind::NotFound => Ok((folder, Some(name))),
        Err(error) => Err(unusable(error)),
    }
}

/// How full a folder's filesystem is. As in `df`, the blocks that only root may use are no part of the total.
fn level_of(folder: &Path) -> io::Result<Level> {
    let counts = statvfs(folder)?;
    let used = counts.f_blocks.saturating_sub(counts.f_bfree).saturating_mul(counts.f_frsize);
    Ok(Level { used, total: used.saturating_add(counts.f_bavail.saturating_mul(counts.f_frsize)) })
}

/// Whether a folder takes its space from the filesystem of Squall's state folder.
pub(crate) fn holds_journal(folder: &Path, state: Option<&Path>) -> bool {
    let state = state.and_then(|state| state.ancestors().find(|folder| folder.exists()));
    state.is_some_and(|state| {
        is_same_device(folder, state) || (!is_in_memory(folder) && has_same_blocks(folder, state))
    })
}

fn is_in_memory(folder: &Path) -> bool {
    statfs(folder).is_ok_and(|filesystem| filesystem.f_type == libc::TMPFS_MAGIC)
}

fn is_same_device(one: &Path, other: &Path) -> bool {
    matches!((one.metadata(), other.metadata()), (Ok(one), Ok(other)) if one.dev() == other.dev())
}

/// Whether two paths share their blocks, as an overlay or a btrfs subvolume does despite a device number of its own.
fn has_same_blocks(one: &Path, other: &Path) -> bool {
    let blocks = |path| statvfs(path).ok().map(|counts| (counts.f_blocks, counts.f_bfree));
    // Someone may write between the two looks.
    (0..5).any(|_| blocks(one).is_some_and(|first| Some(first) == blocks(other)))
}
