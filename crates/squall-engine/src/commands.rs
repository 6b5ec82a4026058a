//! The undo actions for the commands that the engine itself starts: services, probes and load tools.

use std::io::ErrorKind;
use std::path::PathBuf;
use std::time::Duration;

use async_trait::async_trait;
use serde::{Deserialize, Serialize};
use squall_core::Error;
use squall_core::fault::{Injection, Registry, Undo, UndoAction};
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
