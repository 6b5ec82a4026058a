//! Tells whether the process that owns a run is still at work on it.

use squall_journal::Run;

use super::Store;

/// Whether the process that owns a run is still working on it.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Owner {
    Alive,
    /// The owner has been killed and will undo nothing, but the kernel has not yet released its locks.
    Dying,
    /// The owner has died, or has ended the run.
    Gone,
}

impl Store {
    pub fn owner(&self, run: &Run) -> Owner {
        if run.ended_at.is_some() || !(self.control.owner_lives(run.key) || self.has_lost_its_lock(run)) {
            Owner::Gone
        } else if run.owner.is_doomed() {
            Owner::Dying
        } else {
            Owner::Alive
        }
    }

    /// Whether the run goes on although its lock file has been deleted.
    fn has_lost_its_lock(&self, run: &Run) -> bool {
        // The journal is read last: a daemon outlives its runs, and records each end before it removes the file.
        let is_open = || {
            let now = self.with(|journal| journal.run(&run.id));
            now.map_or(true, |now| now.is_some_and(|now| now.ended_at.is_none()))
        };
        !self.control.has_lock_file(run.key) && run.owner.is_alive().unwrap_or(false) && is_open()
    }
}
