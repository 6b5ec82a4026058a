//! The changes that several kinds make, each put on record first.

use std::fs::{self, File};
use std::io::{self, Write};
use std::path::Path;

use squall_core::Error;
use squall_core::fault::Leases;

use super::location::{Entry, Identity, Location};
use super::tree;
use super::undo::{Change, Duplicate, Restore};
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

/// Puts a copy of an entry on another filesystem, and returns the copy's identity. The original is not changed.
///
/// The copy has a hidden name until it is whole, and again while it is removed.
pub(crate) async fn copy(
    leases: &Leases,
    original: &Location,
    to: &Location,
    claims: Vec<String>,
) -> Result<Identity, Error> {
    let source = stable_entry(original).await?;
    let original_identity = source.identity();
    let draft = hidden(to)?;
    let restore = Restore { location: to.clone(), change: Change::Copying { name: draft.name.clone() } };
    let new = draft.clone();
    let verb = format!("copy {original} to");
    let (identity, fingerprint) = apply(leases, restore, Vec::new(), &verb, move |_| {
        new.with_path(|path| {
            require_room(path, tree::size(&source)?)?;
            tree::copy(&source, path)
        })?;
        let copy = new.stable_entry()?;
        Ok((copy.identity(), tree::fingerprint(&copy)?))
    })
    .await?;
    let mut original = Box::new(original.clone());
    original.record_ancestors();
    let copy = Duplicate { identity, fingerprint, draft: draft.name.clone(), original, original_identity };
    let restore = Restore { location: to.clone(), change: Change::Copied(copy) };
    apply(leases, restore, claims, &verb, move |to| draft.rename(to)).await?;
    Ok(identity)
}

/// Fails if a copy is sure to fill its disk, which would harm others before the copy is removed again.
fn require_room(path: &Path, bytes: u64) -> io::Result<()> {
    let disk = rustix::fs::statvfs(path.parent().unwrap_or(path))?;
    let free = disk.f_bavail.saturating_mul(disk.f_frsize);
    if disk.f_blocks == 0 || bytes <= free {
        return Ok(());
    }
    Err(io::Error::other(format!("it takes {bytes} bytes, and that disk has {free} left")))
}
