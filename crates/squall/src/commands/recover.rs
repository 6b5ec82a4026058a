//! `squall recover`: undoes what dead runs have left, from the journal and from the marks in a cluster.

use squall_core::exit::Exit;
use squall_core::policy::Grants;
use squall_core::words::{count, printable};
use squall_k8s::{Found, Sweep};

use crate::failure::{Failure, Outcome};
use crate::output::{self, Output};
use crate::state::{Change, Cleanup, Patience, Store, Stuck};

pub(crate) async fn execute(grants: &Grants, output: Output) -> Outcome {
    let mut cleanup = Store::open()?.sweep(Patience::WaitForRetries).await?;
    let exit = cleanup.show();
    let marks = squall_k8s::recover(grants, if grants.yes { Sweep::All } else { Sweep::Overdue }).await;
    // A cluster that cannot be searched must not hide what the journal gave.
    let marks = marks
        .map_err(Failure::from)
        .map_err(|failure| Failure { exit: failure.exit.max(exit), ..failure })?;
    let (marks, marks_exit) = show_marks(marks);
    cleanup.extend(marks);
    conclude(&cleanup, output);
    Ok(exit.max(marks_exit))
}

/// `squall retire`, which the chart runs before it takes the daemon's rights away.
pub(crate) async fn retire(namespace: &str, deployment: &str, grants: &Grants, output: Output) -> Outcome {
    let (cleanup, exit) = show_marks(squall_k8s::retire(grants, namespace, deployment).await?);
    conclude(&cleanup, output);
    Ok(exit)
}

/// Says on stderr what was undone and what remains. No journal has a record of these that could be dropped.
pub(super) fn show_marks(marks: Vec<Found>) -> (Cleanup, Exit) {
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
    let exit = if cleanup.left_behind.is_empty() { Exit::Success } else { Exit::LeftBehind };
    (cleanup, exit)
}

fn conclude(cleanup: &Cleanup, output: Output) {
    let text = match (cleanup.undone.len() as u64, cleanup.left_behind.len() as u64) {
        (0, 0) => "nothing to recover".to_owned(),
        (undone, 0) => format!("undid {}", count(undone, "change")),
        (undone, left) => format!("undid {}; {left} could not be undone", count(undone, "change")),
    };
    output.data(&text, cleanup);
}
