//! Shell commands and programs in their own process group, with their output kept within a bound.

use std::ffi::OsString;
use std::io;
use std::path::{Path, PathBuf};
use std::process::{ExitStatus, Stdio};
use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::process::{Child, Command};
use tokio::task::JoinHandle;

use crate::error::ProcessError;
use crate::group::{Group, MARK_VARIABLE, Mark};
use crate::platform::{PipeReader, ProcessTree, ending_signal, in_own_group, read_pipe, shell};

/// A script that waits for a line before it becomes the command, and exits if its parent dies first.
const HELD: &str = r#"read -r _ && exec "$2" -c "$1" </dev/null"#;
const HELD_PROGRAM: &str = r#"read -r _ && exec "$@" </dev/null"#;
/// How long output may trail a command's exit. A child in the background can hold the pipe for ever.
const OUTPUT_LAG: Duration = Duration::from_millis(200);

/// Which bytes of a command's output to keep.
#[derive(Clone, Copy)]
pub enum Keep {
    First(usize),
    Last(usize),
    Nothing,
}

/// Where a command's stdout and stderr go.
enum Streams {
    Together,
    Apart,
    Into(io::PipeWriter, io::PipeWriter),
}

/// A command line for `sh -c`.
#[derive(Clone)]
pub struct Shell {
    pub command: String,
    /// The command's working folder. `None` is that of this process.
    pub folder: Option<PathBuf>,
    pub env: Vec<(String, OsString)>,
    /// Whether `env` is added to our own environment, or is all of it.
    pub inherits_env: bool,
    pub keep: Keep,
}

impl Shell {
    /// Starts the command at once.
    pub fn start(&self, mark: &Mark) -> io::Result<Running> {
        self.spawn(Command::new(shell()), &["-c", &self.command], Stdio::null(), mark, Streams::Together)
    }

    /// Like [`Self::start`], but stdout is kept apart from stderr.
    pub fn start_apart(&self, mark: &Mark) -> io::Result<Running> {
        self.spawn(Command::new(shell()), &["-c", &self.command], Stdio::null(), mark, Streams::Apart)
    }

    /// Makes the command's process but holds it back, so that it can be put on record before it acts.
    pub fn hold(&self) -> io::Result<Held> {
        self.hold_with(Streams::Together)
    }

    /// Like [`Self::hold`], but the caller reads stdout and stderr itself, from the other ends of these pipes.
    pub fn hold_into(&self, stdout: io::PipeWriter, stderr: io::PipeWriter) -> io::Result<Held> {
        self.hold_with(Streams::Into(stdout, stderr))
    }

    fn hold_with(&self, streams: Streams) -> io::Result<Held> {
        let mark = Mark::new()?;
        #[cfg_attr(not(target_os = "linux"), expect(unused_mut, reason = "only Linux has the label"))]
        let mut command = Command::new(shell());
        #[cfg(target_os = "linux")]
        crate::table::proc::label(command.as_std_mut(), &mark.assignment())?;
        let shell = shell();
        let args = ["-c", HELD, "sh", &self.command, &shell.to_string_lossy()];
        let running = self.spawn(command, &args, Stdio::piped(), &mark, streams)?;
        Ok(Held { group: Group::led_by(running.pid, mark)?, running })
    }

    fn spawn(
        &self,
        mut command: Command,
        args: &[&str],
        stdin: Stdio,
        mark: &Mark,
        streams: Streams,
    ) -> io::Result<Running> {
        let (output, writer) = Capture::new(self.keep)?;
        if !self.inherits_env {
            command.env_clear();
        }
        command.args(args).envs(self.env.iter().cloned());
        match self.keep {
            Keep::Nothing => command.stdin(stdin).stdout(Stdio::null()).stderr(Stdio::null()),
            _ => command.stdin(stdin).stdout(writer.try_clone()?).stderr(writer),
        };
        let mut stdout = None;
        match streams {
            Streams::Together => {}
            Streams::Apart => {
                let (capture, writer) = Capture::new(self.keep)?;
                command.stdout(writer);
                stdout = Some(capture);
            }
            Streams::Into(out, err) => drop(command.stdout(out).stderr(err)),
        }
        if let Some(folder) = &self.folder {
            command.current_dir(folder);
        }
        Running::spawn(&mut command, mark, output, stdout)
    }
}

/// A program whose arguments reach it as they are. It runs in our working folder, with our environment.
pub struct Exec {
    /// The program's absolute path.
    pub program: PathBuf,
    pub args: Vec<OsString>,
    pub env: Vec<(String, OsString)>,
    pub stdout: Keep,
    pub stderr: Keep,
}

impl Exec {
    /// Makes the program's process but holds it back, so that it can be put on record before it acts.
    pub fn hold(&self) -> io::Result<Held> {
        self.hold_with(Command::new(shell()), Mark::new()?)
    }

    /// Like [`Self::hold`], but the program runs in `folder`, with `env` as its whole environment.
    pub fn hold_in(&self, folder: &Path, mark: Mark) -> io::Result<Held> {
        let mut command = Command::new(shell());
        command.env_clear().current_dir(folder);
        self.hold_with(command, mark)
    }

    fn hold_with(&self, mut command: Command, mark: Mark) -> io::Result<Held> {
        let (stdout, to_stdout) = Capture::new(self.stdout)?;
        let (stderr, to_stderr) = Capture::new(self.stderr)?;
        command.args(["-c", HELD_PROGRAM, "sh"]).arg(&self.program).args(&self.args);
        command.envs(self.env.iter().cloned());
        command.stdin(Stdio::piped()).stdout(to_stdout).stderr(to_stderr);
        let running = Running::spawn(&mut command, &mark, stderr, Some(stdout))?;
        Ok(Held { group: Group::led_by(running.pid, mark)?, running })
    }
}

/// What is kept of all that is written to a pipe.
struct Capture {
    kept: Arc<Mutex<Kept>>,
    reading: JoinHandle<()>,
}

type Tap = Box<dyn FnMut(&[u8]) + Send>;

#[derive(Default)]
struct Kept {
    bytes: Vec<u8>,
    tap: Option<Tap>,
}

impl Capture {
    fn new(keep: Keep) -> io::Result<(Self, io::PipeWriter)> {
        let (reader, writer) = io::pipe()?;
        let kept = Arc::default();
        let reader = read_pipe(reader)?;
        Ok((Self { reading: tokio::spawn(collect(reader, keep, Arc::clone(&kept))), kept }, writer))
    }

    fn tap(&self, mut tap: Tap) {
        let mut kept = self.kept.lock().unwrap_or_else(PoisonError::into_inner);
        tap(&kept.bytes);
        kept.tap = Some(tap);
    }

    async fn text(&mut self, has_exited: bool) -> String {
        if has_exited && !self.reading.is_finished() {
            let _ = tokio::time::timeout(OUTPUT_LAG, &mut self.reading).await;
        }
        String::from_utf8_lossy(&self.kept.lock().unwrap_or_else(PoisonError::into_inner).bytes).into_owned()
    }
}

async fn collect(mut from: PipeReader, keep: Keep, into: Arc<Mutex<Kept>>) {
    let mut chunk = vec![0; 16 << 10];
    while let Ok(length @ 1..) = from.read(&mut chunk).await {
        let Kept { bytes: kept, tap } = &mut *into.lock().unwrap_or_else(PoisonError::into_inner);
        tap.iter_mut().for_each(|tap| tap(&chunk[..length]));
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

/// A command whose process exists, but which does nothing until it is released.
pub struct Held {
    pub group: Group,
    running: Running,
}

impl Held {
    /// Like [`Running::tap`], from the command's first byte.
    pub fn tap(&self, tap: impl FnMut(&[u8]) + Send + 'static) {
        self.running.tap(tap);
    }

    pub async fn release(mut self) -> io::Result<Running> {
        self.running.child.stdin.take().ok_or(io::ErrorKind::BrokenPipe)?.write_all(b"\n").await?;
        Ok(self.running)
    }
}

/// A command that has started. Dropping this before the command exits kills the command's process group.
pub struct Running {
    child: Child,
    pid: i32,
    tree: ProcessTree,
    output: Capture,
    /// The standard output, if it is kept apart from `output`.
    stdout: Option<Capture>,
}

impl Running {
    fn spawn(
        command: &mut Command,
        mark: &Mark,
        output: Capture,
        stdout: Option<Capture>,
    ) -> io::Result<Self> {
        in_own_group(command.as_std_mut()).env(MARK_VARIABLE, mark.value());
        let child = command.spawn().map_err(|error| match shell() {
            shell if shell.is_absolute() => error,
            _ => ProcessError::NoShell.into(),
        })?;
        let pid = child.id().ok_or(io::ErrorKind::NotFound)? as i32;
        Ok(Self { tree: ProcessTree::of(&child, pid, &mark.value())?, child, pid, output, stdout })
    }

    /// Gives `tap` what is kept of [`Self::output`] so far, and then every chunk as it comes. It must not block.
    pub fn tap(&self, tap: impl FnMut(&[u8]) + Send + 'static) {
        self.output.tap(Box::new(tap));
    }

    /// Like [`Self::tap`], for a stdout that is kept apart.
    pub fn tap_stdout(&self, tap: impl FnMut(&[u8]) + Send + 'static) {
        if let Some(stdout) = &self.stdout {
            stdout.tap(Box::new(tap));
        }
    }

    /// Interrupts the command's process group, as Ctrl-C would.
    pub fn interrupt(&self) {
        if self.child.id().is_some() {
            self.tree.interrupt();
        }
    }

    pub async fn wait(&mut self) -> io::Result<ExitStatus> {
        self.child.wait().await
    }

    /// Kills what the command left running in its process group. Call it right after `wait`.
    pub fn kill_group(&self) {
        self.tree.kill();
    }

    /// The output so far: both streams, or only stderr if stdout is kept apart, as that of an `Exec` is.
    pub async fn output(&mut self) -> String {
        self.output.text(self.child.id().is_none()).await
    }

    /// The stdout so far, if it is kept apart.
    pub async fn stdout(&mut self) -> String {
        let Some(stdout) = &mut self.stdout else { return String::new() };
        stdout.text(self.child.id().is_none()).await
    }

    /// Takes what is kept of a separate stdout, once every process has closed it. Unlike `stdout`, this never gives up
    /// on output that is still on its way, so the caller must set a time limit.
    pub async fn whole_stdout(&mut self) -> Vec<u8> {
        let Some(Capture { kept, reading }) = self.stdout.take() else { return Vec::new() };
        let _ = reading.await;
        std::mem::take(&mut kept.lock().unwrap_or_else(PoisonError::into_inner).bytes)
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

/// Says how a process ended, as in `exited with status 3`.
pub fn describe_exit(status: ExitStatus) -> String {
    match ending_signal(status) {
        Some(signal) => format!("was killed by signal {signal}"),
        None => format!("exited with status {}", status.code().unwrap_or_default()),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn command(text: &str, keep: Keep) -> Shell {
        Shell { command: text.to_owned(), folder: None, env: Vec::new(), inherits_env: true, keep }
    }

    #[tokio::test]
    async fn only_the_chosen_end_of_the_output_is_kept() {
        for (keep, kept) in [(Keep::First(4), "abcd"), (Keep::Last(4), "cdef"), (Keep::Nothing, "")] {
            let mut running =
                command("printf abc; printf def >&2; exit 3", keep).start(&Mark::new().unwrap()).unwrap();
            assert_eq!(describe_exit(running.wait().await.unwrap()), "exited with status 3");
            assert_eq!(running.output().await, kept);
        }
    }

    #[tokio::test]
    async fn a_held_command_does_nothing_until_it_is_released() {
        let hold = || command("printf ran", Keep::First(9)).hold().unwrap();
        // Waiting closes the command's stdin, as the death of this process would.
        let mut abandoned = hold().running;
        assert!(!abandoned.wait().await.unwrap().success());
        assert_eq!(abandoned.output().await, "");

        let mut released = hold().release().await.unwrap();
        assert!(released.wait().await.unwrap().success());
        assert_eq!(released.output().await, "ran");
    }
}
