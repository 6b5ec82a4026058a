//! The kill switch of this machine, and of namespaces in a cluster.

use squall_core::Error;
use squall_core::exit::Exit;
use squall_core::policy::Grants;
use squall_core::words::quote;
use squall_journal::{Control, RunType, Stop};
use squall_k8s::{Access, Sweep};

use crate::failure::{Failure, Result};
use crate::home::Home;
use crate::invocation::Invocation;
use crate::marks;
use crate::notice::Notice;
use crate::store::{RunStatus, Store};

pub struct Halted {
    /// The runs on this machine that the halt has ended.
    pub ended: Vec<RunStatus>,
    pub namespaces: Vec<String>,
    pub exit: Exit,
}

pub struct Resumed {
    /// Whether this machine was halted.
    pub was_halted: bool,
    /// Each namespace, with whether it was halted.
    pub namespaces: Vec<(String, bool)>,
}

/// Halts this machine and every granted namespace. Neither waits for the other, nor depends on it.
pub async fn halt(invocation: &Invocation, grants: &Grants) -> Result<Halted> {
    let access = Access::new(grants);
    let in_cluster = Namespaces::of("halt", grants, async |namespace| access.halt(namespace).await);
    let (here, all) = tokio::join!(halt_here(invocation), in_cluster);
    let (ended, mut exit) = here.inspect_err(|_| {
        all.failures.iter().for_each(|failure| invocation.notify(Notice::Error(*failure.error.clone())));
    })?;
    let namespaces = all.names();
    if !namespaces.is_empty() {
        exit = exit.max(undo_marks(invocation, &Grants { namespaces: all.names(), ..grants.clone() }).await);
    }
    all.complete("halted all the same", exit)?;
    Ok(Halted { ended, namespaces, exit })
}

pub async fn resume(grants: &Grants) -> Result<Resumed> {
    let home = Home::open()?;
    let was_halted =
        Control::new(home.path()).resume().map_err(|error| Failure::io("resume in", home.path(), &error))?;
    let access = Access::new(grants);
    let all = Namespaces::of("resume", grants, async |namespace| access.resume(namespace).await).await;
    all.complete("resumed all the same", Exit::Success)?;
    Ok(Resumed { was_halted, namespaces: all.reached })
}

async fn halt_here(invocation: &Invocation) -> Result<(Vec<RunStatus>, Exit)> {
    // The halt marker is written first, without the journal, since every runner looks for the marker itself.
    let home = Home::open()?;
    let halted =
        Control::new(home.path()).halt().map_err(|error| Failure::io("mark as halted", home.path(), &error));
    let all_the_same = "the halt stands all the same, and every living runner undoes its own faults";
    let store = Store::open(invocation)
        .map_err(|failure| if halted.is_ok() { failure.help(all_the_same) } else { failure })?;
    let mut runs = store.with(|journal| journal.open_runs())?;
    runs.retain(|run| run.run_type != RunType::Prepare);
    let exit = store.stop_runs(&runs, Stop::Halt).await?.tell(invocation);
    halted.map_err(|failure| failure.at_least(exit))?;
    Ok((store.statuses_after_stop(&runs, exit)?, exit))
}

/// Undoes the scale-downs and cordons whose owners have not, because they are dead or cannot see the halt.
async fn undo_marks(invocation: &Invocation, grants: &Grants) -> Exit {
    let sweep = async {
        Access::new(grants).await_undos().await?;
        squall_k8s::recover(grants, Sweep::All).await
    };
    match sweep.await {
        Ok(swept) => marks::tell(invocation, swept, |list| list.is_forbidden).1,
        Err(error) => {
            let context = "the halt stands, but what dead runs have left could not be looked for";
            invocation.notify(Notice::Error(error.context(context)));
            Exit::Error
        }
    }
}

/// The result of halting or resuming each granted namespace.
#[derive(Default)]
struct Namespaces {
    /// The namespaces where it worked, each with whether its state changed.
    reached: Vec<(String, bool)>,
    failures: Vec<Failure>,
}

impl Namespaces {
    /// Applies `act` to each granted namespace. One that fails does not keep the others from being tried.
    async fn of(verb: &str, grants: &Grants, act: impl AsyncFn(&str) -> Result<bool, Error>) -> Self {
        let mut all = Self::default();
        for namespace in &grants.namespaces {
            match act(namespace).await.map_err(Failure::from) {
                Ok(has_changed) => all.reached.push((namespace.clone(), has_changed)),
                Err(failure) => all
                    .failures
                    .push(failure.context(format!("cannot {verb} namespace {}", quote(namespace)))),
            }
        }
        all
    }

    fn names(&self) -> Vec<String> {
        self.reached.iter().map(|(name, _)| name.clone()).collect()
    }

    /// Fails unless every namespace was reached. `done` begins the help, which lists where the action did succeed.
    fn complete(&self, done: &str, exit: Exit) -> Result<()> {
        let Some(worst) = self.failures.iter().map(|failure| failure.exit).max() else { return Ok(()) };
        let messages: Vec<String> = self.failures.iter().map(Failure::to_string).collect();
        let reached = self.reached.iter().map(|(name, _)| format!(", and namespace {}", quote(name)));
        let help = format!("{done}: this machine{}", reached.collect::<String>());
        Err(Failure::new(worst.max(exit), messages.join("\n")).help(help).with("namespaces", self.names()))
    }
}
