//! An agent's leases, kept in its container's own files so that they outlive the process that took them.
//!
//! Each fault has a folder. Its process holds the lock in it for as long as it lives.

use std::fs::{self, File};
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use squall_core::Error;
use squall_core::fault::{Holder, Injecting, Injection, Ledger, Leftover, Made, Registry, Undo};
use squall_os::{error_text, wait_until};

const ROOT: &str = "/run/squall-agent";
const LEASES: &str = "leases.json";
const ENDED: &str = "ended";
const LOCK_WAIT: Duration = Duration::from_secs(30);
const SWEEP_EVERY: Duration = Duration::from_secs(1);
/// An order that is still on its way must find that its fault was ended.
const REMEMBER_END: Duration = Duration::from_secs(600);

#[derive(Clone)]
pub(super) struct Records {
    folder: PathBuf,
    registry: Arc<Registry>,
}

fn cannot_keep(error: io::Error) -> String {
    format!("the agent cannot keep its records in {ROOT}: {}", error_text(&error))
}

fn folders() -> impl Iterator<Item = PathBuf> {
    fs::read_dir(ROOT).into_iter().flatten().flatten().map(|entry| entry.path())
}

fn leases_in(folder: &Path) -> io::Result<Vec<Undo>> {
    match fs::read(folder.join(LEASES)) {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(Vec::new()),
        read => Ok(serde_json::from_slice(&read?)?),
    }
}

impl Records {
    pub(super) fn open(id: &str, registry: Arc<Registry>) -> Result<Self, String> {
        if id.is_empty() || !id.chars().all(|c| c.is_ascii_hexdigit()) {
            return Err("that is not the id of a fault".to_owned());
        }
        let folder = Path::new(ROOT).join(id);
        fs::create_dir_all(&folder).map_err(cannot_keep)?;
        Ok(Self { folder, registry })
    }

    /// Held until the file is dropped.
    pub(super) async fn lock(&self) -> Result<File, String> {
        self.lock_within(LOCK_WAIT).await
    }

    async fn lock_within(&self, limit: Duration) -> Result<File, String> {
        let file = File::create(self.folder.join("lock")).map_err(cannot_keep)?;
        let is_ours = wait_until(limit, || Ok::<_, String>(file.try_lock().is_ok())).await?;
        is_ours
            .then_some(file)
            .ok_or(format!("the agent did not let go of the fault within {}s", limit.as_secs()))
    }

    /// Tells the fault's process to undo it, or never to begin.
    pub(super) fn mark_ended(&self) -> Result<(), String> {
        fs::write(self.folder.join(ENDED), "").map_err(cannot_keep)
    }

    pub(super) fn is_ended(&self) -> bool {
        self.folder.join(ENDED).exists()
    }

    fn change(&self, edit: impl FnOnce(&mut Vec<Undo>)) -> io::Result<()> {
        let mut leases = leases_in(&self.folder)?;
        let draft = self.folder.join("draft");
        edit(&mut leases);
        fs::write(&draft, serde_json::to_vec(&leases)?)?;
        fs::rename(draft, self.folder.join(LEASES))
    }

    /// The newest first, and past any that fail. The caller holds the lock.
    pub(super) async fn undo_all(&self) -> Result<(), String> {
        let mut errors = Vec::new();
        for undo in leases_in(&self.folder).map_err(cannot_keep)?.iter().rev() {
            match self.registry.carry_out(undo, Injection::BrokenOff).await {
                // If this is not saved, it is merely carried out once more.
                Ok(()) => _ = self.change(|leases| leases.retain(|other| other != undo)),
                Err(error) => errors.push(format!("{}: {error}", undo.change)),
            }
        }
        if errors.is_empty() { Ok(()) } else { Err(errors.join("; ")) }
    }
}

#[async_trait]
impl Ledger for Records {
    async fn record(&self, _: Holder, undo: Undo, _: Option<Duration>) -> Result<Injecting, Error> {
        let failed = |error| Error::failed(cannot_keep(error));
        // One at a time, so that two faults cannot both find a claim free.
        let turn = File::open(ROOT).and_then(|root| root.lock().map(|()| root)).map_err(failed)?;
        let mut others = folders()
            .filter(|folder| *folder != self.folder)
            .flat_map(|folder| leases_in(&folder).unwrap_or_default());
        if let Some(other) = others.find(|other| other.claims.iter().any(|claim| undo.claims.contains(claim)))
        {
            return Err(Error::failed(format!("another fault holds its target: {}", other.change)));
        }
        self.change(|leases| leases.push(undo.clone())).map_err(failed)?;
        drop(turn);
        let records = self.clone();
        Ok(Injecting::new(move |made| {
            if made == Made::Nothing {
                let _ = records.change(|leases| leases.retain(|other| *other != undo));
            }
        }))
    }

    async fn release(&self, _: Holder) -> Vec<Leftover> {
        let leftover = |error| Leftover {
            change: "a fault is in this pod".to_owned(),
            error,
            by_hand: "delete the pod".to_owned(),
        };
        self.undo_all().await.err().map(leftover).into_iter().collect()
    }
}

/// The container's own process: undoes what a fault's process has left, for as long as the pod lives.
pub(super) async fn keep_watch(registry: Arc<Registry>) -> Result<(), String> {
    loop {
        for folder in folders() {
            let records = Records { folder, registry: registry.clone() };
            let ended = fs::metadata(records.folder.join(ENDED)).and_then(|file| file.modified());
            let is_old = ended.is_ok_and(|at| at.elapsed().is_ok_and(|age| age > REMEMBER_END));
            let has_leases = leases_in(&records.folder).is_ok_and(|leases| !leases.is_empty());
            if (is_old || has_leases)
                && let Ok(_lock) = records.lock_within(Duration::ZERO).await
                && records.undo_all().await.is_ok()
                && is_old
            {
                let _ = fs::remove_dir_all(&records.folder);
            }
        }
        tokio::time::sleep(SWEEP_EVERY).await;
    }
}
