//! Takes back one step of a file fault, and leaves alone whatever someone else has done since.

use std::fs::File;
use std::io::{self, ErrorKind, Read};

use async_trait::async_trait;
use serde::{Deserialize, Serialize};
use squall_core::fault::{Injection, Undo, UndoAction};
use squall_core::{Error, failed};

use super::lines::{Lines, is_open_for_writing};
use super::location::{Entry, Identity, Location};
use super::tree;
use crate::io_error::{blocking, io_failure};
use crate::linux::script::patch::Patch;

/// The set-group-ID bit, which the kernel drops silently for a user outside the file's group.
const SET_GROUP: u32 = 0o2000;

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Restore {
    #[serde(rename = "spot")]
    pub(crate) location: Location,
    pub(crate) change: Change,
}

#[derive(Clone, Serialize, Deserialize)]
pub(crate) enum Change {
    /// A file or folder was created under this hidden name, in the same folder.
    Drafted {
        name: String,
    },
    /// A file or folder was created. `content` is `None` for a folder.
    Made {
        identity: Identity,
        content: Option<String>,
        may_stay: bool,
    },
    /// The entry was moved. `identity` is `None` if its new name is a hidden one, which nobody else uses.
    Moved {
        to: Box<Location>,
        identity: Option<Identity>,
    },
    Mode {
        identity: Identity,
        before: u32,
        during: u32,
    },
    Appended(Lines),
    /// A copy is being made under this hidden name, in the same folder.
    Copying {
        name: String,
    },
    Copied(Duplicate),
    /// Code was added to a script.
    Patched(Patch),
}

impl Change {
    /// The second location that the undo uses.
    fn other_end(&mut self) -> Option<&mut Location> {
        match self {
            Self::Moved { to, .. } => Some(to),
            Self::Copied(copy) => Some(&mut copy.original),
            _ => None,
        }
    }
}

/// A whole copy of a file or folder that is on another filesystem.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Duplicate {
    pub(super) identity: Identity,
    pub(super) fingerprint: u64,
    /// The hidden name under which the copy was made.
    pub(super) draft: String,
    pub(super) original: Box<Location>,
    pub(super) original_identity: Identity,
}

impl Duplicate {
    /// Removes the copy under its hidden name, so that no part of it is ever seen under its own.
    fn discard(&self, location: &Location) -> io::Result<()> {
        let draft = Location { name: self.draft.clone(), ..location.clone() };
        if let Some(copy) = location.entry()?.filter(|entry| entry.is(self.identity)) {
            self.check_spare(&copy)?;
            location.rename(&draft)?;
        }
        remove_tree(&draft)
    }

    /// Fails if the copy may hold something that the original does not.
    fn check_spare(&self, copy: &Entry) -> io::Result<()> {
        let home = self.original.follow_renames();
        let home = home.renamed(self.original_identity).filter(|found| !found.is_hidden()).unwrap_or(home);
        if !home.is_discarded() && !home.entry()?.is_some_and(|entry| entry.is(self.original_identity)) {
            return Err(io::Error::other("the original is not back, so its copy is kept"));
        }
        if tree::fingerprint(copy)? != self.fingerprint || tree::has_a_writer(copy)? {
            return Err(io::Error::other("someone else has written to it, or is about to, so it is kept"));
        }
        Ok(())
    }
}

fn remove_tree(location: &Location) -> io::Result<()> {
    location.entry()?.map_or(Ok(()), |_| location.with_path(tree::remove))
}

#[async_trait]
impl UndoAction for Restore {
    const NAME: &'static str = "file.restore/1";

    async fn carry_out(&self, injection: Injection) -> Result<(), Error> {
        let mut restore = self.clone();
        if let Some(volume) = self.location.pod_volume().filter(|volume| !volume.is_dir()) {
            return Err(failed!("the agent has no volume at {}", volume.display()));
        }
        // If the container runs again, its overlay's layer must not be changed directly.
        // A pod's container is never started again, but replaced, so its volumes are all that is left of it.
        if let Some(container) = self.location.container.as_ref().filter(|_| self.location.has_stopped())
            && !container.in_our_pod
            && let Some(restarted) = container.restarted().await?
        {
            if self.location.storage.is_empty() {
                // Its tmpfs went with its last life.
                return Ok(());
            }
            if let Some(other) = restore.change.other_end().filter(|other| !other.storage.is_empty()) {
                other.container = Some(restarted.clone());
            }
            restore.location.container = Some(restarted);
        }
        blocking(move || restore.take_back(injection).map_err(io_failure)).await
    }
}

impl Restore {
    pub(crate) fn record(&self, claims: Vec<String>) -> Undo {
        let location = &self.location;
        let (change, by_hand) = match &self.change {
            Change::Copied(copy) => (
                format!("{location} is a copy of {}", copy.original),
                format!("save what you need of {location}, and remove it"),
            ),
            Change::Drafted { name } | Change::Copying { name } => {
                (format!("`{name}` is beside {location}"), format!("remove `{name}`"))
            }
            Change::Made { .. } => {
                (format!("{location} was added"), format!("save what you need of {location}, and remove it"))
            }
            Change::Moved { to, .. } => {
                (format!("{location} is at {to}"), format!("move {to} back to {location}"))
            }
            Change::Mode { before, during, .. } => (
                format!("{location} has mode {during:03o}"),
                format!("set the mode of {location} to {before:03o}"),
            ),
            Change::Patched(patch) => (
                format!("{location} has added code"),
                format!(
                    "remove the folder `{}` beside {location}, and the script's code that names it",
                    patch.folder
                ),
            ),
            Change::Appended(lines) => (
                format!("{location} has added lines"),
                format!(
                    "take {} bytes of lines out of {location}, from byte {}",
                    lines.text.len(),
                    lines.from
                ),
            ),
        };
        let other_volume = match &self.change {
            Change::Copied(copy) => copy.original.pod_volume().map(ToOwned::to_owned),
            _ => None,
        };
        Undo {
            claims,
            other_volume,
            volume: location.pod_volume().map(ToOwned::to_owned),
            ..Undo::new(self, change, by_hand)
        }
    }

    fn take_back(&self, injection: Injection) -> io::Result<()> {
        let named = self.location.follow_renames();
        let renamed = match &self.change {
            Change::Made { identity, .. } | Change::Mode { identity, .. } => named.renamed(*identity),
            Change::Appended(lines) => named.renamed(lines.identity),
            Change::Copied(copy) => named.renamed(copy.identity).filter(|found| !found.is_hidden()),
            Change::Patched(patch) => patch.identity(&named).and_then(|identity| named.renamed(identity)),
            Change::Drafted { .. } | Change::Copying { .. } | Change::Moved { .. } => None,
        };
        let location = renamed.as_ref().unwrap_or(&named);
        let ours =
            |identity: &Identity| location.entry().map(|entry| entry.filter(|entry| entry.is(*identity)));
        match &self.change {
            Change::Drafted { name } => {
                let draft = Location { name: name.clone(), ..location.clone() };
                draft.entry()?.map_or(Ok(()), |entry| draft.remove(&entry))
            }
            Change::Copying { name } => remove_tree(&Location { name: name.clone(), ..location.clone() }),
            Change::Copied(copy) => copy.discard(location),
            Change::Made { identity, content, may_stay } => {
                // A mere means to the fault belongs to whoever has renamed it.
                let Some(entry) = ours(identity)?.filter(|_| renamed.is_none() || !may_stay) else {
                    return Ok(());
                };
                if remove_unless_used(location, &entry, content.as_deref())? || *may_stay {
                    return Ok(());
                }
                Err(io::Error::other("someone else has written to it, or is about to, so it is kept"))
            }
            Change::Moved { to, identity } => move_back(location, &to.follow_renames(), *identity),
            Change::Mode { identity, before, during } => {
                let has_ours = |entry: &Entry| entry.mode() | SET_GROUP == during | SET_GROUP;
                let Some(entry) = ours(identity)?.filter(has_ours) else { return Ok(()) };
                entry.set_mode(*before)?;
                match ours(identity)?.map(|entry| entry.mode()).filter(|mode| mode != before) {
                    Some(mode) => Err(io::Error::other(format!("its mode is {mode:03o} after setting it"))),
                    None => Ok(()),
                }
            }
            Change::Patched(patch) => patch.take_out(&named, renamed.as_ref()),
            Change::Appended(lines) => {
                location.entry()?.map_or(Ok(()), |entry| lines.take_out(&entry, injection))
            }
        }
    }
}

pub(crate) fn holds(entry: &Entry, content: &str) -> io::Result<bool> {
    let mut found = Vec::new();
    entry.open(File::options().read(true))?.take(content.len() as u64 + 1).read_to_end(&mut found)?;
    Ok(found == content.as_bytes())
}

fn remove_unless_used(location: &Location, entry: &Entry, content: Option<&str>) -> io::Result<bool> {
    if !content.map_or(Ok(true), |content| holds(entry, content))? || is_open_for_writing(entry) {
        return Ok(false);
    }
    match location.remove(entry) {
        Err(error) if error.kind() == ErrorKind::DirectoryNotEmpty => Ok(false),
        removed => removed.map(|()| true),
    }
}

fn move_back(home: &Location, away: &Location, identity: Option<Identity>) -> io::Result<()> {
    if away.entry()?.is_some_and(|entry| identity.is_none_or(|identity| entry.is(identity))) {
        return away.rename(home).map_err(|error| match error.kind() {
            ErrorKind::AlreadyExists => io::Error::other("someone else has taken its path, so both are kept"),
            _ => error,
        });
    }
    // It never left, is back, or went with its container.
    if home.entry()?.is_some() || (home.has_stopped() && away.entry()?.is_none()) {
        return Ok(());
    }
    Err(io::Error::other(
        "someone else has moved, removed or replaced it there, so it cannot be brought back",
    ))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_undo_record_keeps_its_stored_field_names() {
        let stored = serde_json::json!({
            "spot": {
                "container": null, "folder": "/srv", "name": "app.conf", "storage": [],
                "trail": [{ "inode": 2, "born": null }],
            },
            "change": { "Drafted": { "name": ".squall-1" } },
        });
        let restore: Restore = serde_json::from_value(stored.clone()).unwrap();
        assert_eq!(serde_json::to_value(restore).unwrap(), stored);
    }
}
