//! The leases on the commands that the engine itself starts: services, probes and load tools.

use std::io::ErrorKind;
use std::path::PathBuf;
use std::time::Duration;

use async_trait::async_trait;
use serde::{Deserialize, Serialize};
use squall_core::Error;
use squall_core::fault::{Injection, Registry, Undo, UndoAction};
use squall_os::{Group, error_text};

/// Ends every process of a group. Whoever carries out undos must know it.
#[derive(Serialize, Deserialize)]
pub struct EndCommands {
    pub(crate) group: Group,
    /// Between SIGTERM and SIGKILL.
    pub(crate) grace: Duration,
}

impl EndCommands {
    /// Adds this undo, and the one for the files of such commands.
    pub fn register(registry: Registry) -> Registry {
        registry.with_undo::<Self>().with_undo::<RemoveScratch>()
    }

    /// `change` says what is running.
    pub(crate) fn undo(group: &Group, grace: Duration, change: String) -> Undo {
        let by_hand = format!("kill -KILL -- -{}", group.leader().map_or(0, |leader| leader.pid));
        Undo::new(&Self { group: group.clone(), grace }, change, by_hand)
    }
}

#[async_trait]
impl UndoAction for EndCommands {
    const NAME: &'static str = "commands.end/1";

    async fn carry_out(&self, _: Injection) -> Result<(), Error> {
        self.group.end(self.grace).await.map_err(|error| error_text(&error)).map_err(Error::failed)
    }
}

/// Removes a folder of a command's temporary files. Its random name shows that it is ours.
#[derive(Serialize, Deserialize)]
pub(crate) struct RemoveScratch {
    pub(crate) folder: PathBuf,
}

#[async_trait]
impl UndoAction for RemoveScratch {
    const NAME: &'static str = "scratch.remove/1";

    async fn carry_out(&self, _: Injection) -> Result<(), Error> {
        match tokio::fs::remove_dir_all(&self.folder).await {
            Err(error) if error.kind() != ErrorKind::NotFound => Err(Error::failed(error_text(&error))),
            _ => Ok(()),
        }
    }
}
