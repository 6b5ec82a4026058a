//! Reports the cleanup of changes that dead runs left marked on cluster objects. The local journal has no record of
//! them.

use squall_core::exit::Exit;
use squall_core::failed;
use squall_k8s::{SweepResult, Unsearched};

use crate::invocation::Invocation;
use crate::notice::Notice;
use crate::store::{Change, Cleanup, Stuck};

/// Reports what was undone and what remains. A failure to list objects is an error, unless `is_tolerated` accepts it.
pub fn tell(
    invocation: &Invocation,
    SweepResult { marks, unsearched }: SweepResult,
    is_tolerated: fn(&Unsearched) -> bool,
) -> (Cleanup, Exit) {
    let mut cleanup = Cleanup::default();
    for (id, undone) in marks {
        match undone {
            Ok(change) => cleanup.undone.push(Change { id, change }),
            Err(leftover) => cleanup.left_behind.push(Stuck { id, leftover }),
        }
    }
    cleanup.tell_undone(invocation);
    cleanup.left_behind.iter().for_each(|stuck| invocation.notify(Notice::MarkLeftBehind(&stuck.leftover)));
    let mut exit = if cleanup.left_behind.is_empty() { Exit::Success } else { Exit::LeftBehind };
    for list in unsearched {
        let error = failed!("what dead runs have left may still be in place: {}", list.why);
        if is_tolerated(&list) {
            invocation.notify(Notice::Warning(error));
        } else {
            invocation.notify(Notice::Error(error));
            exit = exit.max(Exit::Error);
        }
    }
    (cleanup, exit)
}
