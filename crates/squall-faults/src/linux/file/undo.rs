//! Takes back one step of a file fault, and leaves alone whatever someone else has done since.

use std::fs::File;
use std::io::{self, ErrorKind, Read};

use async_trait::async_trait;
use serde::{Deserialize, Serialize};
use squall_core::Error;
use squall_core::fault::{Injection, Undo, UndoAction};
use squall_os::error_text;

use super::blocking;
use super::lines::{Lines, is_open_for_writing};
use super::spot::{Entry, Identity, Spot};
use crate::docker::engine::Engine;
use crate::linux::container::Container;

/// The kernel drops this bit silently for someone outside the file's group.
const SET_GROUP: u32 = 0o2000;

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Restore {
    pub(super) spot: Spot,
    pub(super) change: Change,
}

#[derive(Clone, Serialize, Deserialize)]
pub(super) enum Change {
    /// Under this hidden name beside the spot.
    Drafted {
        name: String,
    },
    /// A folder has no content.
    Made {
        identity: Identity,
        content: Option<String>,
        may_stay: bool,
    },
    /// A hidden name needs no identity.
    Moved {
        to: Box<Spot>,
        identity: Option<Identity>,
    },
    Mode {
        identity: Identity,
        before: u32,
        during: u32,
    },
    Appended(Lines),
}

#[async_trait]
impl UndoAction for Restore {
    const NAME: &'static str = "file.restore/1";

    async fn carry_out(&self, injection: Injection) -> Result<(), Error> {
        let mut restore = self.clone();
        if let Some(container) = self.spot.container.as_ref().filter(|_| self.spot.has_stopped())
            && let Some(restarted) = next_life(container).await?
        {
            if self.spot.storage.is_empty() {
                // Its tmpfs went with its last life.
                return Ok(());
            }
            if let Change::Moved { to, .. } = &mut restore.change {
                to.container = Some(restarted.clone());
            }
            restore.spot.container = Some(restarted);
        }
        blocking(move || restore.take_back(injection).map_err(|error| error_text(&error)))
            .await
            .map_err(Error::failed)
    }
}

/// A layer must not be changed behind a running container's back.
async fn next_life(container: &Container) -> Result<Option<Container>, String> {
    match Engine::connect().await?.inspect(&container.id).await {
        Ok(found) => Ok(Container::proven(&found)),
        Err(error) if error.kind == squall_core::ErrorKind::NoMatch => Ok(None),
        Err(error) => Err(error.to_string()),
    }
}

impl Restore {
    pub(super) fn record(&self, claims: Vec<String>) -> Undo {
        let spot = &self.spot;
        let (change, by_hand) = match &self.change {
            Change::Drafted { name } => (format!("`{name}` is beside {spot}"), format!("remove `{name}`")),
            Change::Made { .. } => {
                (format!("{spot} was added"), format!("save what you need of {spot}, and remove it"))
            }
            Change::Moved { to, .. } => (format!("{spot} is at {to}"), format!("move {to} back to {spot}")),
            Change::Mode { before, during, .. } => {
                (format!("{spot} has mode {during:03o}"), format!("set the mode of {spot} to {before:03o}"))
            }
            Change::Appended(lines) => (
                format!("{spot} has added lines"),
                format!("take {} bytes of lines out of {spot}, from byte {}", lines.text.len(), lines.from),
            ),
        };
        Undo { claims, ..Undo::new(self, change, by_hand) }
    }

    fn take_back(&self, injection: Injection) -> io::Result<()> {
        let named = self.spot.retraced();
        let renamed = match &self.change {
            Change::Made { identity, .. } | Change::Mode { identity, .. } => named.renamed(*identity),
            Change::Appended(lines) => named.renamed(lines.identity),
            Change::Drafted { .. } | Change::Moved { .. } => None,
        };
        let spot = renamed.as_ref().unwrap_or(&named);
        let ours = |identity: &Identity| spot.entry().map(|entry| entry.filter(|entry| entry.is(*identity)));
        match &self.change {
            Change::Drafted { name } => {
                let draft = Spot { name: name.clone(), ..spot.clone() };
                draft.entry()?.map_or(Ok(()), |entry| draft.remove(&entry))
            }
            Change::Made { identity, content, may_stay } => {
                // A mere means to the fault belongs to whoever has renamed it.
                let Some(entry) = ours(identity)?.filter(|_| renamed.is_none() || !may_stay) else {
                    return Ok(());
                };
                if remove_unless_used(spot, &entry, content.as_deref())? || *may_stay {
                    return Ok(());
                }
                Err(io::Error::other("someone else has written to it, or is about to, so it is kept"))
            }
            Change::Moved { to, identity } => move_back(spot, &to.retraced(), *identity),
            Change::Mode { identity, before, during } => {
                let has_ours = |entry: &Entry| entry.mode() | SET_GROUP == during | SET_GROUP;
                let Some(entry) = ours(identity)?.filter(has_ours) else { return Ok(()) };
                entry.set_mode(*before)?;
                match ours(identity)?.map(|entry| entry.mode()).filter(|mode| mode != before) {
                    Some(mode) => Err(io::Error::other(format!("its mode is {mode:03o} after setting it"))),
                    None => Ok(()),
                }
            }
            Change::Appended(lines) => {
                spot.entry()?.map_or(Ok(()), |entry| lines.take_out(&entry, injection))
            }
        }
    }
}

pub(super) fn holds(entry: &Entry, content: &str) -> io::Result<bool> {
    let mut found = Vec::new();
    entry.open(File::options().read(true))?.take(content.len() as u64 + 1).read_to_end(&mut found)?;
    Ok(found == content.as_bytes())
}

fn remove_unless_used(spot: &Spot, entry: &Entry, content: Option<&str>) -> io::Result<bool> {
    if !content.map_or(Ok(true), |content| holds(entry, content))? || is_open_for_writing(entry) {
        return Ok(false);
    }
    match spot.remove(entry) {
        Err(error) if error.kind() == ErrorKind::DirectoryNotEmpty => Ok(false),
        removed => removed.map(|()| true),
    }
}

fn move_back(home: &Spot, away: &Spot, identity: Option<Identity>) -> io::Result<()> {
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
