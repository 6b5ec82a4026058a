//! A file with a name that a person chose, which must be removed later and only if it is still ours.
//!
//! It is known by a random mark in its first line. Unlike an inode number, the mark can be put on
//! record before the file exists, and is not handed to the next file that someone makes.

use std::fs::{self, File};
use std::io::{self, ErrorKind, Read, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct MarkedFile {
    pub(crate) path: PathBuf,
    mark: String,
}

impl MarkedFile {
    /// Chooses the mark, and makes nothing yet.
    pub(super) fn at(path: PathBuf) -> io::Result<Self> {
        let mut bits = [0; 16];
        super::noise(&mut bits)?;
        Ok(Self { path, mark: format!(".squall-{:032x}", u128::from_le_bytes(bits)) })
    }

    /// The file is named after its mark until it holds it, so it can be recognised at every moment.
    pub(super) fn create(&self) -> io::Result<File> {
        let folder = self.path.parent().ok_or(ErrorKind::NotFound)?;
        let mut draft = tempfile::Builder::new().prefix(&self.mark).rand_bytes(0).tempfile_in(folder)?;
        draft.as_file_mut().write_all(self.first_line().as_bytes())?;
        // After a power cut the name must not be there without the mark.
        draft.as_file().sync_data()?;
        draft.persist_noclobber(&self.path).map_err(|failed| failed.error)
    }

    pub(crate) fn remove(&self) -> io::Result<()> {
        remove_if_there(&self.path.with_file_name(&self.mark))?;
        match self.is_ours() {
            Ok(true) => remove_if_there(&self.path),
            Err(error) if !is_absence(&error) => Err(error),
            _ => Ok(()),
        }
    }

    fn is_ours(&self) -> io::Result<bool> {
        if !fs::symlink_metadata(&self.path)?.is_file() {
            return Ok(false);
        }
        let file =
            File::options().read(true).custom_flags(libc::O_NOFOLLOW | libc::O_NONBLOCK).open(&self.path)?;
        let (expected, mut found) = (self.first_line(), Vec::new());
        file.take(expected.len() as u64).read_to_end(&mut found)?;
        Ok(found == expected.as_bytes())
    }

    fn first_line(&self) -> String {
        format!("{}\n", self.mark)
    }
}

fn is_absence(error: &io::Error) -> bool {
    matches!(error.kind(), ErrorKind::NotFound | ErrorKind::NotADirectory)
}

fn remove_if_there(path: &Path) -> io::Result<()> {
    // Looked at first, because a read-only filesystem refuses even to remove what is not there.
    match fs::symlink_metadata(path).and_then(|_| fs::remove_file(path)) {
        Err(error) if is_absence(&error) => Ok(()),
        removed => removed,
    }
}
