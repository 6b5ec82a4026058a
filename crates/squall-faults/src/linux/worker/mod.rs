//! Faults that are carried out by a worker: a copy of this program, in a process group of its own.
//!
//! A worker does nothing until its job arrives on stdin, which is after its lease is saved, and it
//! exits when stdin closes. The kernel takes back what it held. It looks up its own limits after it
//! gets the job, and has entered the job's container, so they are those of wherever it is by then.

pub(crate) mod children;
mod enter;
mod serve;
mod undo;
mod watch;

use std::convert::Infallible;
use std::io;
use std::os::unix::process::CommandExt;
use std::time::Duration;

use async_trait::async_trait;
use enter::ContainerEntry;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use squall_core::fault::{Active, Context, Effect, Undo};
use squall_core::units::Quantity;
use squall_core::{Error, failed};
use squall_os::{ProcessId, json_lines, own_command};
use tokio::io::AsyncWriteExt;
use tokio::process::{ChildStdin, Command};
use tokio::sync::watch::Receiver;
use tokio::time::timeout;
use watch::{WorkerExit, WorkerState};

use super::cgroup::OomCounter;
use super::container::Container;
use super::disk::marked::MarkedFile;
use crate::io_error::cannot;

pub(crate) use serve::{JobEntry, Reporter, job_entry, serve};
pub(crate) use undo::EndWorker;

/// How often a worker reports.
pub(crate) const REPORT_INTERVAL: Duration = Duration::from_millis(100);
/// How long a worker that is starting may say nothing.
const LONGEST_SILENCE: Duration = Duration::from_secs(60);
const LONGEST_LINE: usize = 64 << 10;

/// The work that a worker process does for a kind, which names it in `Mechanism::JOB`.
pub(crate) trait Job: Serialize + DeserializeOwned + Send + Sync + 'static {
    const NAME: &'static str;
    /// Whether an OOM kill shows that it hit its limit, and so is an effect and not a failure.
    const LANDS_BY_OOM: bool = false;
    /// Whether it enters the network namespace of its container, besides the cgroups.
    const JOINS_NETWORK: bool = false;
    /// Whether it starts [`children`], which must then be ended before the worker is.
    const HAS_CHILDREN: bool = false;
    type Reading: Serialize + DeserializeOwned + Clone + Send + Sync + 'static;

    /// Runs in the worker until the process ends.
    fn work(self, reporter: &Reporter<Self::Reading>) -> Result<Infallible, Error>;

    /// What the latest reading shows. `age` is how long the worker has been silent since.
    fn effect(&self, reading: &Self::Reading, age: Duration) -> Effect;

    /// The change in words, to follow "worker 4242", as in `holds memory`.
    fn change(&self) -> String;

    /// The container that the worker enters before it begins.
    fn container(&self) -> Option<&Container> {
        None
    }

    fn claim(&self) -> Option<String> {
        None
    }

    /// The file that the job creates, which would outlive the worker.
    fn file(&self) -> Option<MarkedFile> {
        None
    }
}

/// The first line of a worker's stdin.
#[derive(Serialize, Deserialize)]
struct JobRequest<J> {
    name: String,
    job: J,
    entry: Option<ContainerEntry>,
    /// The first value of the job's ramp. Each further line of stdin is the next value.
    ramp_from: Option<f64>,
}

/// A line of a worker's stdout.
#[derive(Serialize, Deserialize)]
enum Report<R> {
    Reading {
        reading: R,
        in_place: bool,
        /// The cgroup's OOM kills so far. A kill that is counted after the last report may be the worker's own.
        oom_kills: Option<u64>,
    },
    /// The error travels as its text, so its cause is sent beside it.
    Failed(Error, Option<squall_core::Cause>),
}

/// Returns once a new worker has confirmed the job's effect.
pub(crate) async fn start<J: Job>(job: J, cx: &Context) -> Result<Box<dyn Active>, Error> {
    let failed = cannot::<io::Error>("start its worker");
    let ramp_from = cx.site.ramp.as_ref().map(|ramp| ramp.from.amount);
    let entry = job
        .container()
        .cloned()
        .map(|container| ContainerEntry { container, joins_network: J::JOINS_NETWORK });
    let request = JobRequest { name: J::NAME.to_owned(), job: &job, entry, ramp_from };
    let request = json_lines::encode(&request).map_err(&failed)?;
    let (id, mut stdin, mut state) = spawn(OomCounter::find(job.container())).map_err(failed)?;
    tracing::debug!(job = J::NAME, pid = id.pid, "started a worker");
    let injecting = cx.leases.take(undo(&job, id)).await?;
    // A write fails only if the worker is dead, and then its end says more than the error would.
    let _ = timeout(LONGEST_SILENCE, stdin.write_all(&request)).await;
    // The undo begins by killing the worker, so it is safe from here on, however long the job takes.
    injecting.finish();
    confirmation::<J>(&mut state).await?;
    Ok(Box::new(Worker { job, state, last: None, stdin }))
}

fn spawn<R>(oom_kills: OomCounter) -> io::Result<(ProcessId, ChildStdin, Receiver<WorkerState<R>>)>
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

fn undo<J: Job>(job: &J, worker: ProcessId) -> Undo {
    let pid = worker.pid;
    let file = job.file();
    let inside = job.container().map(|container| format!(" in {}", container.describe())).unwrap_or_default();
    let removal = file.as_ref().map(|file| format!(", then remove {}{inside}", file.path.display()));
    let by_hand =
        format!("run `kill -9 {pid}` if that is still `squall worker`{}", removal.unwrap_or_default());
    let undo = Undo::new(
        &EndWorker { worker, file, has_children: J::HAS_CHILDREN },
        format!("worker {pid} {}{inside}", job.change()),
        by_hand,
    );
    match job.claim() {
        Some(claim) => undo.claiming(claim),
        None => undo,
    }
}

async fn confirmation<J: Job>(state: &mut Receiver<WorkerState<J::Reading>>) -> Result<(), Error> {
    loop {
        match &*state.borrow_and_update() {
            WorkerState { in_place: true, .. } => return Ok(()),
            WorkerState { end: Some(WorkerExit::OutOfMemory), reading: Some(_), .. } if J::LANDS_BY_OOM => {
                return Ok(());
            }
            WorkerState { end: Some(WorkerExit::Failed(error)), .. } => return Err(error.clone()),
            WorkerState { end: Some(end), .. } => return Err(failed!("{end} before the fault was in place")),
            _ => {}
        }
        if !matches!(timeout(LONGEST_SILENCE, state.changed()).await, Ok(Ok(()))) {
            return Err(failed!("its worker made no progress for {}s", LONGEST_SILENCE.as_secs()));
        }
    }
}

struct Worker<J: Job> {
    job: J,
    state: Receiver<WorkerState<J::Reading>>,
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
        self.loss().or_else(|| self.state.borrow().end.as_ref().map(WorkerExit::to_string))
    }

    async fn adjust(&mut self, value: Quantity) -> Result<(), Error> {
        // So short a line is written whole or not at all. A worker that is dead or frozen shows in its effect.
        let _ = timeout(REPORT_INTERVAL, json_lines::send(&mut self.stdin, &value.amount)).await;
        Ok(())
    }

    async fn stop(&mut self) {
        self.last = Some(self.effect());
    }

    fn effect(&self) -> Effect {
        if let Some(last) = &self.last {
            return last.clone();
        }
        let state = self.state.borrow();
        let Some((reading, at)) = &state.reading else { return Effect::none("its worker measured nothing") };
        let age = if state.end.is_some() { Duration::ZERO } else { at.elapsed() };
        let effect = self.job.effect(reading, age);
        match &state.end {
            Some(end @ WorkerExit::OutOfMemory) if J::LANDS_BY_OOM => {
                Effect { landed: true, detail: format!("{}; then {end}", effect.detail), ..effect }
            }
            end => {
                effect.unless_lost(self.loss().or_else(|| end.as_ref().map(WorkerExit::to_string)).as_deref())
            }
        }
    }
}
