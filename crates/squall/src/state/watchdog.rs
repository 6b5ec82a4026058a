//! The process that undoes a run's leases when its runner dies, or is frozen past a deadline.
//!
//! It has its own session, so it outlives the runner's terminal and process group. The runner writes
//! to its stdin while it is responsive, and the kernel closes that pipe when the runner dies.

use std::convert::Infallible;
use std::io;
use std::pin::Pin;
use std::task::{Context, Waker};
use std::time::Duration;

use jiff::Timestamp;
use squall_core::exit::Exit;
use squall_journal::{Run, Stop};
use squall_os::{Signal, detach, own_command, plain, wait_until};
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWrite, BufReader};
use tokio::process::{Child, ChildStdin, Command};
use tokio::time::{Instant, sleep, timeout};

use super::Store;
use crate::failure::{Failure, Outcome};
use crate::home::Home;
use crate::output;

pub(super) const FROZEN: &str = "its runner was frozen past a deadline, and the watchdog undid it";
const READY: &str = "ready";
const START_LIMIT: Duration = Duration::from_secs(30);
/// A runner that is seen stopped is frozen after the first silence, and any other after the second.
const SHORT_SILENCE: Duration = Duration::from_millis(250);
const LONG_SILENCE: Duration = Duration::from_secs(5);
const FIRST_RETRY: Duration = Duration::from_secs(1);
const SLOWEST_RETRY: Duration = Duration::from_secs(30);
/// After this, a failed undo is left to the next command's sweep.
const RETRY_FOR: Duration = Duration::from_secs(3600);

/// The runner's handle on its watchdog.
pub(super) struct Watchdog {
    child: Child,
    heartbeat: ChildStdin,
    home: Home,
    id: String,
    started: Instant,
}

impl Watchdog {
    /// Returns once it has the journal open and is watching.
    pub(super) async fn start(home: &Home, id: &str) -> Result<Self, String> {
        let started =
            timeout(START_LIMIT, Self::spawn(home, id)).await.unwrap_or_else(|elapsed| Err(elapsed.into()));
        started.map_err(|error| format!("the watchdog could not start: {}", plain(&error)))
    }

    async fn spawn(home: &Home, id: &str) -> io::Result<Self> {
        let mut command = own_command("watchdog");
        detach(&mut command).args(["--", id]).env("SQUALL_HOME", home.path());
        let mut child = Command::from(command).spawn()?;
        let (heartbeat, stdout) =
            child.stdin.take().zip(child.stdout.take()).ok_or(io::ErrorKind::BrokenPipe)?;
        let mut answer = String::new();
        BufReader::new(stdout.take(4 << 10)).read_line(&mut answer).await?;
        if answer.trim() != READY {
            return Err(io::Error::other(if answer.is_empty() {
                "it exited at once"
            } else {
                answer.trim()
            }));
        }
        Ok(Self { child, heartbeat, home: home.clone(), id: id.to_owned(), started: Instant::now() })
    }

    /// Tells it that we are responsive, and replaces it if it has been killed.
    pub(super) async fn keep_alive(&mut self) {
        // It does not wait: the pipe of a frozen watchdog fills up.
        let _ = Pin::new(&mut self.heartbeat).poll_write(&mut Context::from_waker(Waker::noop()), b".");
        if matches!(self.child.try_wait(), Ok(Some(_))) && self.started.elapsed() >= FIRST_RETRY {
            match Self::start(&self.home, &self.id).await {
                Ok(replacement) => *self = replacement,
                Err(_) => self.started = Instant::now(),
            }
        }
    }

    /// For when nothing is left to watch. It exits by itself, and is reaped.
    pub(super) async fn dismiss(self) {
        let Self { mut child, heartbeat, .. } = self;
        drop(heartbeat);
        let _ = timeout(LONG_SILENCE, child.wait()).await;
    }
}

/// The watchdog's own side.
pub(crate) async fn watch(id: &str) -> Outcome {
    let prepare = || {
        let stdin = squall_os::read_pipe(io::stdin());
        let stdin = stdin.map_err(|_| Failure::refused("the watchdog is started by Squall itself"))?;
        let store = Store::open()?;
        Ok::<_, Failure>((store.find(id)?, store, stdin, crate::signals::listen()?))
    };
    let prepared = prepare();
    output::line(prepared.as_ref().map_or_else(|failure| failure.message.as_str(), |_| READY));
    let (run, store, mut heartbeat, signal) = prepared?;

    let (mut heard, mut beats) = (Instant::now(), [0; 256]);
    let mut next_try = Instant::now();
    loop {
        match timeout(SHORT_SILENCE, heartbeat.read(&mut beats)).await {
            Ok(Ok(1..)) => heard = Instant::now(),
            Ok(_) => break,
            Err(_) if Instant::now() >= next_try && is_frozen_past_deadline(&store, &run, heard) => {
                if !take_over(&store, &run).await {
                    next_try = Instant::now() + LONG_SILENCE;
                }
            }
            Err(_) => {}
        }
    }
    // The pipe closes a moment before the lock does.
    let _ = wait_until(LONG_SILENCE, || Ok::<_, Infallible>(!store.control.owner_lives(run.key))).await;
    // Signals were passed over until now, so that one aimed at every Squall process still leaves this one to undo.
    let (until, mut pause) = (Instant::now() + RETRY_FOR, FIRST_RETRY);
    while !store
        .close_orphan(&store.find(id).unwrap_or(run.clone()))
        .await
        .is_ok_and(|cleanup| cleanup.left_behind.is_empty())
    {
        let is_over = || {
            let is_closed =
                store.with(|journal| journal.leases(run.key)).is_ok_and(|leases| leases.is_empty());
            is_closed
                || signal.borrow().is_some()
                || Instant::now() >= until
                || !squall_journal::Journal::exists(store.home.path())
        };
        let retry = Instant::now() + pause;
        while Instant::now() < retry {
            if is_over() {
                return Ok(Exit::LeftBehind);
            }
            sleep(SHORT_SILENCE).await;
        }
        pause = (pause * 2).min(SLOWEST_RETRY);
    }
    Ok(Exit::Success)
}

fn is_frozen_past_deadline(store: &Store, run: &Run, heard: Instant) -> bool {
    let leases = || store.with(|journal| journal.leases(run.key)).unwrap_or_default();
    (heard.elapsed() >= LONG_SILENCE || run.owner.is_stopped().unwrap_or(false))
        && leases().iter().any(|lease| lease.deadline.is_some_and(|deadline| deadline <= Timestamp::now()))
}

/// Undoes a frozen runner's leases, and says whether all went well. The runner ends when it wakes.
async fn take_over(store: &Store, run: &Run) -> bool {
    let leases = store.with(|journal| journal.leases(run.key)).unwrap_or_default();
    let is_injecting = leases.iter().any(|lease| matches!(store.control.try_lock_lease(lease.key), Ok(None)));
    // One that would go on injecting when it wakes, or that blocks the journal, cannot be left alive.
    if store.control.request(run.key, Stop::Expired).is_err()
        || is_injecting
        || store.with(|journal| journal.is_write_locked(FIRST_RETRY))
    {
        let _ = run.owner.signal(Signal::KILL);
        return false;
    }
    store.undo_run(run).await.is_ok_and(|cleanup| cleanup.left_behind.is_empty())
}
