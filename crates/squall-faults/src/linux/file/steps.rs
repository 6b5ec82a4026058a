//! The changes that several kinds make, each put on record first.

use std::fs::{self, File};
use std::io::{self, Write};
use std::path::Path;
use std::sync::Arc;

use squall_core::Error;
use squall_core::fault::{Context, Leases};

use super::location::{Entry, Identity, Location};
use super::tree;
use super::undo::{Change, Duplicate, Restore};
use crate::io_error::{blocking, cannot};
use crate::linux::disk::target::{RESERVE, holds_journal};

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
    cx: &Context,
    original: &Location,
    to: &Location,
    claims: Vec<String>,
) -> Result<Identity, Error> {
    let (leases, state) = (&cx.leases, cx.site.resources.state_folder.clone());
    // An abort drops this future and with it `wanted`, which tells the copying thread to give up.
    let wanted = Arc::new(());
    let is_wanted = Arc::downgrade(&wanted);
    let source = stable_entry(original).await?;
    let original_identity = source.identity();
    let draft = hidden(to)?;
    let restore = Restore { location: to.clone(), change: Change::Copying { name: draft.name.clone() } };
    let new = draft.clone();
    let verb = format!("copy {original} to");
    let (identity, fingerprint) = apply(leases, restore, Vec::new(), &verb, move |_| {
        new.with_path(|path| {
            let folder = path.parent().unwrap_or(path);
            let keeps_reserve = holds_journal(folder, state.as_deref());
            require_room(folder, tree::size(&source)?, keeps_reserve)?;
            // Small files and folders take more than their size, and others may write to the disk meanwhile.
            tree::copy(&source, path, &|bytes| match is_wanted.strong_count() {
                0 => Err(io::Error::other("the fault was ended")),
                _ if keeps_reserve => require_room(folder, bytes, true),
                _ => Ok(()),
            })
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

/// Fails if the bytes do not fit on a folder's disk, or would take the reserve that lets the undo be recorded.
fn require_room(folder: &Path, bytes: u64, keeps_reserve: bool) -> io::Result<()> {
    let disk = rustix::fs::statvfs(folder)?;
    let free = disk.f_bavail.saturating_mul(disk.f_frsize);
    let why = match disk.f_blocks {
        0 => return Ok(()),
        _ if bytes > free => format!("it takes {bytes} bytes, and that disk has {free} left"),
        _ if keeps_reserve && free - bytes < RESERVE.0 => {
            format!("it would not leave {RESERVE} free on that disk for Squall's journal")
        }
        _ => return Ok(()),
    };
    Err(io::Error::other(why))
}
