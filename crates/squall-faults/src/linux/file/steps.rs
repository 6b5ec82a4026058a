//! The changes that several kinds make, each put on record first.

use std::fs::{self, File};
use std::io::{self, Write};

use squall_core::Error;
use squall_core::fault::Leases;

use super::location::{Entry, Identity, Location};
use super::undo::{Change, Restore};
use crate::io_error::{blocking, cannot};

/// Records the change, and then makes it with `act`.
pub(crate) async fn apply<T: Send + 'static>(
    leases: &Leases,
    mut restore: Restore,
    claims: Vec<String>,
    verb: &str,
    act: impl FnOnce(&Location) -> io::Result<T> + Send + 'static,
) -> Result<T, Error> {
    let what = format!("{verb} {}", restore.location);
    restore.location.record_ancestors();
    if let Change::Moved { to, .. } = &mut restore.change {
        to.record_ancestors();
    }
    let injecting = leases.take(restore.record(claims)).await?;
    // The thread holds the undo back, because it goes on even if we are cancelled.
    let work = move || {
        let outcome = act(&restore.location).map_err(cannot(what))?;
        injecting.finish();
        Ok(outcome)
    };
    blocking(work).await
}

pub(crate) async fn stable_entry(location: &Location) -> Result<Entry, Error> {
    let location = location.clone();
    blocking(move || location.stable_entry().map_err(cannot(format!("use {location}")))).await
}

fn hidden(location: &Location) -> Result<Location, Error> {
    location.hidden().map_err(cannot("choose a hidden name"))
}

/// Makes a file, or a folder if there is no content. With no claim it is only a means to the fault, and
/// is left to whoever starts to use it.
///
/// It is made under a hidden name, so that its identity is on record before it has its own.
pub(crate) async fn make(
    leases: &Leases,
    location: &Location,
    content: Option<String>,
    claims: Vec<String>,
) -> Result<Identity, Error> {
    let draft = hidden(location)?;
    let written = content.clone();
    let restore =
        Restore { location: location.clone(), change: Change::Drafted { name: draft.name.clone() } };
    let new = draft.clone();
    let identity = apply(leases, restore, Vec::new(), "make", move |_| {
        new.with_path(|path| {
            let Some(content) = written else { return fs::create_dir(path) };
            let mut file = File::create_new(path)?;
            file.write_all(content.as_bytes())?;
            file.sync_all()
        })?;
        Ok(new.stable_entry()?.identity())
    })
    .await?;
    let change = Change::Made { identity, content, may_stay: claims.is_empty() };
    apply(leases, Restore { location: location.clone(), change }, claims, "make", move |location| {
        draft.rename(location)
    })
    .await?;
    Ok(identity)
}

pub(crate) async fn make_folders(leases: &Leases, folders: &[Location]) -> Result<(), Error> {
    for folder in folders {
        make(leases, folder, None, Vec::new()).await?;
    }
    Ok(())
}

/// Renames an entry to a hidden name in its folder, which preserves its content and metadata.
pub(crate) async fn set_aside(leases: &Leases, location: &Location) -> Result<(), Error> {
    let to = hidden(location)?;
    let restore = Restore {
        location: location.clone(),
        change: Change::Moved { to: Box::new(to.clone()), identity: None },
    };
    apply(leases, restore, vec![location.claim()], "set aside", move |location| location.rename(&to)).await
}
