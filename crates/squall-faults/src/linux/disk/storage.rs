//! Where this machine keeps a container's folder, which is the only way to it once the container has stopped.

use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::{fs, io};

use procfs::process::Process;
use serde::{Deserialize, Serialize};
use squall_core::fault::Neighbour;

use super::folder::Folder;
use crate::linux::container::Container;

/// All containers of a pod share this folder, and it outlives each of them.
const POD_MEMORY: &str = "/dev/shm";

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Storage {
    /// A mount point of this machine, or an overlay's upper layer.
    base: PathBuf,
    /// The rest of the path. The container may control it, so no symlink in it is followed.
    below: PathBuf,
}

impl Storage {
    /// The mounts that show `folder`, which is a real path in the container, and then its overlay's layer.
    pub(crate) fn find(container: &Container, folder: &Path) -> Option<Vec<Self>> {
        let identity = |folder: io::Result<Folder>| {
            let folder = folder.ok()?;
            fs::metadata(folder.handle()).ok().map(|found| (found.dev(), found.ino()))
        };
        let wanted = identity(Folder::open(Some(container), folder))?;
        let theirs = Process::new(container.init.pid).ok()?.mountinfo().ok()?;
        let holders = theirs.iter().filter(|mount| folder.starts_with(&mount.mount_point));
        let holder = holders.max_by_key(|mount| mount.mount_point.components().count())?;
        let in_filesystem = Path::new(&holder.root).join(folder.strip_prefix(&holder.mount_point).ok()?);
        let under = |base: &Path, root: &str| {
            Some(Self { base: base.to_owned(), below: in_filesystem.strip_prefix(root).ok()?.to_owned() })
        };
        let ours = Process::myself().ok()?.mountinfo().ok()?;
        let mounts = ours.iter().filter(|mount| mount.majmin == holder.majmin);
        let mounts = mounts.filter_map(|mount| under(&mount.mount_point, &mount.root));
        let layer = holder.super_options.get("upperdir").and_then(Option::as_deref).map(Path::new);
        let layer =
            layer.filter(|layer| layer.is_absolute() && layer.is_dir()).and_then(|layer| under(layer, "/"));
        // An overlay is unmounted when its container stops, so its mount alone is of no use.
        if holder.fs_type == "overlay" && layer.is_none() {
            return None;
        }
        Some(mounts.filter(|storage| identity(storage.open()) == Some(wanted)).take(4).chain(layer).collect())
    }

    /// Like `find`, for a container in the agent's pod. It gives the agent's own mount of the volume that holds
    /// `folder`, or nothing for the container's own layer, which is thrown away when the container stops. `None` means
    /// that the folder is on some other mount.
    pub(crate) fn find_in_pod(container: &Container, folder: &Path) -> Option<Vec<Self>> {
        let mounts = Process::new(container.init.pid).ok()?.mountinfo().ok()?;
        let mut holders =
            mounts.iter().map(|mount| &mount.mount_point).filter(|point| folder.starts_with(point));
        if holders.all(|point| point == Path::new("/")) {
            return Some(Vec::new());
        }
        let is_volume = |storage: &Self| {
            storage.base.parent() == Some(Path::new(Neighbour::VOLUMES))
                || storage.base == Path::new(POD_MEMORY)
        };
        Self::find(container, folder)?.into_iter().find(is_volume).map(|storage| vec![storage])
    }

    pub(crate) fn base(&self) -> &Path {
        &self.base
    }

    /// The storage of the subfolder with this name.
    pub(crate) fn join(&self, name: &str) -> Self {
        Self { base: self.base.clone(), below: self.below.join(name) }
    }

    pub(crate) fn open(&self) -> io::Result<Folder> {
        Folder::below(&self.base, &self.below)
    }
}
