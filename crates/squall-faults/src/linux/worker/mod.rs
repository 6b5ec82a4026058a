//! Faults that are carried out by a worker: a copy of this program, in a process group of its own.
//!
//! A worker does nothing until its job arrives on stdin, which is after its lease is saved, and it
//! exits when stdin closes. The kernel takes back what it held. It looks up its own limits after it
//! gets the job, and has entered the job's container, so they are those of wherever it is by then.

mod enter;
mod serve;
mod undo;
mod watch;

use std::convert::Infallible;
use std::io;
use std::os::unix::process::CommandExt;
use std::time::Duration;

use async_trait::async_trait;
use enter::Entry;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
pub(crate) use serve::{Offer, Reporter, offer, serve};
use squall_core::Error;
use squall_core::fault::{Active, Context, Effect, Undo};
use squall_core::units::Quantity;
use squall_os::{ProcessId, error_text, own_command};
use tokio::io::AsyncWriteExt;
use tokio::process::{ChildStdin, Command};
use tokio::sync::watch::Receiver;
use tokio::time::timeout;
pub(crate) use undo::EndWorker;
use watch::{End, Seen};

use crate::linux::cgroup::OomCounter;
use crate::linux::container::Container;
use crate::linux::disk::marked::MarkedFile;

/// How often a worker reports.
pub(crate) const PULSE: Duration = Duration::from_millis(100);
/// How long a worker that is starting may say nothing.
const LONGEST_SILENCE: Duration = Duration::from_secs(60);
const LONGEST_LINE: u64 = 64 << 10;

/// What a worker is told to do. Each one is listed in `crate::work`.
pub(crate) trait Job: Serialize + DeserializeOwned + Send + Sync + 'static {
    const NAME: &'static str;
    /// Whether an OOM kill shows that it hit its limit, and so is an effect and not a failure.
    const LANDS_BY_OOM: bool = false;
    /// Whether it enters the network namespace of its container, besides the cgroups.
    const JOINS_NETWORK: bool = false;
    type Reading: Serialize + DeserializeOwned + Clone + Send + Sync + 'static;

    /// Runs in the worker until the process ends.
    fn work(self, reporter: &Reporter<Self::Reading>) -> Result<Infallible, String>;

    /// What the latest reading shows. `age` is how long the worker has been silent since.
    fn effect(&self, reading: &Self::Reading, age: Duration) -> Effect;

    /// What is in place, to follow "worker 4242", as in `holds memory`.
    fn change(&self) -> String;

    /// Where the worker goes before it begins.
    fn container(&self) -> Option<&Container> {
        None
    }

    fn claim(&self) -> Option<String> {
        None
    }

    /// A file that it makes, which would outlive it.
    fn file(&self) -> Option<MarkedFile> {
        None
    }
}

/// The first line of a worker's stdin.
#[derive(Serialize, Deserialize)]
struct Order<J> {
    name: String,
    job: J,
    entry: Option<Entry>,
    /// Where its ramp begins. Each further line is the next value.
    ramp_from: Option<f64>,
}

/// A line of a worker's stdout.
#[derive(Serialize, Deserialize)]
enum Report<R> {
    Reading {
        reading: R,
        in_place: bool,
        /// So far. A kill counted after the last report may be the worker's own.
        oom_kills: Option<u64>,
    },
    Failed(String),
}

/// Turns an I/O error into the sentence "cannot WHAT: WHY".
pub(crate) fn cannot<E: Into<io::Error>>(what: impl std::fmt::Display) -> impl Fn(E) -> String {
    move |error| format!("cannot {what}: {}", error_text(&error.into()))
}

/// Returns once a new worker has confirmed the job's effect.
pub(crate) async fn start<J: Job>(job: J, cx: &Context) -> Result<Box<dyn Active>, Error> {
    let failed = |error: io::Error| Error::failed(cannot("start its worker")(error));
    let ramp_from = cx.site.ramp.as_ref().map(|ramp| ramp.from.amount);
    let entry =
        job.container().cloned().map(|container| Entry { container, joins_network: J::JOINS_NETWORK });
    let mut order = serde_json::to_vec(&Order { name: J::NAME.to_owned(), job: &job, entry, ramp_from })
        .map_err(|error| failed(error.into()))?;
    order.push(b'\n');
    let (id, mut stdin, mut seen) = spawn(OomCounter::find(job.container())).map_err(failed)?;
    let injecting = cx.leases.take(undo(&job, id)).await?;
    // A write fails only if the worker is dead, and then its end says more than the error would.
    let _ = timeout(LONGEST_SILENCE, stdin.write_all(&order)).await;
    // The undo begins by killing the worker, so it is safe from here on, however long the job takes.
    injecting.finish();
    confirmation::<J>(&mut seen).await.map_err(Error::failed)?;
    Ok(Box::new(Worker { job, seen, last: None, stdin }))
}

fn spawn<R>(oom_kills: OomCounter) -> io::Result<(ProcessId, ChildStdin, Receiver<Seen<R>>)>
where
    R: DeserializeOwned + Send + Sync + 'static,
{
    let mut command = own_command("worker");
    // Ctrl-C is for the runner, which then ends the worker in good order.
    command.process_group(0);
    let mut child = Command::from(command).kill_on_drop(true).spawn()?;
    let id = ProcessId::of(child.id().ok_or(io::ErrorKind::NotFound)? as i32)?;
    let (id, stdin) = id.zip(child.stdin.take()).ok_or(io::ErrorKind::NotFound)?;
    Ok((id, stdin, watch::follow(child, oom_kills)))
}

fn undo(job: &impl Job, worker: ProcessId) -> Undo {
    let pid = worker.pid;
    let file = job.file();
    let inside = job.container().map(|container| format!(" in {}", container.describe())).unwrap_or_default();
    let removal = file.as_ref().map(|file| format!(", then remove {}{inside}", file.path.display()));
    let by_hand =
        format!("run `kill -9 {pid}` if that is still `squall worker`{}", removal.unwrap_or_default());
    let undo =
        Undo::new(&EndWorker { worker, file }, format!("worker {pid} {}{inside}", job.change()), by_hand);
    match job.claim() {
        Some(claim) => undo.claiming(claim),
        None => undo,
    }
}

async fn confirmation<J: Job>(seen: &mut Receiver<Seen<J::Reading>>) -> Result<(), String> {
    loop {
        match &*seen.borrow_and_update() {
            Seen { in_place: true, .. } => return Ok(()),
            Seen { end: Some(End::OutOfMemory), reading: Some(_), .. } if J::LANDS_BY_OOM => return Ok(()),
            Seen { end: Some(End::Failed(error)), .. } => return Err(error.clone()),
            Seen { end: Some(end), .. } => return Err(format!("{end} before the fault was in place")),
            _ => {}
        }
        if !matches!(timeout(LONGEST_SILENCE, seen.changed()).await, Ok(Ok(()))) {
            return Err(format!("its worker made no progress for {}s", LONGEST_SILENCE.as_secs()));
        }
    }
}

struct Worker<J: Job> {
    job: J,
    seen: Receiver<Seen<J::Reading>>,
    /// The effect when it was stopped. The kill that follows is no loss.
    last: Option<Effect>,
    stdin: ChildStdin,
}

impl<J: Job> Worker<J> {
    fn loss(&self) -> Option<String> {
        self.job.container()?.loss()
    }
}

#[async_trait]
impl<J: Job> Active for Worker<J> {
    async fn observe(&mut self) -> Option<String> {
        self.loss().or_else(|| self.seen.borrow().end.as_ref().map(End::to_string))
    }

    async fn adjust(&mut self, value: Quantity) -> Result<(), Error> {
        // So short a line is written whole or not at all. A worker that is dead or frozen shows in its effect.
        let _ = timeout(PULSE, self.stdin.write_all(format!("{:e}\n", value.amount).as_bytes())).await;
        Ok(())
    }

    async fn stop(&mut self) {
        self.last = Some(self.effect());
    }

    fn effect(&self) -> Effect {
        if let Some(last) = &self.last {
            return last.clone();
        }
        let seen = self.seen.borrow();
        let Some((reading, at)) = &seen.reading else { return Effect::none("its worker measured nothing") };
        let age = if seen.end.is_some() { Duration::ZERO } else { at.elapsed() };
        let effect = self.job.effect(reading, age);
        match &seen.end {
            Some(end @ End::OutOfMemory) if J::LANDS_BY_OOM => {
                Effect { landed: true, detail: format!("{}; then {end}", effect.detail), ..effect }
            }
            end => effect.unless_lost(self.loss().or_else(|| end.as_ref().map(End::to_string)).as_deref()),
        }
    }
}
