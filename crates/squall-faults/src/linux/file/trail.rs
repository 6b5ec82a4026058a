//! Finds a file again after it, or a folder above it, was renamed within its own folder.

use std::os::unix::fs::DirEntryExt;
use std::path::{Path, PathBuf};

use super::spot::{Identity, Spot};

const MOST_SIBLINGS: usize = 100_000;

impl Spot {
    /// Notes which folders lead to it now.
    pub(super) fn lay_trail(&mut self) {
        let mut folder = PathBuf::from("/");
        let identify = |name: String| {
            let step = self.at(&folder, &name);
            folder.push(name);
            Some(step.entry().ok()??.identity())
        };
        self.trail = self.folder_names().map_while(identify).collect();
    }

    /// In the folders of its trail, whatever they are called by now.
    pub(super) fn retraced(&self) -> Self {
        if self.has_stopped() {
            return self.clone();
        }
        let folder = self.folder_names().enumerate().fold(PathBuf::from("/"), |folder, (depth, name)| {
            let renamed =
                self.trail.get(depth).and_then(|identity| self.at(&folder, &name).renamed(*identity));
            folder.join(renamed.map_or(name, |spot| spot.name))
        });
        Self { folder, ..self.clone() }
    }

    /// Where the file is in this folder, unless it is still here or nowhere.
    pub(super) fn renamed(&self, identity: Identity) -> Option<Self> {
        let holds_it =
            |spot: &Self| spot.entry().is_ok_and(|entry| entry.is_some_and(|entry| entry.is(identity)));
        if holds_it(self) {
            return None;
        }
        let siblings = self.reach(|path| path.parent().unwrap_or(path).read_dir()).ok()?;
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
