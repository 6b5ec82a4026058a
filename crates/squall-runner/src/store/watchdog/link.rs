//! The runner's end of the pipes to one watchdog process.

use std::io;
use std::pin::Pin;
use std::task::{Context, Poll, Waker};
use std::time::Duration;

use squall_os::{disown, json_lines, own_command};
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWrite, BufReader};
use tokio::process::{ChildStdin, ChildStdout, Command};
use tokio::sync::watch;
use tokio::time::timeout;

use super::message::{Message, READY};
use crate::home::Home;

const LONGEST_ANSWER: u64 = 4 << 10;
const EXIT_LIMIT: Duration = Duration::from_secs(5);

/// The connection to a watchdog. Dropping it closes the pipe, which makes the watchdog undo every lease that it holds.
pub(in crate::store) struct Link {
    pipe: ChildStdin,
    /// The bytes that the pipe had no room for. Writing never blocks, so a frozen watchdog cannot delay a rollback.
    unsent: Vec<u8>,
    /// The watchdog's first line. The channel closes when the watchdog exits, since it is not a child that can be
    /// waited for.
    answer: watch::Receiver<Option<String>>,
}

impl Link {
    pub(in crate::store) fn start(home: &Home, id: &str) -> io::Result<Self> {
        let mut command = own_command("watchdog");
        disown(&mut command).args(["--", id]).env("SQUALL_HOME", home.path());
        let mut child = Command::from(command).spawn()?;
        let (pipe, stdout) = child.stdin.take().zip(child.stdout.take()).ok_or(io::ErrorKind::BrokenPipe)?;
        let (tell, answer) = watch::channel(None);
        tokio::spawn(async move { tokio::join!(child.wait(), follow(stdout, tell)) });
        Ok(Self { pipe, unsent: Vec::new(), answer })
    }

    /// Resolves once the watchdog is watching.
    pub(in crate::store) fn ready(&self) -> impl Future<Output = io::Result<()>> + use<> {
        let mut answer = self.answer.clone();
        async move {
            match answer.wait_for(Option::is_some).await.ok().and_then(|answer| answer.clone()).as_deref() {
                Some(READY) => Ok(()),
                Some("") | None => Err(io::Error::other("it exited at once")),
                Some(error) => Err(io::Error::other(error)),
            }
        }
    }

    pub(in crate::store) fn is_gone(&self) -> bool {
        self.answer.has_changed().is_err()
    }

    /// Queues the message, and sends what the pipe will take.
    pub(in crate::store) fn tell(&mut self, message: &Message) {
        // Encoding cannot fail, because every part of a message can be written as JSON.
        self.unsent.extend(json_lines::encode(message).unwrap_or_default());
        let _ = self.send();
    }

    /// Sends a heartbeat to show that the runner is responsive. None is queued behind a full pipe.
    pub(in crate::store) fn beat(&mut self) {
        if self.send().unwrap_or(false) {
            self.tell(&Message::Beat);
        }
    }

    /// Sends what the pipe will take, and says whether that was everything.
    pub(in crate::store) fn send(&mut self) -> io::Result<bool> {
        let mut context = Context::from_waker(Waker::noop());
        while !self.unsent.is_empty() {
            match Pin::new(&mut self.pipe).poll_write(&mut context, &self.unsent)? {
                Poll::Ready(written @ 1..) => drop(self.unsent.drain(..written)),
                _ => return Ok(false),
            }
        }
        Ok(Pin::new(&mut self.pipe).poll_flush(&mut context)?.is_ready())
    }

    /// Closes the pipe, and waits for the watchdog to exit.
    pub(in crate::store) async fn close(mut self) {
        let _ = squall_os::wait_until(EXIT_LIMIT, || self.send()).await;
        let Self { pipe, mut answer, .. } = self;
        drop(pipe);
        let _ = timeout(EXIT_LIMIT, answer.wait_for(|_| false)).await;
    }
}

/// Passes on the watchdog's first line, and returns when it has exited.
async fn follow(stdout: ChildStdout, tell: watch::Sender<Option<String>>) {
    let mut stdout = BufReader::new(stdout);
    let mut line = String::new();
    let _ = (&mut stdout).take(LONGEST_ANSWER).read_line(&mut line).await;
    tell.send_replace(Some(line.trim().to_owned()));
    let _ = tokio::io::copy(&mut stdout, &mut tokio::io::sink()).await;
}
