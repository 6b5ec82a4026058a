//! `squall halt` and `resume`: the kill switch of this machine, and of namespaces in a cluster.

use serde_json::json;
use squall_core::Error;
use squall_core::exit::Exit;
use squall_core::policy::Grants;
use squall_core::words::quote;
use squall_journal::{Control, RunType, Stop};
use squall_k8s::{Access, HALT_CONFIG_MAP, Sweep};

use super::{destroy, recover};
use crate::failure::{CommandResult, Failure};
use crate::flags::GrantFlags;
use crate::home::Home;
use crate::output::{self, Output};
use crate::state::{Standing, Store};

fn grants_of(flags: &GrantFlags) -> CommandResult<Grants> {
    let grants = flags.grants();
    if grants.namespaces.is_empty() && (grants.context.is_some() || !grants.nodes.is_empty()) {
        return Err(Failure::refused("a halt in a cluster is kept for each namespace, and none is named")
            .help("add `--allow-namespace NAME`"));
    }
    Ok(grants)
}

/// What came of one act in each namespace.
#[derive(Default)]
struct Reach {
    /// Each with whether its state changed.
    reached: Vec<(String, bool)>,
    failures: Vec<Failure>,
}

impl Reach {
    /// One namespace that fails does not keep the others from being tried.
    async fn of(verb: &str, grants: &Grants, act: impl AsyncFn(&str) -> Result<bool, Error>) -> Self {
        let mut reach = Self::default();
        for namespace in &grants.namespaces {
            match act(namespace).await.map_err(Failure::from) {
                Ok(has_changed) => reach.reached.push((namespace.clone(), has_changed)),
                Err(failure) => {
                    let message =
                        format!("cannot {verb} namespace {}: {}", quote(namespace), failure.message);
                    reach.failures.push(Failure { message, ..failure });
                }
            }
        }
        reach
    }

    fn names(&self) -> Vec<&str> {
        self.reached.iter().map(|(name, _)| name.as_str()).collect()
    }

    /// Fails unless every namespace was reached. `done` says what has happened all the same.
    fn complete(&self, done: &str, exit: Exit) -> CommandResult<()> {
        let Some(worst) = self.failures.iter().map(|failure| failure.exit).max() else { return Ok(()) };
        let messages: Vec<&str> = self.failures.iter().map(|failure| failure.message.as_str()).collect();
        let reached = self.reached.iter().map(|(name, _)| format!(", and namespace {}", quote(name)));
        let help = format!("{done}: this machine{}", reached.collect::<String>());
        Err(Failure::new(worst.max(exit), messages.join("\n")).help(&help).with("namespaces", self.names()))
    }
}

pub(crate) async fn halt(flags: &GrantFlags, output: Output) -> CommandResult {
    let grants = grants_of(flags)?;
    let access = Access::new(&grants);
    // Neither waits for the other, nor depends on it.
    let (here, reach) =
        tokio::join!(halt_here(), Reach::of("halt", &grants, async |namespace| access.halt(namespace).await));
    let (ended, mut exit) =
        here.inspect_err(|_| reach.failures.iter().for_each(|each| output::error(&each.message)))?;
    if !reach.reached.is_empty() {
        let namespaces = reach.names().into_iter().map(str::to_owned).collect();
        exit = exit.max(undo_marks(&Grants { namespaces, ..grants.clone() }).await);
    }
    reach.complete("halted all the same", exit)?;
    let mut lines: Vec<String> = ended.iter().map(destroy::describe).collect();
    let same = if grants.namespaces.is_empty() { "" } else { " with the same flags" };
    lines.push(format!("halted: new faults are refused until `squall resume`{same}"));
    if grants.namespaces.is_empty() {
        output::notice(
            "note: this reaches only the Squalls that share this SQUALL_HOME, and none in a cluster or on another machine\n\
             help: to stop all that act on a namespace, run `squall halt --context NAME --allow-namespace NS`",
        );
    } else {
        lines.extend(reach.names().into_iter().map(|name| {
            format!(
                "halted in namespace {}, for every Squall that may read its ConfigMap `{HALT_CONFIG_MAP}`",
                quote(name)
            )
        }));
    }
    output.data(&lines.join("\n"), &json!({ "halted": true, "ended": ended, "namespaces": reach.names() }));
    Ok(exit)
}

async fn halt_here() -> CommandResult<(Vec<Standing>, Exit)> {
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
    Ok((destroy::standings(&store, &runs, exit)?, exit))
}

/// Undoes the scale-downs and cordons whose owners have not, because they are dead or cannot see the halt.
async fn undo_marks(grants: &Grants) -> Exit {
    let sweep = async {
        Access::new(grants).await_undos().await?;
        squall_k8s::recover(grants, Sweep::All).await
    };
    sweep.await.map(|marks| recover::show_marks(marks, |list| list.is_forbidden).1).unwrap_or_else(|error| {
        output::error(&format!(
            "the halt stands, but what dead runs have left could not be looked for: {error}"
        ));
        Exit::Error
    })
}

pub(crate) async fn resume(flags: &GrantFlags, output: Output) -> CommandResult {
    let grants = grants_of(flags)?;
    let home = Home::open()?;
    let was_halted =
        Control::new(home.path()).resume().map_err(|error| Failure::io("resume in", home.path(), &error))?;
    let access = Access::new(&grants);
    let reach = Reach::of("resume", &grants, async |namespace| access.resume(namespace).await).await;
    reach.complete("resumed all the same", Exit::Success)?;
    if grants.namespaces.is_empty() {
        output::notice(
            "note: a halt in a cluster stays until `squall resume --context NAME --allow-namespace NS`",
        );
    }
    let here = match (was_halted, reach.reached.is_empty()) {
        (true, true) => Some("resumed: faults are allowed again"),
        (true, false) => Some("resumed on this machine"),
        (false, is_alone) => is_alone.then_some("not halted"),
    };
    let there = reach.reached.iter().map(|(name, has_changed)| {
        format!("{} in namespace {}", if *has_changed { "resumed" } else { "not halted" }, quote(name))
    });
    let lines: Vec<String> = here.map(str::to_owned).into_iter().chain(there).collect();
    output.data(&lines.join("\n"), &json!({ "halted": false, "namespaces": reach.names() }));
    Ok(Exit::Success)
}
