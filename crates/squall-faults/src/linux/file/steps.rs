//! The changes that several kinds make, each put on record first.

use std::fs::{self, File};
use std::io::{self, Write};

use squall_core::Error;
use squall_core::fault::Leases;

use super::blocking;
use super::spot::{Entry, Identity, Spot};
use super::undo::{Change, Restore};
use crate::linux::worker::cannot;

/// Records the change, and then makes it with `act`.
pub(super) async fn apply<T: Send + 'static>(
    leases: &Leases,
    mut restore: Restore,
    claims: Vec<String>,
    verb: &str,
    act: impl FnOnce(&Spot) -> io::Result<T> + Send + 'static,
) -> Result<T, Error> {
    let what = format!("{verb} {}", restore.spot);
    restore.spot.lay_trail();
    if let Change::Moved { to, .. } = &mut restore.change {
        to.lay_trail();
    }
    let injecting = leases.take(restore.record(claims)).await?;
    // The thread holds the undo back, because it goes on even if we are cancelled.
    let work = move || {
        let outcome = act(&restore.spot).map_err(cannot(what))?;
        injecting.finish();
        Ok(outcome)
    };
    blocking(work).await.map_err(Error::failed)
}

pub(super) async fn settled(spot: &Spot) -> Result<Entry, Error> {
    let spot = spot.clone();
    blocking(move || spot.settled().map_err(cannot(format!("use {spot}")))).await.map_err(Error::failed)
}

fn hidden(spot: &Spot) -> Result<Spot, Error> {
    spot.hidden().map_err(cannot("choose a hidden name")).map_err(Error::failed)
}

/// Makes a file, or a folder if there is no content. With no claim it is only a means to the fault, and
/// is left to whoever starts to use it.
///
/// It is made under a hidden name, so that its identity is on record before it has its own.
pub(super) async fn make(
    leases: &Leases,
    spot: &Spot,
    content: Option<String>,
    claims: Vec<String>,
) -> Result<Identity, Error> {
    let draft = hidden(spot)?;
    let written = content.clone();
    let restore = Restore { spot: spot.clone(), change: Change::Drafted { name: draft.name.clone() } };
    let new = draft.clone();
    let identity = apply(leases, restore, Vec::new(), "make", move |_| {
        new.reach(|path| {
            let Some(content) = written else { return fs::create_dir(path) };
            let mut file = File::create_new(path)?;
            file.write_all(content.as_bytes())?;
            file.sync_all()
        })?;
        Ok(new.settled()?.identity())
    })
    .await?;
    let change = Change::Made { identity, content, may_stay: claims.is_empty() };
    apply(leases, Restore { spot: spot.clone(), change }, claims, "make", move |spot| draft.rename(spot))
        .await?;
    Ok(identity)
}

pub(super) async fn make_folders(leases: &Leases, folders: &[Spot]) -> Result<(), Error> {
    for folder in folders {
        make(leases, folder, None, Vec::new()).await?;
    }
    Ok(())
}

/// Renames it to a hidden name in its folder, which keeps everything about it.
pub(super) async fn set_aside(leases: &Leases, spot: &Spot) -> Result<(), Error> {
    let to = hidden(spot)?;
    let restore =
        Restore { spot: spot.clone(), change: Change::Moved { to: Box::new(to.clone()), identity: None } };
    apply(leases, restore, vec![spot.claim()], "set aside", move |spot| spot.rename(&to)).await
}
