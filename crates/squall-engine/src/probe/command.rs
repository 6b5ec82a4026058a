//! The `cmd` probe: runs a command, reads a number from it if the scenario asks for one, and keeps what it wrote if it
//! failed.

use std::io;
use std::sync::{Mutex, PoisonError};

use squall_core::event::Sample;
use squall_core::outline::Phase;
use squall_core::output::{Capture, Excerpt, Position, Tail};
use squall_core::scenario::CommandCheck;
use squall_core::words::quote;
use squall_core::writes::SampleId;
use squall_os::{Keep, Mark, Shell, describe_exit, error_text};
use squall_proxy::Shortage;

use super::{INSPECTED_BYTES, SampleError, Seen};
use crate::context::RunContext;
use crate::outputs::tap_into;

const ID_VARIABLE: &str = "SQUALL_SAMPLE_ID";

pub(super) struct CommandProbe {
    shell: Shell,
    check: CommandCheck,
    mark: Mark,
    run_id: String,
    /// The output of every sample that failed.
    log: Capture,
    shown: Mutex<Option<Failed>>,
}

/// The failed sample whose output the report shows.
struct Failed {
    is_in_inject: bool,
    when: String,
    tail: Tail,
}

impl CommandProbe {
    pub(super) fn new(check: &CommandCheck, context: &RunContext, mark: Mark, log: Capture) -> Self {
        let shell = Shell {
            command: check.command.expose().to_owned(),
            folder: Some(context.folder.clone()),
            env: context.env.clone(),
            inherits_env: true,
            keep: Keep::First(INSPECTED_BYTES),
        };
        Self {
            shell,
            check: check.clone(),
            mark,
            run_id: context.run_id.clone(),
            log,
            shown: Mutex::default(),
        }
    }

    /// Runs the command once. An error quotes neither the command nor its output, since either may hold a secret.
    pub(super) async fn attempt(&self, id: SampleId, seen: &mut Seen) -> Result<(), SampleError> {
        let Self { check, mark, .. } = self;
        let mut shell = self.shell.clone();
        shell.env.push((ID_VARIABLE.to_owned(), id.as_str().into()));
        let cannot_run = |error: io::Error| {
            Shortage::of(&error)
                .map_or_else(|| SampleError::CannotRun(error_text(&error)), SampleError::Shortage)
        };
        // A warning on stderr must not spoil the number.
        let running = if check.yields_a_number { shell.start_apart(mark) } else { shell.start(mark) };
        let mut running = running.map_err(cannot_run)?;
        let output = seen.output.insert(self.log.fresh());
        running.tap(tap_into(output));
        running.tap_stdout(tap_into(output));
        let status = running.wait().await.map_err(cannot_run)?;
        running.kill_group();
        if status.success() && check.contains.is_none() && !check.yields_a_number {
            return Ok(());
        }
        let streams = [running.stdout().await, running.output().await];
        if !status.success() {
            return Err(SampleError::Unhealthy(format!("the command {}", describe_exit(status))));
        }
        let mut wanted = check.contains.iter();
        if let Some(text) = wanted.find(|text| !streams.iter().any(|stream| stream.contains(text.expose()))) {
            return Err(SampleError::Unhealthy(format!(
                "the output does not contain {}",
                quote(text.written())
            )));
        }
        if check.yields_a_number {
            check.check_number(*seen.value.insert(CommandCheck::read_number(&streams[0])?))?;
        }
        Ok(())
    }

    /// Keeps the output of a sample if it failed. The report shows the last one of inject, or else the last of all.
    pub(super) fn keep(&self, sample: &Sample, output: &Capture) {
        let Some(error) = &sample.error else { return };
        let tail = output.tail(Position::default());
        if tail.is_empty() {
            return;
        }
        let started = sample.started.as_secs_f64();
        self.log.append(&format!("--- run {}, sample at {started:.1}s: {error}", self.run_id), output);
        let is_in_inject = sample.phase == Some(Phase::Inject);
        let mut shown = self.shown.lock().unwrap_or_else(PoisonError::into_inner);
        if is_in_inject || !shown.as_ref().is_some_and(|shown| shown.is_in_inject) {
            let time = sample.phase.map(|_| format!(" at {started:.1}s")).unwrap_or_default();
            *shown = Some(Failed { is_in_inject, when: format!("in its failed sample{time}"), tail });
        }
    }

    pub(super) fn excerpt(&self) -> Option<Excerpt> {
        let shown = self.shown.lock().unwrap_or_else(PoisonError::into_inner);
        shown.as_ref().and_then(|shown| shown.tail.excerpt(&shown.when))
    }
}
