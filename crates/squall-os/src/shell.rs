//! Shell commands in their own process group, with their output kept within a bound.

use std::ffi::OsString;
use std::io;
use std::os::unix::process::ExitStatusExt;
use std::path::PathBuf;
use std::process::{ExitStatus, Stdio};
use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

use rustix::process::{Pid, Signal, kill_process_group};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::unix::pipe;
use tokio::process::{Child, Command};
use tokio::task::JoinHandle;

use crate::group::{Group, MARK_VARIABLE, Mark};

/// Waits for a line before it becomes the command, and exits if its parent dies first.
const HELD: &str = r#"read -r _ && exec /bin/sh -c "$1" </dev/null"#;
/// How long output may trail a command's exit. A child in the background can hold the pipe for ever.
const OUTPUT_LAG: Duration = Duration::from_millis(200);

/// Which bytes of a command's output to keep.
#[derive(Clone, Copy)]
pub enum Keep {
    First(usize),
    Last(usize),
    Nothing,
}

#[derive(Clone)]
pub struct Shell {
    pub command: String,
    /// `None` is our own working folder.
    pub folder: Option<PathBuf>,
    pub env: Vec<(String, OsString)>,
    /// Whether `env` is added to our own environment, or is all of it.
    pub inherits_env: bool,
    pub keep: Keep,
}

impl Shell {
    /// Starts the command at once.
    pub fn start(&self, mark: &Mark) -> io::Result<Running> {
        self.spawn(&["-c", &self.command], Stdio::null(), mark)
    }

    /// Makes the command's process but holds it back, so that it can be put on record before it acts.
    pub fn hold(&self) -> io::Result<Held> {
        let mark = Mark::new()?;
        let running = self.spawn(&["-c", HELD, "sh", &self.command], Stdio::piped(), &mark)?;
        Ok(Held { group: Group::led_by(running.pid.as_raw_pid(), mark)?, running })
    }

    fn spawn(&self, args: &[&str], stdin: Stdio, mark: &Mark) -> io::Result<Running> {
        let (reader, writer) = io::pipe()?;
        let reader = pipe::Receiver::from_owned_fd(reader.into())?;
        let mut command = Command::new("/bin/sh");
        if !self.inherits_env {
            command.env_clear();
        }
        command.args(args).envs(self.env.iter().cloned()).env(MARK_VARIABLE, mark.value()).process_group(0);
        match self.keep {
            Keep::Nothing => command.stdin(stdin).stdout(Stdio::null()).stderr(Stdio::null()),
            _ => command.stdin(stdin).stdout(writer.try_clone()?).stderr(writer),
        };
        if let Some(folder) = &self.folder {
            command.current_dir(folder);
        }
        let child = command.spawn()?;
        let pid = child.id().and_then(|pid| Pid::from_raw(pid as i32)).ok_or(io::ErrorKind::NotFound)?;
        let output = Arc::default();
        let reading = tokio::spawn(collect(reader, self.keep, Arc::clone(&output)));
        Ok(Running { child, pid, output, reading })
    }
}

async fn collect(mut from: pipe::Receiver, keep: Keep, into: Arc<Mutex<Vec<u8>>>) {
    let mut chunk = vec![0; 16 << 10];
    while let Ok(length @ 1..) = from.read(&mut chunk).await {
        let mut kept = into.lock().unwrap_or_else(PoisonError::into_inner);
        kept.extend_from_slice(&chunk[..length]);
        match keep {
            Keep::Nothing => kept.clear(),
            Keep::First(most) => kept.truncate(most),
            Keep::Last(most) => {
                let excess = kept.len().saturating_sub(most);
                kept.drain(..excess);
            }
        }
    }
}

pub struct Held {
    pub group: Group,
    running: Running,
}

impl Held {
    pub async fn release(mut self) -> io::Result<Running> {
        self.running.child.stdin.take().ok_or(io::ErrorKind::BrokenPipe)?.write_all(b"\n").await?;
        Ok(self.running)
    }
}

/// Dropping it before the command has exited kills the command's process group.
pub struct Running {
    child: Child,
    pid: Pid,
    output: Arc<Mutex<Vec<u8>>>,
    reading: JoinHandle<()>,
}

impl Running {
    pub async fn wait(&mut self) -> io::Result<ExitStatus> {
        self.child.wait().await
    }

    /// Kills what the command left running in its process group. Call it right after `wait`.
    pub fn kill_group(&self) {
        // An empty group is the usual case, and no error.
        let _ = kill_process_group(self.pid, Signal::KILL);
    }

    /// The output so far, stdout and stderr together.
    pub async fn output(&mut self) -> String {
        if self.child.id().is_none() && !self.reading.is_finished() {
            let _ = tokio::time::timeout(OUTPUT_LAG, &mut self.reading).await;
        }
        String::from_utf8_lossy(&self.output.lock().unwrap_or_else(PoisonError::into_inner)).into_owned()
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        // Until the child is reaped, its PID cannot belong to another group.
        if self.child.id().is_some() {
            self.kill_group();
        }
    }
}

/// Such as `exited with status 3`.
pub fn describe_exit(status: ExitStatus) -> String {
    match (status.code(), status.signal()) {
        (Some(code), _) => format!("exited with status {code}"),
        (_, signal) => format!("was killed by signal {}", signal.unwrap_or_default()),
    }
}
