//! `squall destroy`: ends faults now. Safe to repeat.

use squall_core::words::printable;
use squall_journal::{Run, RunType, Status, Stop};
use squall_runner::store::{Owner, RunStatus, Store};
use squall_runner::{Failure, Invocation};

use crate::output::{CommandResult, Output};

#[derive(clap::Args)]
pub(crate) struct Args {
    /// What `create` printed, or a scenario run's id
    #[arg(required_unless_present = "all")]
    id: Option<String>,
    /// Every fault that was created by hand; `halt` also ends scenario runs
    #[arg(long, conflicts_with = "id")]
    all: bool,
    /// If it cannot be undone, drop its record: you have undone it by hand
    #[arg(long, conflicts_with = "all")]
    forget: bool,
}

impl Args {
    pub(crate) fn of(id: &str, forget: bool) -> Self {
        Self { id: Some(id.to_owned()), all: false, forget }
    }
}

pub(crate) async fn execute(args: &Args, invocation: &Invocation, output: Output) -> CommandResult {
    if args.forget && invocation.trust.is_untrusted() {
        return Err(Failure::refused("--forget is refused under --untrusted")
            .help("a person must undo the fault by hand, and then drop its record"));
    }
    let store = Store::open(invocation)?;
    let runs: Vec<Run> = match &args.id {
        Some(id) => vec![store.find(id)?],
        None => {
            let is_ours = |run: &Run| run.run_type == RunType::Create || store.owner(run) != Owner::Alive;
            store.with(|journal| journal.open_runs())?.into_iter().filter(is_ours).collect()
        }
    };
    if let Some(proxy) = runs.iter().find(|run| run.run_type == RunType::Prepare && args.id.is_some()) {
        return Err(Failure::refused(format!("{} is a prepared proxy", proxy.id))
            .help(format!("run `squall revoke {}`", proxy.id)));
    }
    let mut cleanup = store.stop_runs(&runs, Stop::Destroy).await?;
    if let Some(run) = runs.first().filter(|run| args.forget && store.owner(run) == Owner::Gone) {
        store.forget_leases(run)?;
        cleanup.left_behind.clear();
    }
    let exit = cleanup.tell(invocation);
    let statuses = store.statuses_after_stop(&runs, exit)?;
    match statuses.as_slice() {
        [only] if args.id.is_some() => output.data(&describe(only), only),
        [] => output.data("nothing to destroy", &statuses),
        all => output.data(&all.iter().map(describe).collect::<Vec<_>>().join("\n"), &statuses),
    }
    Ok(exit)
}

pub(crate) fn describe(record: &RunStatus) -> String {
    let how = match record.status {
        Status::Undone => "is undone",
        Status::Failed => "had failed, and left nothing behind",
        Status::Starting | Status::Active | Status::Stuck => "is not undone",
    };
    let lasting = record.effect.iter().flat_map(|effect| &effect.lasting);
    let losses: String =
        lasting.map(|what| format!("\n  this cannot be undone: {}", printable(what))).collect();
    printable(&format!("{} ({}) {how}", record.id, record.name)) + &losses
}
