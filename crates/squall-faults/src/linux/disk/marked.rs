//! A file with a name that a person chose, which must be removed later and only if it is still ours.
//!
//! It is known by a random mark in its first line. Unlike an inode number, the mark can be put on
//! record before the file exists, and is not handed to the next file that someone makes.

use std::fs::{self, File};
use std::io::{self, ErrorKind, Read, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use super::folder::{Folder, is_absence};
use super::storage::Storage;
use crate::linux::container::Container;

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct MarkedFile {
    pub(crate) path: PathBuf,
    mark: String,
    /// The container in which the path applies. `None` means this machine.
    container: Option<Container>,
    #[serde(default)]
    storage: Vec<Storage>,
}

impl MarkedFile {
    /// Chooses the mark, and makes nothing yet.
    pub(crate) fn at(path: PathBuf, container: Option<Container>, storage: Vec<Storage>) -> io::Result<Self> {
        let mut bits = [0; 16];
        super::fill_random(&mut bits)?;
        Ok(Self { path, mark: format!(".squall-{:032x}", u128::from_le_bytes(bits)), container, storage })
    }

    /// Creates the file. It is named after its mark until it contains the mark, so an undo can always recognise it.
    pub(crate) fn create(&self) -> io::Result<File> {
        let folder = self.folder()?;
        let mut draft =
            tempfile::Builder::new().prefix(&self.mark).rand_bytes(0).tempfile_in(folder.handle())?;
        draft.as_file_mut().write_all(self.first_line().as_bytes())?;
        // After a power cut the name must not be there without the mark.
        draft.as_file().sync_data()?;
        draft.persist_noclobber(self.path_in(&folder)?).map_err(|failed| failed.error)
    }

    fn folder(&self) -> io::Result<Folder> {
        Folder::open(self.container.as_ref(), self.path.parent().ok_or(ErrorKind::NotFound)?)
    }

    fn path_in(&self, folder: &Folder) -> io::Result<PathBuf> {
        Ok(folder.handle().join(self.path.file_name().ok_or(ErrorKind::NotFound)?))
    }

    pub(crate) fn remove(&self) -> io::Result<()> {
        let removed = self.remove_from(self.folder());
        if self.container.as_ref().and_then(Container::loss).is_none() {
            return removed;
        }
        self.storage.iter().try_for_each(|storage| self.remove_from(storage.open()))
    }

    fn remove_from(&self, folder: io::Result<Folder>) -> io::Result<()> {
        let removed = folder.and_then(|folder| {
            remove_if_there(&folder.handle().join(&self.mark))?;
            let path = self.path_in(&folder)?;
            if self.is_at(&path)? { remove_if_there(&path) } else { Ok(()) }
        });
        removed.or_else(|error| if is_absence(&error) { Ok(()) } else { Err(error) })
    }

    fn is_at(&self, path: &Path) -> io::Result<bool> {
        if !fs::symlink_metadata(path)?.is_file() {
            return Ok(false);
        }
        let file = File::options().read(true).custom_flags(libc::O_NOFOLLOW | libc::O_NONBLOCK).open(path)?;
        let expected = self.first_line();
        let mut found = Vec::new();
        file.take(expected.len() as u64).read_to_end(&mut found)?;
        Ok(found == expected.as_bytes())
    }

    fn first_line(&self) -> String {
        format!("{}\n", self.mark)
    }
}

fn remove_if_there(path: &Path) -> io::Result<()> {
    // Looked at first, because a read-only filesystem refuses even to remove what is not there.
    match fs::symlink_metadata(path).and_then(|_| fs::remove_file(path)) {
        Err(error) if is_absence(&error) => Ok(()),
        removed => removed,
    }
}
