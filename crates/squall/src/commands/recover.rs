//! `squall recover`: undoes what dead runs have left, from the journal and from the marks in a cluster.

use squall_core::exit::Exit;
use squall_core::policy::Grants;
use squall_core::words::{count, printable};
use squall_k8s::{Sweep, SweepResult, Unsearched};

use crate::failure::{CommandResult, Failure};
use crate::output::{self, Output};
use crate::state::{Change, Cleanup, Patience, Store, Stuck};

pub(crate) async fn execute(grants: &Grants, output: Output) -> CommandResult {
    let mut cleanup = Store::open()?.sweep(Patience::WaitForRetries).await?;
    let exit = cleanup.show();
    let marks = squall_k8s::recover(grants, if grants.yes { Sweep::All } else { Sweep::Overdue }).await;
    // A cluster that cannot be searched must not hide what the journal gave.
    let marks = marks
        .map_err(Failure::from)
        .map_err(|failure| Failure { exit: failure.exit.max(exit), ..failure })?;
    let (marks, marks_exit) = show_marks(marks, |_| false);
    cleanup.extend(marks);
    conclude(&cleanup, marks_exit, output);
    Ok(exit.max(marks_exit))
}

/// `squall retire`, which the chart runs before it takes the daemon's rights away.
pub(crate) async fn retire(
    namespace: &str,
    deployment: &str,
    grants: &Grants,
    output: Output,
) -> CommandResult {
    let swept = squall_k8s::retire(grants, namespace, deployment).await?;
    // A namespace that was deleted has taken its Role with it, and must not keep the chart from being removed.
    let (cleanup, exit) = show_marks(swept, |list| list.is_forbidden);
    conclude(&cleanup, exit, output);
    Ok(exit)
}

/// Says on stderr what was undone and what remains. No journal has a record of these that could be dropped.
///
/// A list that could not be read is an error, unless `is_tolerated`.
pub(super) fn show_marks(
    SweepResult { marks, unsearched }: SweepResult,
    is_tolerated: fn(&Unsearched) -> bool,
) -> (Cleanup, Exit) {
    let mut cleanup = Cleanup::default();
    for (id, outcome) in marks {
        match outcome {
            Ok(change) => cleanup.undone.push(Change { id, change }),
            Err(leftover) => cleanup.left_behind.push(Stuck { id, leftover }),
        }
    }
    cleanup.show_undone();
    for Stuck { leftover, .. } in &cleanup.left_behind {
        let error = printable(&leftover.error);
        output::error(&format!(
            "{}: {error}\nhelp: to undo it by hand: {}",
            leftover.change, leftover.by_hand
        ));
    }
    let mut exit = if cleanup.left_behind.is_empty() { Exit::Success } else { Exit::LeftBehind };
    for list in unsearched {
        let message = format!("what dead runs have left may still be in place: {}", list.why);
        if is_tolerated(&list) {
            output::warning(&message);
        } else {
            output::error(&message);
            exit = exit.max(Exit::Error);
        }
    }
    (cleanup, exit)
}

fn conclude(cleanup: &Cleanup, exit: Exit, output: Output) {
    let text = match (cleanup.undone.len() as u64, cleanup.left_behind.len() as u64) {
        (0, 0) if exit != Exit::Success => "nothing was recovered".to_owned(),
        (0, 0) => "nothing to recover".to_owned(),
        (undone, 0) => format!("undid {}", count(undone, "change")),
        (undone, left) => format!("undid {}; {left} could not be undone", count(undone, "change")),
    };
    output.data(&text, cleanup);
}
