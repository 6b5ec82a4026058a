//! `squall recover`, `halt` and `resume`: the commands that act on everything at once.

use serde_json::json;
use squall_core::exit::Exit;
use squall_core::fault::FaultError;
use squall_core::policy::Grants;
use squall_core::words::count;
use squall_journal::{Control, RunType, Stop};

use super::destroy;
use crate::failure::{Failure, Outcome};
use crate::home::Home;
use crate::output::Output;
use crate::state::{Change, Patience, Store, Stuck};

pub(crate) async fn recover(grants: &Grants, output: Output) -> Outcome {
    let mut cleanup = Store::open()?.sweep(Patience::WaitForRetries).await?;
    // A cluster that cannot be searched must not hide what the journal gave.
    let marks = squall_k8s::recover(grants).await.map_err(|error| {
        let failure = match error {
            FaultError::Refused(why) => Failure::refused(why),
            error => Failure::error(error.to_string()),
        };
        Failure { exit: failure.exit.max(cleanup.show()), ..failure }
    })?;
    for (id, outcome) in marks {
        match outcome {
            Ok(change) => cleanup.undone.push(Change { id, change }),
            Err(leftover) => cleanup.left_behind.push(Stuck { id, leftover }),
        }
    }
    let exit = cleanup.show();
    let text = match (cleanup.undone.len() as u64, cleanup.left_behind.len() as u64) {
        (0, 0) => "nothing to recover".to_owned(),
        (undone, 0) => format!("undid {}", count(undone, "change")),
        (undone, left) => format!("undid {}; {left} could not be undone", count(undone, "change")),
    };
    output.data(&text, &cleanup);
    Ok(exit)
}

pub(crate) async fn halt(output: Output) -> Outcome {
    // First, and without the journal: every runner looks for this by itself.
    let home = Home::open()?;
    let halted =
        Control::new(home.path()).halt().map_err(|error| Failure::io("mark as halted", home.path(), &error));
    let all_the_same = "the halt stands all the same, and every living runner undoes its own faults";
    let store =
        Store::open().map_err(|failure| if halted.is_ok() { failure.help(all_the_same) } else { failure })?;
    let mut runs = store.with(|journal| journal.open_runs())?;
    runs.retain(|run| run.run_type != RunType::Prepare);
    let exit = store.stop_runs(&runs, Stop::Halt).await?.show();
    halted.map_err(|failure| Failure { exit: failure.exit.max(exit), ..failure })?;
    let ended = destroy::standings(&store, &runs, exit)?;
    let lines: String = ended.iter().map(|standing| destroy::describe(standing) + "\n").collect();
    output.data(
        &format!("{lines}halted: new faults are refused until `squall resume`"),
        &json!({ "halted": true, "ended": ended }),
    );
    Ok(exit)
}

pub(crate) fn resume(output: Output) -> Outcome {
    let home = Home::open()?;
    let was_halted =
        Control::new(home.path()).resume().map_err(|error| Failure::io("resume in", home.path(), &error))?;
    output.data(
        if was_halted { "resumed: faults are allowed again" } else { "not halted" },
        &json!({ "halted": false }),
    );
    Ok(Exit::Success)
}
