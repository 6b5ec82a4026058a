//! `squall recover`: undoes what dead runs have left, from the journal and from the marks in a cluster.

use squall_core::exit::Exit;
use squall_core::policy::Grants;
use squall_core::words::count;
use squall_k8s::Sweep;
use squall_runner::store::{Cleanup, Patience, Store};
use squall_runner::{Failure, Invocation, marks};

use crate::output::{CommandResult, Output};

pub(crate) async fn execute(grants: &Grants, invocation: &Invocation, output: Output) -> CommandResult {
    let mut cleanup = Store::open(invocation)?.sweep(Patience::WaitForRetries).await?;
    let exit = cleanup.tell(invocation);
    let marks = squall_k8s::recover(grants, if grants.yes { Sweep::All } else { Sweep::Overdue }).await;
    // A cluster that cannot be searched must not hide the result of the journal's sweep.
    let marks = marks.map_err(Failure::from).map_err(|failure| failure.at_least(exit))?;
    let (marks, marks_exit) = marks::tell(invocation, marks, |_| false);
    cleanup.extend(marks);
    conclude(&cleanup, marks_exit, output);
    Ok(exit.max(marks_exit))
}

/// `squall retire`, which the Helm chart runs before it removes the daemon's permissions.
pub(crate) async fn retire(
    namespace: &str,
    deployment: &str,
    grants: &Grants,
    invocation: &Invocation,
    output: Output,
) -> CommandResult {
    let swept = squall_k8s::retire(grants, namespace, deployment).await?;
    // A namespace that was deleted has taken its Role with it, and must not keep the chart from being removed.
    let (cleanup, exit) = marks::tell(invocation, swept, |list| list.is_forbidden);
    conclude(&cleanup, exit, output);
    Ok(exit)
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
