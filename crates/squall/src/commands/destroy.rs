//! `squall destroy`: ends faults now. Safe to repeat.

use squall_core::exit::Exit;
use squall_core::words::printable;
use squall_journal::{Run, RunType, Status, Stop};

use crate::failure::{CommandResult, Failure};
use crate::output::Output;
use crate::state::{Owner, Standing, Store};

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

pub(crate) async fn execute(args: &Args, output: Output) -> CommandResult {
    if args.forget && crate::flags::is_untrusted() {
        return Err(Failure::refused("--forget is refused under --untrusted")
            .help("a person must undo the fault by hand, and then drop its record"));
    }
    let store = Store::open()?;
    let runs: Vec<Run> = match &args.id {
        Some(id) => vec![store.find(id)?],
        None => {
            let is_ours = |run: &Run| run.run_type == RunType::Create || store.owner(run) != Owner::Alive;
            store.with(|journal| journal.open_runs())?.into_iter().filter(is_ours).collect()
        }
    };
    if let Some(proxy) = runs.iter().find(|run| run.run_type == RunType::Prepare && args.id.is_some()) {
        return Err(Failure::refused(format!("{} is a prepared proxy", proxy.id))
            .help(&format!("run `squall revoke {}`", proxy.id)));
    }
    let mut cleanup = store.stop_runs(&runs, Stop::Destroy).await?;
    if let Some(run) = runs.first().filter(|run| args.forget && store.owner(run) == Owner::Gone) {
        store.forget_leases(run)?;
        cleanup.left_behind.clear();
    }
    let exit = cleanup.show();
    let standings = standings(&store, &runs, exit)?;
    match standings.as_slice() {
        [only] if args.id.is_some() => output.data(&describe(only), only),
        [] => output.data("nothing to destroy", &standings),
        all => output.data(&all.iter().map(describe).collect::<Vec<_>>().join("\n"), &standings),
    }
    Ok(exit)
}

/// How the runs stand after they were stopped.
pub(crate) fn standings(store: &Store, runs: &[Run], exit: Exit) -> CommandResult<Vec<Standing>> {
    let stand = |run: &Run| {
        // A run that ended a moment ago may have been pruned by now.
        let mut standing =
            store.standing(store.with(|journal| journal.run(&run.id))?.unwrap_or(run.clone()))?;
        // On a full disk the journal may not have heard of an undo that we saw succeed.
        if exit == Exit::Success && standing.status == Status::Stuck {
            (standing.status, standing.error, standing.left_behind) = (Status::Undone, None, Vec::new());
        }
        Ok(standing)
    };
    runs.iter().map(stand).collect()
}

pub(crate) fn describe(standing: &Standing) -> String {
    let how = match standing.status {
        Status::Undone => "is undone",
        Status::Failed => "had failed, and left nothing behind",
        Status::Starting | Status::Active | Status::Stuck => "is not undone",
    };
    let lasting = standing.effect.iter().flat_map(|effect| &effect.lasting);
    let losses: String =
        lasting.map(|what| format!("\n  this cannot be undone: {}", printable(what))).collect();
    printable(&format!("{} ({}) {how}", standing.id, standing.name)) + &losses
}
