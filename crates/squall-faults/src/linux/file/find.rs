//! Resolves the path that a person wrote to a location that a fault may change.

use std::any::Any;
use std::fs::{self, Metadata};
use std::io::{self, ErrorKind};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use rustix::fs::{AtFlags, CWD, StatxAttributes, StatxFlags, statfs, statx};
use squall_core::Cause;
use squall_core::fault::{Plan, Site};
use squall_core::secrets::Text;
use squall_core::{Error, failed};

use super::location::{Entry, Location};
use crate::io_error::{blocking, cannot};
use crate::linux::container::Container;
use crate::linux::disk::folder::Folder;
use crate::linux::disk::storage::Storage;
use crate::linux::disk::target::{expand, inside, shown};

pub(crate) struct FileTarget {
    pub(crate) location: Location,
    /// The parent folders that do not exist, outermost first.
    pub(crate) missing: Vec<Location>,
    /// The metadata of whatever is at the path, if anything is.
    pub(crate) metadata: Option<Metadata>,
    /// The device of the nearest parent folder that exists.
    device: u64,
    /// The mount that this folder is on.
    mount: u64,
    /// The inode of that folder.
    inode: u64,
}

/// Tells a path on one filesystem from every other, whichever container sees it and wherever that has it mounted.
#[derive(PartialEq)]
pub(crate) struct Place {
    device: u64,
    inode: u64,
    names: Vec<String>,
}

impl FileTarget {
    pub(crate) async fn at(path: &Text, site: &Site) -> Result<Self, Error> {
        Self::look_up(resolve(path, site)?, site).await
    }

    pub(crate) async fn within(folder: &Text, name: &str, site: &Site) -> Result<Self, Error> {
        Self::look_up(resolve(folder, site)?.join(name), site).await
    }

    async fn look_up(path: PathBuf, site: &Site) -> Result<Self, Error> {
        let container = Container::of(site).await?;
        let state = site.resources.state_folder.clone();
        let look = move || {
            let found = Self::look(container, &path, state.as_deref());
            found.map_err(cannot(format!("use {}", shown(&path))))
        };
        blocking(look).await
    }

    fn look(container: Option<Container>, path: &Path, state: Option<&Path>) -> io::Result<Self> {
        let refuse = |why: &str| Err(io::Error::other(why));
        let (opened, names) = nearest_folder(container.as_ref(), path)?;
        let folder = opened.real_path(container.as_ref())?;
        if folder.to_str().is_none() {
            return refuse("the name of its folder is not UTF-8");
        }
        let filesystem = statfs(opened.handle())?;
        let in_memory = filesystem.f_type == libc::TMPFS_MAGIC;
        if filesystem.f_blocks == 0 && !in_memory {
            return refuse("it is on a special filesystem; name an ordinary file");
        }
        let storage = match &container {
            Some(container) => storage_of(container, &folder, in_memory)?,
            None => Vec::new(),
        };
        let mut location =
            Location { container, folder, name: names[0].clone(), storage, ancestors: Vec::new() };
        let mut missing = Vec::new();
        let entry = location.entry()?;
        if let Some(state) = state
            && touches_state(&location, entry.as_ref(), &names, state)
        {
            return refuse(
                "that would touch Squall's state folder, which holds the undo; choose another path",
            );
        }
        if let Some(entry) = &entry {
            let kind = entry.metadata.file_type();
            if names.len() > 1 {
                return refuse("a symlink on the way to it leads nowhere");
            } else if !(kind.is_file() || kind.is_dir() || kind.is_symlink()) {
                return refuse("it is a special file (a device, pipe or socket); name an ordinary file");
            } else if location.container.is_some() && is_mount_point(&opened.handle().join(&location.name)) {
                return refuse(match location.is_in_pod() {
                    true => "it is a mount point, which cannot be changed from inside its pod",
                    false => "it is a mount point; name its source on the host instead",
                });
            }
        }
        for name in &names[1..] {
            let child = location.child(name);
            missing.push(std::mem::replace(&mut location, child));
        }
        let parent = Entry::at(&opened.handle().join("."))?;
        let (device, inode, mount) = (parent.metadata.dev(), parent.metadata.ino(), parent.mount()?);
        Ok(Self { location, missing, metadata: entry.map(|entry| entry.metadata), device, mount, inode })
    }

    /// Whether a rename can take an entry from here to there. It cannot leave its filesystem, or even its mount.
    pub(crate) fn can_rename_to(&self, other: &Self) -> bool {
        (self.device, self.mount) == (other.device, other.mount)
    }

    /// The file that a plan's target is, or that it moves. `None` for a kind that changes no file.
    pub(crate) fn of_plan(target: &dyn Any) -> Option<&Self> {
        target.downcast_ref().or_else(|| target.downcast_ref::<(Self, Self)>().map(|(from, _)| from))
    }

    pub(crate) fn place(&self) -> Place {
        let names = self.missing.iter().chain([&self.location]).map(|each| each.name.clone()).collect();
        Place { device: self.device, inode: self.inode, names }
    }

    /// The error for a path that is not in the state that the fault needs, perhaps because another run has changed it.
    pub(crate) fn wrong_state(&self, why: &str, help: &str) -> Error {
        Error::occupied(self.location.claim(), format!("{} {why}", self.location)).with_help(help)
    }

    pub(crate) fn existing(&self) -> Result<&Metadata, Error> {
        self.metadata
            .as_ref()
            .ok_or_else(|| self.wrong_state("does not exist", "correct `path`").because(Cause::NoSuchFile))
    }

    pub(crate) fn refuse_symlink(&self) -> Result<(), Error> {
        match self.metadata.as_ref().is_some_and(Metadata::is_symlink) {
            true => Err(self.wrong_state("is a symlink", "set `path` to what it leads to")),
            false => Ok(()),
        }
    }

    pub(crate) fn require_folder(&self, help: &str) -> Result<(), Error> {
        match self.missing.first() {
            Some(folder) => Err(failed!("there is no folder {folder}; {help}")),
            None => Ok(()),
        }
    }

    pub(crate) fn plan(self, verb: &str) -> Plan<Self> {
        let description = format!("{verb} {}", self.location);
        let claims = vec![self.location.claim()];
        let needs = self.location.container.iter().map(Container::need).collect();
        Plan { claims, needs, ..Plan::new(self, description) }
    }
}

/// The ways to a container's folder that remain once the container has stopped. It fails if an undo would need one.
fn storage_of(container: &Container, folder: &Path, in_memory: bool) -> io::Result<Vec<Storage>> {
    if container.in_our_pod {
        return Storage::find_in_pod(container, folder).ok_or(io::Error::other(
            "in a pod, a file fault needs the container's own files, `/dev/shm`, or a writable `emptyDir` or volume \
             claim, since elsewhere it could not be undone if the container stopped",
        ));
    }
    match Storage::find(container, folder).unwrap_or_default() {
        storage if storage.is_empty() && !in_memory => Err(io::Error::other(
            "its storage cannot be seen from here, so it could not be put back if the container stopped",
        )),
        storage => Ok(storage),
    }
}

fn resolve(path: &Text, site: &Site) -> Result<PathBuf, Error> {
    match site.scope.container {
        Some(_) => inside(Some(path)),
        None => expand(Some(path))
            .and_then(|path| std::path::absolute(site.folder.join(path)).map_err(cannot("use the path"))),
    }
}

/// The innermost folder above `path` that exists, and the one or more names that lead from it to `path`.
fn nearest_folder(container: Option<&Container>, mut path: &Path) -> io::Result<(Folder, Vec<String>)> {
    let mut names = Vec::new();
    loop {
        let (folder, name) =
            path.parent().zip(path.file_name().and_then(|name| name.to_str())).ok_or_else(|| {
                io::Error::other("it must end in a name, and have no `..` after a missing folder")
            })?;
        names.insert(0, name.to_owned());
        match Folder::open(container, folder) {
            Err(error) if error.kind() == ErrorKind::NotFound => path = folder,
            opened => return Ok((opened?, names)),
        }
    }
}

/// Whether the path is Squall's state folder, or lies in or above it, even through a mount.
fn touches_state(first: &Location, entry: Option<&Entry>, names: &[String], state: &Path) -> bool {
    let state = std::path::absolute(state).unwrap_or_else(|_| state.to_owned());
    let real = fs::canonicalize(&state).or_else(|_| {
        let (folder, names) = nearest_folder(None, &state)?;
        Ok::<_, io::Error>(folder.real_path(None)?.join(names.join("/")))
    });
    let real = real.unwrap_or_else(|_| state.clone());
    let is_at = |metadata: &Metadata, path: &Path| {
        fs::symlink_metadata(path)
            .is_ok_and(|other| (other.dev(), other.ino()) == (metadata.dev(), metadata.ino()))
    };
    let is_above = entry.is_some_and(|entry| {
        real.ancestors().chain(state.ancestors()).any(|above| is_at(&entry.metadata, above))
    });
    let is_inside = first.folder.ancestors().any(|folder| {
        let opened = Folder::open(first.container.as_ref(), folder);
        opened.is_ok_and(|opened| fs::metadata(opened.handle()).is_ok_and(|metadata| is_at(&metadata, &real)))
    });
    let path = first.folder.join(names.join("/"));
    is_above
        || is_inside
        || (first.container.is_none() && (path.starts_with(&real) || real.starts_with(&path)))
}

fn is_mount_point(path: &Path) -> bool {
    statx(CWD, path, AtFlags::SYMLINK_NOFOLLOW, StatxFlags::empty())
        .is_ok_and(|found| found.stx_attributes.contains(StatxAttributes::MOUNT_ROOT))
}
