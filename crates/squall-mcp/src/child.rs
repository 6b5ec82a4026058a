//! Runs one command line, and asks it to roll back when it is no longer wanted.

use std::io;
use std::process::Stdio;
use std::time::Duration;

use squall_os::{ProcessId, Signal, in_own_group, own_binary};
use tokio::io::{AsyncRead, AsyncReadExt};
use tokio::process::Command;
use tokio::sync::watch;

const LARGEST_STDOUT: u64 = 128 << 20;
const LARGEST_STDERR: usize = 8 << 10;
/// How long a child gets to roll back. After that it is killed, and its watchdog undoes the rest.
pub(crate) const ROLLBACK_LIMIT: Duration = Duration::from_secs(60);
/// How long the child's pipes are read after it exits. A process that it started may hold them open.
const PIPE_LIMIT: Duration = Duration::from_secs(5);

pub(crate) struct Finished {
    /// The child's exit code. `None` if a signal ended it.
    pub(crate) code: Option<i32>,
    /// The child's stdout. `None` if it was too large.
    pub(crate) stdout: Option<Vec<u8>>,
    pub(crate) stderr: String,
}

/// Runs `squall` with these arguments, and tells it to roll back if `unwanted` completes first. `stderr` always holds
/// the end of what the child has written there.
pub(crate) async fn run(
    words: &[String],
    stderr: watch::Sender<Vec<u8>>,
    unwanted: impl Future<Output = ()>,
) -> io::Result<Finished> {
    let mut command = Command::new(own_binary());
    command.arg(format!("--ends-with={}", std::process::id())).args(words);
    command.env("NO_COLOR", "1").env_remove("CLICOLOR_FORCE");
    // The stderr of the child goes to the agent, and the log is meant for the owner.
    command.env_remove("SQUALL_LOG");
    // In its own process group, the child survives to roll back when a client kills the server's group.
    in_own_group(command.as_std_mut());
    command.stdin(Stdio::null()).stdout(Stdio::piped()).stderr(Stdio::piped());
    let mut child = command.spawn()?;
    let (out, err) = child.stdout.take().zip(child.stderr.take()).ok_or(io::ErrorKind::BrokenPipe)?;
    let said = stderr.subscribe();
    let mut reading = tokio::spawn(async move { tokio::join!(read_whole(out), keep_end(err, stderr)).0 });
    let status = tokio::select! {
        status = child.wait() => status?,
        () = unwanted => {
            if let Some(process) = child.id().and_then(|pid| ProcessId::of(pid as i32).ok()?) {
                let _ = process.signal(Signal::TERM);
            }
            if tokio::time::timeout(ROLLBACK_LIMIT, child.wait()).await.is_err() {
                child.start_kill()?;
            }
            tokio::time::timeout(PIPE_LIMIT, child.wait()).await??
        }
    };
    let stdout = tokio::time::timeout(PIPE_LIMIT, &mut reading).await;
    reading.abort();
    let stderr = String::from_utf8_lossy(&said.borrow()).into_owned();
    Ok(Finished { code: status.code(), stdout: stdout???, stderr })
}

async fn read_whole(mut pipe: impl AsyncRead + Unpin) -> io::Result<Option<Vec<u8>>> {
    let mut bytes = Vec::new();
    (&mut pipe).take(LARGEST_STDOUT).read_to_end(&mut bytes).await?;
    let surplus = tokio::io::copy(&mut pipe, &mut tokio::io::sink()).await?;
    Ok((surplus == 0).then_some(bytes))
}

async fn keep_end(mut pipe: impl AsyncRead + Unpin, end: watch::Sender<Vec<u8>>) {
    let mut chunk = [0; 4096];
    while let Ok(length @ 1..) = pipe.read(&mut chunk).await {
        end.send_modify(|end| {
            end.extend(&chunk[..length]);
            end.drain(..end.len().saturating_sub(LARGEST_STDERR));
        });
    }
}
