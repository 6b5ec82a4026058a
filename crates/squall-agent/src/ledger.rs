//! An agent's leases, kept in files so that they outlive the process that took them.
//!
//! Each fault has a folder under one root. The fault's process holds the lock in that folder for as long as it lives.

use std::fs::{self, File};
use std::io::{self, ErrorKind, Write};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use squall_core::fault::{Holder, Injecting, Injection, Ledger, Leftover, Made, Registry, Undo};
use squall_core::{Error, failed};
use squall_os::{error_text, private_folder, wait_until};
use tracing::debug;

const LEASES: &str = "leases.json";
const LOCK: &str = "lock";
const BEGUN: &str = "begun";
const ENDED: &str = "ended";
/// How long an ended fault's folder is kept. A request that is still on its way must find that its fault was ended.
const REMEMBER_END: Duration = Duration::from_secs(600);

/// The leases of one fault.
#[derive(Clone)]
pub(crate) struct FileLedger {
    root: PathBuf,
    folder: PathBuf,
    registry: Arc<Registry>,
}

fn folders(root: &Path) -> impl Iterator<Item = PathBuf> + use<> {
    fs::read_dir(root).into_iter().flatten().flatten().map(|entry| entry.path())
}

fn leases_in(folder: &Path) -> io::Result<Vec<Undo>> {
    match fs::read(folder.join(LEASES)) {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(Vec::new()),
        read => Ok(serde_json::from_slice(&read?)?),
    }
}

/// Whether two claims are the same, or one covers the other as a folder covers its files.
fn overlap(one: &str, other: &str) -> bool {
    let covers = |wide: &str, narrow: &str| {
        narrow.strip_prefix(wide).is_some_and(|rest| rest.is_empty() || rest.starts_with('/'))
    };
    covers(one, other) || covers(other, one)
}

impl FileLedger {
    /// The ledger of a fault, whose folder need not exist.
    pub(crate) fn at(root: &Path, id: &str, registry: Arc<Registry>) -> Result<Self, Error> {
        if id.is_empty() || !id.chars().all(|c| c.is_ascii_hexdigit()) {
            return Err(failed!("that is not the id of a fault"));
        }
        Ok(Self { root: root.to_owned(), folder: root.join(id), registry })
    }

    pub(crate) fn open(root: &Path, id: &str, registry: Arc<Registry>) -> Result<Self, Error> {
        let ledger = Self::at(root, id, registry)?;
        let make = || private_folder().recursive(true).create(&ledger.folder);
        // The end of another fault may remove the empty root in the middle of the first try.
        make().or_else(|_| make()).map_err(|error| ledger.explain(&error))?;
        Ok(ledger)
    }

    fn explain(&self, error: &io::Error) -> Error {
        failed!("the agent cannot keep its records in {}: {}", self.root.display(), error_text(error))
    }

    /// The file is open for writing, without which NFS gives no lock on it.
    pub(crate) fn lock_file(&self) -> Result<File, Error> {
        File::create(self.folder.join(LOCK)).map_err(|error| self.explain(&error))
    }

    /// Takes the fault's lock, which is held until the file is dropped.
    pub(crate) async fn lock_within(&self, limit: Duration) -> Result<File, Error> {
        let file = self.lock_file()?;
        let is_ours = wait_until(limit, || Ok::<_, Error>(file.try_lock().is_ok())).await?;
        is_ours
            .then_some(file)
            .ok_or(failed!("the agent did not let go of the fault within {}s", limit.as_secs()))
    }

    /// Tells the fault's process to undo the fault, or never to begin it.
    pub(crate) fn mark_ended(&self) -> Result<(), Error> {
        fs::write(self.folder.join(ENDED), "").map_err(|error| self.explain(&error))
    }

    /// Notes that the fault's request has arrived. There is only one, so its end need not be remembered from here on.
    pub(crate) fn mark_begun(&self) -> Result<(), Error> {
        fs::write(self.folder.join(BEGUN), "").map_err(|error| self.explain(&error))
    }

    /// Deletes the folder of a fault that has begun and been undone, and the root if that was the last in it.
    pub(crate) fn forget_if_begun(&self) {
        if self.folder.join(BEGUN).exists() {
            let _ = fs::remove_dir_all(&self.folder).and_then(|()| fs::remove_dir(&self.root));
        }
    }

    /// Fails if a root beside this one has the fault's leases. It is then another machine's, or this one has been renamed.
    pub(crate) fn check_none_beside(&self) -> Result<(), Error> {
        let id = self.folder.file_name().unwrap_or_default();
        let has_leases = |root: &PathBuf| leases_in(&root.join(id)).is_ok_and(|leases| !leases.is_empty());
        let mut others = self.root.parent().into_iter().flat_map(folders).filter(|root| *root != self.root);
        match others.find(has_leases) {
            Some(other) => Err(failed!(
                "its leases are in {}; if that was this machine's name, rename the folder to {}",
                other.display(),
                self.root.display()
            )),
            None => Ok(()),
        }
    }

    /// Waits until the fault's process is gone, however long that takes, and then undoes what it has left.
    pub(crate) async fn guard(&self, lock: File) -> Result<(), Error> {
        lock.lock().map_err(|error| self.explain(&error))?;
        self.undo_all().await?;
        self.mark_ended()
    }

    pub(crate) fn is_ended(&self) -> bool {
        self.folder.join(ENDED).exists()
    }

    fn update(&self, edit: impl FnOnce(&mut Vec<Undo>)) -> io::Result<()> {
        let mut leases = leases_in(&self.folder)?;
        let draft = self.folder.join("draft");
        edit(&mut leases);
        // On a whole machine a change may outlive a loss of power, and so must its lease.
        let mut file = File::create(&draft)?;
        file.write_all(&serde_json::to_vec(&leases)?)?;
        file.sync_all()?;
        fs::rename(draft, self.folder.join(LEASES))?;
        File::open(&self.folder)?.sync_all()
    }

    /// Takes a lease off the record. If that cannot be saved, its undo is merely carried out once more.
    fn close(&self, undo: &Undo) {
        let _ = self.update(|leases| leases.retain(|other| other != undo));
    }

    /// Carries out every lease, the newest first and past any that fail. The caller holds the lock.
    pub(crate) async fn undo_all(&self) -> Result<(), Error> {
        let mut errors = Vec::new();
        for undo in leases_in(&self.folder).map_err(|error| self.explain(&error))?.iter().rev() {
            match self.registry.carry_out(undo, Injection::BrokenOff).await {
                Ok(()) => self.close(undo),
                Err(error) => errors.push(format!("{}: {error}", undo.change)),
            }
        }
        if errors.is_empty() { Ok(()) } else { Err(Error::failed(errors.join("; "))) }
    }
}

#[async_trait]
impl Ledger for FileLedger {
    async fn record(&self, _: Holder, undo: Undo, _: Option<Duration>) -> Result<Injecting, Error> {
        // Faults take leases one at a time, so that two cannot both find a claim free.
        let root_lock = File::open(&self.root).and_then(|root| root.lock().map(|()| root));
        let root_lock = root_lock.map_err(|error| self.explain(&error))?;
        let mut others = folders(&self.root)
            .filter(|folder| *folder != self.folder)
            .flat_map(|folder| leases_in(&folder).unwrap_or_default());
        if let Some(other) = others.find(|other| {
            other.claims.iter().any(|held| undo.claims.iter().any(|asked| overlap(held, asked)))
        }) {
            return Err(failed!("another fault holds its target: {}", other.change));
        }
        self.update(|leases| leases.push(undo.clone())).map_err(|error| self.explain(&error))?;
        drop(root_lock);
        let ledger = self.clone();
        Ok(Injecting::new(move |made| {
            if made == Made::Nothing {
                ledger.close(&undo);
            }
        }))
    }

    /// A lease whose undo fails stays on record. The runner learns of it when its own lease asks for confirmation.
    async fn release(&self, _: Holder) -> Vec<Leftover> {
        let leftover = |error: Error| Leftover {
            change: "the agent's fault is in place".to_owned(),
            error: error.to_string(),
            by_hand: "replace the target".to_owned(),
        };
        self.undo_all().await.err().map(leftover).into_iter().collect()
    }
}

/// Undoes the leases of faults whose process has died, and deletes the folders of those that ended long ago.
pub(crate) async fn sweep(root: &Path, registry: &Arc<Registry>) {
    for folder in folders(root) {
        let ledger = FileLedger { root: root.to_owned(), folder, registry: registry.clone() };
        let ended = fs::metadata(ledger.folder.join(ENDED)).and_then(|file| file.modified());
        let is_old = ended.is_ok_and(|at| at.elapsed().is_ok_and(|age| age > REMEMBER_END));
        let has_leases = leases_in(&ledger.folder).is_ok_and(|leases| !leases.is_empty());
        if (is_old || has_leases)
            && let Ok(_lock) = ledger.lock_within(Duration::ZERO).await
            && ledger.undo_all().await.is_ok()
        {
            debug!(folder = %ledger.folder.display(), has_leases, "swept a fault that has no process");
            if is_old {
                let _ = fs::remove_dir_all(&ledger.folder);
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::overlap;

    #[test]
    fn a_claim_on_a_folder_covers_its_files_and_not_its_namesakes() {
        assert!(
            overlap("file:/a/log", "file:/a/log")
                && overlap("file:/a", "file:/a/log")
                && overlap("file:/a/log", "file:/a")
        );
        assert!(!overlap("file:/a/log", "file:/a/log2"));
    }
}
