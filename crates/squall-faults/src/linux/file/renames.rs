//! Finds a file again after it, or a folder above it, was renamed within its own folder.

use std::os::unix::fs::DirEntryExt;
use std::path::{Path, PathBuf};

use super::location::{Identity, Location};

const MOST_SIBLINGS: usize = 100_000;

impl Location {
    /// Records the identity of each parent folder, so that the undo can follow a rename.
    pub(crate) fn record_ancestors(&mut self) {
        let mut folder = PathBuf::from("/");
        let identify = |name: String| {
            let step = self.at(&folder, &name);
            folder.push(name);
            Some(step.entry().ok()??.identity())
        };
        self.ancestors = self.folder_names().map_while(identify).collect();
    }

    /// The same location, under the names that its recorded parent folders have now.
    pub(crate) fn follow_renames(&self) -> Self {
        if self.has_stopped() {
            return self.clone();
        }
        let folder = self.folder_names().enumerate().fold(PathBuf::from("/"), |folder, (depth, name)| {
            let renamed =
                self.ancestors.get(depth).and_then(|identity| self.at(&folder, &name).renamed(*identity));
            folder.join(renamed.map_or(name, |location| location.name))
        });
        Self { folder, ..self.clone() }
    }

    /// The file's new location, if it has been renamed within this folder.
    pub(crate) fn renamed(&self, identity: Identity) -> Option<Self> {
        let holds_it = |location: &Self| {
            location.entry().is_ok_and(|entry| entry.is_some_and(|entry| entry.is(identity)))
        };
        if holds_it(self) {
            return None;
        }
        let siblings = self.with_path(|path| path.parent().unwrap_or(path).read_dir()).ok()?;
        let alike = siblings.take(MOST_SIBLINGS).flatten().filter(|sibling| sibling.ino() == identity.inode);
        let names = alike.filter_map(|sibling| sibling.file_name().into_string().ok());
        names.map(|name| Self { name, ..self.clone() }).find(holds_it)
    }

    fn folder_names(&self) -> impl Iterator<Item = String> {
        self.folder.iter().skip(1).map(|name| name.to_string_lossy().into_owned())
    }

    fn at(&self, folder: &Path, name: &str) -> Self {
        Self { folder: folder.to_owned(), name: name.to_owned(), ..self.clone() }
    }
}
