//! The undo actions for the commands that the engine itself starts: services, probes and load tools.

use std::io::ErrorKind;
use std::path::PathBuf;
use std::time::Duration;

use async_trait::async_trait;
use rand::TryRng;
use rand::rngs::SysRng;
use serde::{Deserialize, Serialize};
use squall_core::fault::{Injection, Leases, Registry, Undo, UndoAction};
use squall_core::{Error, failed};
use squall_os::{Group, MARK_VARIABLE, Mark, error_text};

/// The undo action that ends every process of a group. It must be registered wherever undos are carried out.
#[derive(Serialize, Deserialize)]
pub struct EndCommands {
    pub(crate) group: Group,
    /// The time between SIGTERM and SIGKILL.
    pub(crate) grace: Duration,
}

impl EndCommands {
    /// Registers this undo action, and the one that removes the commands' temporary files.
    pub fn register(registry: Registry) -> Registry {
        registry.with_undo::<Self>().with_undo::<RemoveScratch>()
    }

    /// The undo record that kills every process that carries `mark`. `change` describes what is running.
    pub(crate) fn of_marked(mark: &Mark, change: &str) -> Undo {
        let by_hand = format!("end the processes that have {MARK_VARIABLE}={}", mark.value());
        Undo::new(
            &Self { group: Group::marked(mark.clone()), grace: Duration::ZERO },
            change.to_owned(),
            by_hand,
        )
    }

    /// The undo record that ends `group`. `change` describes what is running.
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

/// The undo action that removes a command's temporary folder. The random name ensures that Squall made the folder.
#[derive(Serialize, Deserialize)]
pub(crate) struct RemoveScratch {
    pub(crate) folder: PathBuf,
}

impl RemoveScratch {
    /// Makes a temporary folder for its owner alone, which is removed when `leases` are released. `purpose` is a
    /// word such as `load`.
    pub(crate) async fn make(leases: &Leases, purpose: &str) -> Result<PathBuf, Error> {
        let name = SysRng.try_next_u64().map_err(Error::failed)?;
        let folder =
            std::path::absolute(std::env::temp_dir()).map_err(|error| Error::failed(error_text(&error)))?;
        let folder = folder.join(format!("squall-{purpose}-{name:016x}"));
        let shown = folder.display();
        let change = format!("the {purpose}'s files are in {shown}");
        let undo = Undo::new(&Self { folder: folder.clone() }, change, format!("remove the folder {shown}"));
        let injecting = leases.take(undo).await?;
        if let Err(error) = squall_os::private_folder().create(&folder) {
            injecting.withdraw();
            return Err(failed!("cannot make {shown}: {}", error_text(&error)));
        }
        injecting.finish();
        Ok(folder)
    }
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
