//! What outlives a process: the journal, and everything that keeps its promises.

mod custody;
mod owner;
mod recorder;
mod session;
mod standing;
mod stopping;
mod undo;
mod undoer;
pub(crate) mod watchdog;

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

pub(crate) use owner::Owner;
pub(crate) use recorder::Recorder;
pub(crate) use session::{Session, held_by};
use squall_core::words::quote;
use squall_journal::{Control, Journal, Retention, Run};
pub(crate) use standing::Standing;
pub(crate) use undo::{Change, Cleanup, Patience, Stuck};
use undoer::Undoer;

use crate::failure::{CommandResult, Failure};
use crate::home::{Home, variable};

const DEFAULT_KEEP_RUNS: u32 = 1_000;
const DEFAULT_KEEP_DAYS: u32 = 90;

/// This process's way into the journal.
pub(crate) struct Store {
    pub(crate) home: Home,
    pub(crate) control: Control,
    journal: Mutex<Journal>,
    undoer: Undoer,
}

impl Store {
    pub(crate) fn open() -> CommandResult<Arc<Self>> {
        let home = Home::open()?;
        let journal = Journal::open(home.path())?;
        Ok(Arc::new(Self {
            home,
            control: journal.control().clone(),
            undoer: Undoer::new(journal.control().clone()),
            journal: Mutex::new(journal),
        }))
    }

    /// Other tasks go on meanwhile. Unlike a spawned job, it cannot be cancelled half-way.
    pub(crate) fn with<T>(&self, work: impl FnOnce(&mut Journal) -> T) -> T {
        tokio::task::block_in_place(|| work(&mut locked(&self.journal)))
    }

    pub(crate) fn find(&self, id: &str) -> CommandResult<Run> {
        let run = self.with(|journal| journal.run(id))?;
        run.ok_or_else(|| {
            Failure::error(format!("there is no run or fault {}", quote(id)))
                .help("`squall status` lists them")
        })
    }

    /// Drops old history by the rule in the environment.
    pub(crate) fn prune(&self) -> CommandResult<()> {
        let setting = |name: &str, default: u32| match variable(name) {
            None => Ok(default),
            Some(value) => value.to_str().and_then(|value| value.trim().parse().ok()).ok_or_else(|| {
                Failure::error(format!("{name} is not a whole number"))
                    .help(&format!("unset it for the default of {default}"))
            }),
        };
        let days = setting("SQUALL_KEEP_DAYS", DEFAULT_KEEP_DAYS)?;
        let keep = Retention {
            runs: setting("SQUALL_KEEP_RUNS", DEFAULT_KEEP_RUNS)?,
            age: Duration::from_secs(u64::from(days) * 86_400),
        };
        Ok(self.with(|journal| journal.prune(keep))?)
    }
}

impl From<squall_journal::Error> for Failure {
    fn from(error: squall_journal::Error) -> Self {
        Self::error(error.to_string())
    }
}

fn locked<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
