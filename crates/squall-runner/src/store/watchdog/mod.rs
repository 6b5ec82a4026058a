//! The process that undoes a run's leases when its runner dies, or is frozen past a deadline.
//!
//! It has its own session and is not the runner's descendant, so it outlives the runner's terminal,
//! process group and process tree. The runner writes each lease to its stdin, and a beat for as long
//! as it is responsive. The kernel closes that pipe when the runner dies.

mod link;
mod message;
mod state;

use std::io::{self, Write};
use std::time::Duration;

pub(super) use link::Link;
pub(super) use message::Message;
use message::READY;
use squall_core::exit::Exit;
use squall_os::PipeReader;
use squall_os::json_lines::{Reader, ReceiveError};
use state::WatchdogState;
use tokio::time::{Instant, sleep, timeout};

use crate::failure::{Failure, Result};
use crate::home::Home;
use crate::invocation::Invocation;

pub(super) const FROZEN: &str = "its runner was frozen past a deadline, and the watchdog undid it";
/// The silence after which a runner in the stopped state counts as frozen. Any other runner does after `LONG_SILENCE`.
const SHORT_SILENCE: Duration = Duration::from_millis(250);
const LONG_SILENCE: Duration = Duration::from_secs(5);
const FIRST_RETRY: Duration = Duration::from_secs(1);
const SLOWEST_RETRY: Duration = Duration::from_secs(30);
/// How long the watchdog retries a failed undo before leaving it to the next command's sweep.
const RETRY_FOR: Duration = Duration::from_secs(3600);

/// How a watch over a runner ended.
enum WatchEnd {
    Dismissed,
    PipeClosed,
}

/// Watches over the run with this id. This is all that the process `squall watchdog` does.
pub async fn watch(invocation: &Invocation, id: &str) -> Result<Exit> {
    let prepare = || {
        let stdin = squall_os::read_pipe(io::stdin());
        let stdin = stdin.map_err(|_| Failure::refused("the watchdog is started by Squall itself"))?;
        let home = Home::locate()?;
        Ok::<_, Failure>((
            crate::signals::listen()?,
            WatchdogState::new(invocation, home.clone(), id),
            home,
            stdin,
        ))
    };
    let prepared = prepare();
    // The runner reads this line. If it is gone already, there may still be leases to undo.
    let _ =
        writeln!(io::stdout(), "{}", prepared.as_ref().map_or_else(Failure::to_string, |_| READY.to_owned()));
    let (signal, mut state, home, stdin) = prepared?;
    if let WatchEnd::Dismissed = follow(stdin, &mut state).await {
        return Ok(Exit::Success);
    }

    // Signals are ignored until here, so that one sent to every Squall process still leaves the watchdog to undo.
    let until = Instant::now() + RETRY_FOR;
    let mut pause = FIRST_RETRY;
    loop {
        state.clean_up().await;
        let retry = Instant::now() + pause;
        while Instant::now() < retry {
            if state.is_done() {
                return Ok(Exit::Success);
            }
            if signal.borrow().is_some() || Instant::now() >= until || !home.exists() {
                return Ok(Exit::LeftBehind);
            }
            sleep(SHORT_SILENCE).await;
        }
        pause = (pause * 2).min(SLOWEST_RETRY);
    }
}

/// Reads the runner's messages until they end, and undoes its leases if it is frozen past a deadline.
async fn follow(stdin: PipeReader, state: &mut WatchdogState) -> WatchEnd {
    // A lease must never be dropped for its size, and only the runner can write to this pipe.
    let mut messages = Reader::new(stdin, isize::MAX as usize);
    let mut heard = Instant::now();
    let mut next_try = Instant::now();
    loop {
        match timeout(SHORT_SILENCE, messages.receive()).await {
            Ok(Ok(Message::Dismissed)) => return WatchEnd::Dismissed,
            Ok(Ok(message)) => {
                heard = Instant::now();
                state.hear(message);
            }
            // The runner died in the middle of the line, and so before it made that change.
            Ok(Err(ReceiveError::Malformed(_) | ReceiveError::TooLong { .. })) => {}
            Ok(Err(_)) => return WatchEnd::PipeClosed,
            Err(_) => {
                let is_frozen = || heard.elapsed() >= LONG_SILENCE || state.is_runner_stopped();
                if Instant::now() >= next_try && state.is_overdue() && is_frozen() {
                    state.take_over().await;
                    next_try = Instant::now() + LONG_SILENCE;
                }
            }
        }
    }
}
