//! Runs a scenario's command once, tells a hang from a crash, and ends all that the command started.

use std::io::{self, PipeReader, Read, Write};
use std::process::ExitStatus;
use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

use squall_core::event::{CommandEnd, Symptom};
use squall_core::fault::{Holder, Leases, Ledger, Leftover};
use squall_core::output::{Capture, Feed, Position, Source, Tail};
use squall_core::scenario::Command;
use squall_core::units::format_duration;
use squall_core::{Error, failed};
use squall_os::{Group, Keep, Running, Shell, describe_exit, ending_signal, error_text};
use tokio::sync::watch;
use tokio::time::{Instant, sleep, timeout};

use crate::commands::EndCommands;
use crate::context::{Echo, RunContext};
use crate::environment::RunningEnvironment;
use crate::interception::Interception;
use crate::service::STOP_GRACE;

/// How often the command is looked at for signs of life.
const LOOK_EVERY: Duration = Duration::from_millis(50);
/// How long the command's last output may take to pass, if Squall's own stdout is slow to take it.
const OUTPUT_LAG: Duration = Duration::from_secs(5);
/// The numbers of SIGILL, SIGTRAP, SIGABRT, SIGBUS, SIGFPE, SIGKILL, SIGSEGV and SIGPIPE.
const CRASH_SIGNALS: [i32; 8] = [4, 5, 6, 7, 8, 9, 11, 13];

/// All that it takes to start the command.
pub(crate) struct Launcher {
    command: Command,
    shell: Shell,
    leases: Leases,
    ledger: Arc<dyn Ledger>,
    interception: Interception,
    output: Capture,
}

pub(crate) struct RunningCommand {
    launcher: Launcher,
    pub(crate) group: Group,
    running: Running,
    began: Instant,
    /// Where this run's output begins in the log, which a search shares among its trials.
    since: Position,
    /// When it last wrote anything or connected anywhere, and the longest that it has gone without either.
    last_sign: Arc<Mutex<Instant>>,
    pub(crate) longest_silence: Duration,
    /// This is closed once both of its streams have ended.
    copying: watch::Sender<()>,
}

pub(crate) struct Finished {
    pub(crate) output: Tail,
    pub(crate) leftovers: Vec<Leftover>,
}

impl Launcher {
    pub(crate) fn new(command: &Command, context: &RunContext, environment: &RunningEnvironment) -> Self {
        Self {
            shell: Shell {
                command: command.script.expose().to_owned(),
                folder: command.folder.as_ref().map(|folder| folder.or(&context.folder)),
                env: context.env.clone(),
                inherits_env: true,
                keep: Keep::Nothing,
            },
            command: command.clone(),
            leases: context.leases(Holder::Command),
            ledger: context.ledger.clone(),
            interception: environment.interception.clone(),
            output: environment.outputs.capture(Source::Command, ""),
        }
    }

    pub(crate) async fn launch(self, echo: Echo) -> Result<RunningCommand, Error> {
        let cannot_start =
            |error: io::Error| failed!("the command could not be started: {}", error_text(&error));
        let (stdout, to_stdout) = io::pipe().map_err(cannot_start)?;
        let (stderr, to_stderr) = io::pipe().map_err(cannot_start)?;
        let hold = move |shell: &Shell| shell.hold_into(to_stdout, to_stderr);
        let held = self.interception.hold(&self.shell, None, hold).await.map_err(cannot_start)?;
        let group = held.group.clone();
        let undo = EndCommands::undo(&group, STOP_GRACE, "the command is running".to_owned());
        let injecting =
            self.leases.take(undo).await.map_err(|error| error.context("the command was not started"))?;

        let since = self.output.position();
        let last_sign = Arc::new(Mutex::new(Instant::now()));
        let copying = watch::Sender::new(());
        // These are handles of their own, so that a blocked write holds no lock that Squall's messages need.
        let echoes = match echo {
            Echo::Nowhere => [None, None],
            Echo::Through => {
                [squall_os::duplicate(io::stdout()).ok(), squall_os::duplicate(io::stderr()).ok()]
            }
            Echo::ToStderr => [(); 2].map(|()| squall_os::duplicate(io::stderr()).ok()),
        };
        for (from, echo) in [stdout, stderr].into_iter().zip(echoes) {
            let (feed, last_sign, copying) = (self.output.feed(), last_sign.clone(), copying.subscribe());
            let thread = std::thread::Builder::new().name("squall-output".into()).spawn(move || {
                copy(from, feed, echo, &last_sign);
                drop(copying);
            });
            thread.map_err(cannot_start)?;
        }
        let running = held.release().await.map_err(cannot_start)?;
        injecting.finish();
        let began = Instant::now();
        let longest_silence = Duration::ZERO;
        Ok(RunningCommand {
            launcher: self,
            group,
            running,
            began,
            since,
            last_sign,
            longest_silence,
            copying,
        })
    }
}

/// Copies one stream until it ends. A slow reader of the echo slows the command, as it would without Squall.
fn copy(mut from: PipeReader, mut feed: Feed, mut echo: Option<impl Write>, last_sign: &Mutex<Instant>) {
    let mut chunk = vec![0; 16 << 10];
    loop {
        let length = match from.read(&mut chunk) {
            Ok(length @ 1..) => length,
            Err(error) if error.kind() == io::ErrorKind::Interrupted => continue,
            _ => return,
        };
        feed.write(&chunk[..length]);
        echo.take_if(|echo| echo.write_all(&chunk[..length]).is_err());
        *last_sign.lock().unwrap_or_else(PoisonError::into_inner) = Instant::now();
    }
}

impl RunningCommand {
    /// Waits until the command exits, or is found to hang. This is cancel-safe.
    pub(crate) async fn wait(&mut self) -> CommandEnd {
        let mut overran = false;
        let (how, symptom) = loop {
            let attempts = self.launcher.interception.attempts();
            let exit = tokio::select! {
                biased;
                exit = self.running.wait() => Some(exit),
                () = sleep(LOOK_EVERY) => None,
            };
            let silence = {
                let mut last_sign = self.last_sign.lock().unwrap_or_else(PoisonError::into_inner);
                if self.launcher.interception.attempts() != attempts {
                    *last_sign = Instant::now();
                }
                last_sign.elapsed()
            };
            self.longest_silence = self.longest_silence.max(silence);
            let Command { timeout, silence: allowed, .. } = self.launcher.command;
            let hangs =
                |how: &str, limit| (format!("{how} {}", format_duration(limit)), Some(Symptom::Hangs));
            match (exit, timeout, allowed) {
                (Some(Ok(status)), ..) => break describe(status),
                (Some(Err(error)), ..) => {
                    break (format!("was lost ({})", error_text(&error)), Some(Symptom::Fails));
                }
                (_, _, Some(allowed)) if silence >= allowed => {
                    break hangs("hung without a sign of life for", allowed);
                }
                (_, Some(limit), _) if self.began.elapsed() >= limit => {
                    overran = allowed.is_some() && silence < limit / 2;
                    break hangs("was still running after", limit);
                }
                _ => {}
            }
        };
        CommandEnd { how, symptom, overran, elapsed: self.began.elapsed() }
    }

    /// Ends whatever is still running, and waits for the last of its output.
    pub(crate) async fn finish(mut self) -> Finished {
        let Launcher { ledger, output, .. } = &self.launcher;
        let leftovers = ledger.release(Holder::Command).await;
        if leftovers.is_empty() {
            // The process has already ended, so this only reaps it.
            let _ = timeout(STOP_GRACE, self.running.wait()).await;
            let _ = timeout(OUTPUT_LAG, self.copying.closed()).await;
        }
        Finished { output: output.tail(self.since), leftovers }
    }
}

fn describe(status: ExitStatus) -> (String, Option<Symptom>) {
    // A shell passes on the signal that ended its child as a status above 128.
    let of_child = status.code().map(|code| code - 128).filter(|signal| CRASH_SIGNALS.contains(signal));
    match ending_signal(status).or(of_child) {
        Some(signal) => (format!("was killed by signal {signal}"), Some(Symptom::Crashes)),
        None => (describe_exit(status), (!status.success()).then_some(Symptom::Fails)),
    }
}
