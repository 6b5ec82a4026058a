//! Load that another program sends. The program and its files are on a lease, so they end with the run.

mod k6;
mod launch;
mod locate;
mod series;

use std::ffi::OsString;
use std::future::pending;
use std::path::Path;
use std::process::ExitStatus;
use std::time::Duration;

use squall_core::load::LoadEnd;
use squall_core::scenario::{Experiment, Program, Tool};
use squall_core::secrets::Redactor;
use squall_core::units::format_duration;
use squall_core::words::printable;
use squall_core::{Error, failed};
use squall_os::{Running, Signal, describe_exit, ending_signal, error_text};
use tokio::time::{Instant, sleep, sleep_until, timeout};

use self::launch::Launcher;
use self::locate::Located;
use super::Feed;
use crate::context::RunContext;

/// How long a program without a `timeLimit` may outlast the load's end.
const OVERTIME: Duration = Duration::from_secs(30);
/// How long a program that has exceeded its time limit gets to report its results.
const LAST_WORDS: Duration = Duration::from_secs(2);
const LONGEST_VERSION: usize = 100;
const VEGALOAD_RESULT: &str = "result.json";

pub(crate) struct External {
    program: Box<Program>,
    script: Option<OsString>,
    launcher: Launcher,
    redactor: Redactor,
    version: Option<String>,
    /// vegaload's help text, which shows the flags that this version supports.
    help: Option<String>,
    /// Whether the tool is interrupted when the load stops. k6 reports as it goes; the others report only as they end,
    /// so they are cut short only if the load has a `duration`.
    is_interrupted_at_stop: bool,
}

enum ProgramEnd {
    Exited { status: ExitStatus, was_interrupted: bool },
    Failed(String),
    Abandoned,
}

impl External {
    pub(super) async fn new(
        program: &Program,
        experiment: &Experiment,
        context: &RunContext,
    ) -> Result<Self, Error> {
        let Located { executable, script } = locate::locate(program, &context.folder)?;
        let launcher = Launcher::new(program.tool, executable, context);
        // An arbitrary `command` is not asked for its version, since it might do anything with the argument.
        let version = if program.tool == Tool::Command { None } else { launcher.ask(&["version"]).await? };
        let version = version.and_then(|text| {
            let line = context.redactor.redact(text.trim().lines().next()?);
            Some(printable(&line).chars().take(LONGEST_VERSION).collect())
        });
        let help = if program.tool == Tool::Vegaload { launcher.ask(&["run", "-h"]).await? } else { None };
        let has_duration = experiment.load.as_ref().is_some_and(|load| load.outline.duration.is_some());
        Ok(Self {
            program: Box::new(program.clone()),
            script,
            launcher,
            redactor: context.redactor.clone(),
            version,
            help,
            is_interrupted_at_stop: program.tool == Tool::K6 || has_duration,
        })
    }

    pub(super) async fn run(self, feed: Feed) -> LoadEnd {
        let sent = self.send(&feed).await;
        let error = sent.and(self.launcher.release().await).err().filter(|_| !feed.abandon.is_cancelled());
        let error = error.map(|why| format!("`{}` {why}", printable(self.program.command.written())));
        LoadEnd { error, version: self.version, ..LoadEnd::default() }
    }

    async fn send(&self, feed: &Feed) -> Result<(), Error> {
        let mut args = Vec::new();
        let mut stream = None;
        let mut result_file = None;
        match self.program.tool {
            Tool::K6 => {
                let fifo = squall_os::fifo_path(&self.launcher.scratch().await?, "metrics");
                stream = Some(k6::Stream::open(&fifo).map_err(launch::not_started)?);
                args = k6::flags(&fifo);
            }
            Tool::Vegaload => {
                let scratch = self.launcher.scratch().await?;
                args = self.vegaload_flags(&scratch);
                result_file = Some(scratch.join(VEGALOAD_RESULT));
            }
            Tool::Command | Tool::Builtin => {}
        }
        args.extend(self.program.args.iter().map(|arg| arg.expose().into()).chain(self.script.clone()));
        let mut running = self.launcher.start(args).await?;
        let started = Instant::now();
        let life = async {
            let end = self.supervise(&mut running, started, feed).await;
            launch::kill(&mut running).await;
            end
        };
        let (end, told) = match stream {
            Some(stream) => stream.follow(life, started, feed, &self.redactor).await,
            None => {
                let end = life.await;
                let stdout = running.stdout().await;
                (end, series::report(result_file.as_deref(), stdout, started, feed).await)
            }
        };
        let Err(why) = self.check(end).and(told) else { return Ok(()) };
        let stderr = running.output().await;
        let output = if stderr.trim().is_empty() {
            launch::tail(running.stdout().await, &self.redactor)
        } else {
            stderr
        };
        Err(failed!("{why}{}", self.redactor.quote_output(&output)))
    }

    /// The arguments for vegaload. Without `-no-open` and `-report` it opens a browser, and leaves a report in the
    /// working folder.
    fn vegaload_flags(&self, scratch: &Path) -> Vec<OsString> {
        let has = |flag: &str| {
            self.help.as_ref().is_none_or(|help| {
                help.split(|letter: char| !letter.is_alphanumeric() && letter != '-')
                    .any(|word| word.starts_with('-') && word.trim_start_matches('-') == flag)
            })
        };
        let mut flags = Vec::from(["run", "-output", "json", "-out"].map(OsString::from));
        flags.push(scratch.join(VEGALOAD_RESULT).into());
        if has("no-open") {
            flags.push("-no-open".into());
        }
        if has("report") {
            flags.extend(["-report".into(), scratch.join("report.html").into()]);
        }
        flags
    }

    async fn supervise(&self, running: &mut Running, started: Instant, feed: &Feed) -> ProgramEnd {
        let mut overrun = std::pin::pin!(self.overrun(started, feed));
        let mut was_interrupted = false;
        loop {
            tokio::select! {
                biased;
                () = feed.abandon.cancelled() => return ProgramEnd::Abandoned,
                status = running.wait() => return match status {
                    Ok(status) => ProgramEnd::Exited { status, was_interrupted },
                    Err(error) => ProgramEnd::Failed(format!("was lost ({})", error_text(&error))),
                },
                () = feed.stopped(), if self.is_interrupted_at_stop && !was_interrupted => {
                    running.interrupt();
                    was_interrupted = true;
                }
                why = &mut overrun => {
                    running.interrupt();
                    feed.abandon.run_until_cancelled(timeout(LAST_WORDS, running.wait())).await;
                    return ProgramEnd::Failed(why);
                }
            }
        }
    }

    /// Resolves when the program's time is up.
    async fn overrun(&self, started: Instant, feed: &Feed) -> String {
        let Some(limit) = self.program.time_limit else {
            feed.stopped().await;
            sleep(OVERTIME).await;
            let overtime = format_duration(OVERTIME);
            return format!(
                "was still running {overtime} after the load's end; shorten it, or set `timeLimit`"
            );
        };
        match started.checked_add(limit) {
            Some(deadline) => sleep_until(deadline).await,
            None => pending().await,
        }
        format!("was still running at its `timeLimit` of {}", format_duration(limit))
    }

    fn check(&self, end: ProgramEnd) -> Result<(), Error> {
        let (status, was_interrupted) = match end {
            ProgramEnd::Exited { status, was_interrupted } => (status, was_interrupted),
            ProgramEnd::Failed(why) => return Err(Error::failed(why)),
            ProgramEnd::Abandoned => return Ok(()),
        };
        let is_k6 = self.program.tool == Tool::K6;
        let interrupt = Signal::INT.as_raw();
        let is_fine = match status.code() {
            Some(0) => true,
            Some(k6::THRESHOLDS_CROSSED) => is_k6,
            Some(k6::INTERRUPTED) => is_k6 && was_interrupted,
            code => {
                was_interrupted && (code == Some(128 + interrupt) || ending_signal(status) == Some(interrupt))
            }
        };
        if is_fine { Ok(()) } else { Err(Error::failed(describe_exit(status))) }
    }
}
