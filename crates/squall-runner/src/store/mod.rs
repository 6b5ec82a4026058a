//! The rollback guarantee: the journal, the leases in it, and everyone who may carry them out.
//!
//! A [`Session`] puts each lease on record before its change is made, and undoes it when the engine releases it. If
//! the runner dies, its [`watchdog`] undoes the leases. If both die, the next command's sweep does. All three undo
//! through `Undoer::carry_out`.

mod guarded;
mod owner;
mod recorder;
mod session;
mod status;
mod stopping;
mod sweep;
mod undoer;
pub mod watchdog;

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

pub use owner::Owner;
pub(crate) use recorder::Recorder;
pub use session::Session;
pub(crate) use session::held_by;
use squall_core::Cause;
use squall_core::words::quote;
use squall_journal::{Control, Journal, Retention, Run};
pub use status::RunStatus;
pub use sweep::{Change, Cleanup, Patience, Stuck};
use undoer::Undoer;

use crate::failure::{Failure, Result};
use crate::home::{Home, variable};
use crate::invocation::Invocation;

const DEFAULT_KEEP_RUNS: u32 = 1_000;
const DEFAULT_KEEP_DAYS: u32 = 90;

/// This process's access to the journal, the lock files and the undo actions.
pub struct Store {
    pub invocation: Invocation,
    pub home: Home,
    pub control: Control,
    journal: Mutex<Journal>,
    undoer: Undoer,
}

impl Store {
    pub fn open(invocation: &Invocation) -> Result<Arc<Self>> {
        let home = Home::open()?;
        let journal = Journal::open(home.path())?;
        Ok(Arc::new(Self {
            invocation: invocation.clone(),
            home,
            control: journal.control().clone(),
            undoer: Undoer::new(journal.control().clone(), invocation.registry.clone()),
            journal: Mutex::new(journal),
        }))
    }

    /// Runs blocking work on the journal while other tasks go on. Unlike a spawned task, the work cannot be cancelled
    /// half-way.
    pub fn with<T>(&self, work: impl FnOnce(&mut Journal) -> T) -> T {
        tokio::task::block_in_place(|| work(&mut locked(&self.journal)))
    }

    pub fn find(&self, id: &str) -> Result<Run> {
        let run = self.with(|journal| journal.run(id))?;
        run.ok_or_else(|| {
            Failure::error(format!("there is no run or fault {}", quote(id)))
                .because(Cause::NoSuchRun)
                .help("`squall status` lists them")
        })
    }

    /// Deletes old runs, as `SQUALL_KEEP_DAYS` and `SQUALL_KEEP_RUNS` say.
    fn prune(&self) -> Result<()> {
        let setting = |name: &str, default: u32| match variable(name) {
            None => Ok(default),
            Some(value) => value.to_str().and_then(|value| value.trim().parse().ok()).ok_or_else(|| {
                Failure::error(format!("{name} is not a whole number"))
                    .help(format!("unset it for the default of {default}"))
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

fn locked<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
