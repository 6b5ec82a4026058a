//! Runs a plugin's executor, and undoes its fault from a record that needs no spec.

use std::path::PathBuf;
use std::time::Duration;

use async_trait::async_trait;
use serde::{Deserialize, Serialize};
use squall_core::fault::{Injection, UndoAction};
use squall_core::secrets::{MASK, Redactor};
use squall_core::units::format_duration;
use squall_core::{Error, failed};
use squall_os::{Exec, Group, Held, Keep, Mark, Running, describe_exit, error_text};
use tokio::time::timeout;

use super::files::check_executor;
use super::response::Response;
use crate::commands;
use crate::io_error::io_failure;

const KEPT_OUTPUT: Keep = Keep::Last(64 << 10);
/// Of an executor's output, an error quotes no more than this many characters.
const QUOTED_OUTPUT: usize = 2_000;

pub(super) const END_GRACE: Duration = Duration::from_secs(2);

/// All that it takes to call an executor about one fault, in the same way each time.
#[derive(Serialize, Deserialize)]
pub(super) struct Executor {
    pub(super) program: PathBuf,
    /// The arguments that follow `create` or `destroy`.
    pub(super) args: Vec<String>,
    pub(super) folder: PathBuf,
    pub(super) env: Vec<(String, String)>,
    pub(super) limit: Duration,
    /// The values to mask in any output that is quoted from the executor.
    pub(super) secrets: Vec<String>,
}

impl Executor {
    pub(super) fn hold(&self, verb: &str, mark: Mark) -> Result<Held, Error> {
        let exec = Exec {
            program: check_executor(&self.program)?,
            args: [verb].into_iter().chain(self.args.iter().map(String::as_str)).map(Into::into).collect(),
            env: self.env.iter().map(|(name, value)| (name.clone(), value.into())).collect(),
            stdout: KEPT_OUTPUT,
            stderr: KEPT_OUTPUT,
        };
        exec.hold_in(&self.folder, mark).map_err(|error| self.cannot_run(&error))
    }

    pub(super) fn cannot_run(&self, error: &std::io::Error) -> Error {
        failed!("cannot run {} in {}: {}", self.program.display(), self.folder.display(), error_text(error))
    }

    /// The error for a failed call. `what` completes the sentence "The executor…".
    pub(super) fn error_of(&self, verb: &str, what: impl std::fmt::Display) -> Error {
        failed!("`{} {verb}` {what}", self.program.file_name().unwrap_or_default().to_string_lossy())
    }

    pub(super) fn redactor(&self, mut known: Redactor) -> Redactor {
        self.secrets.iter().for_each(|secret| known.hide(secret, MASK));
        known
    }

    pub(super) fn too_slow(&self) -> String {
        format!("gave no answer within {} (`commandTimeout`)", format_duration(self.limit))
    }

    /// The one response of an executor that is to exit. The error completes "The executor…".
    pub(super) async fn answer(&self, running: &mut Running, redactor: &Redactor) -> Result<Response, Error> {
        let problem = match timeout(self.limit, running.wait()).await {
            Err(_) => self.too_slow(),
            Ok(Err(error)) => format!("was lost: {}", error_text(&error)),
            Ok(Ok(status)) if !status.success() => describe_exit(status),
            Ok(Ok(_)) => {
                let stdout = running.stdout().await;
                let printed = if stdout.trim().is_empty() { running.output().await } else { stdout };
                match Response::parse(&printed) {
                    Some(Ok(response)) => return Ok(response),
                    Some(Err(malformed)) => malformed.message,
                    None => r#"did not print one response, such as {"code":200,"success":true}"#.to_owned(),
                }
            }
        };
        Err(with_output(&problem, running, redactor).await)
    }
}

pub(super) async fn with_output(problem: &str, running: &mut Running, redactor: &Redactor) -> Error {
    // Cut only after redacting, so that no half of a secret is left.
    let output = redactor.redact(&format!("{}\n{}", running.stdout().await, running.output().await));
    let start = output.char_indices().rev().nth(QUOTED_OUTPUT).map_or(0, |(place, _)| place);
    Error::failed(redactor.redact(problem) + &Redactor::default().quote_output(&output[start..]))
}

#[derive(Serialize, Deserialize)]
pub(super) struct Destroy {
    pub(super) executor: Executor,
    /// The processes of `create`.
    pub(super) create: Group,
    /// The mark that each `destroy` process carries, so that a later undo can wait for it.
    pub(super) mark: Mark,
}

#[async_trait]
impl UndoAction for Destroy {
    const NAME: &'static str = "plugin.destroy/1";

    async fn carry_out(&self, injection: Injection) -> Result<(), Error> {
        if injection == Injection::BrokenOff {
            commands::end_orphan(&self.create).await.map_err(io_failure)?;
        }
        // Whoever tried before us may have died in the middle of it.
        self.mark.await_commands(self.executor.limit).await.map_err(io_failure)?;
        let destroyed = self.destroy().await;
        // Only now, because `destroy` may look for them, and fail if they are gone.
        let has_survivors = self.create.members().is_ok_and(|members| !members.is_empty());
        let ended = self.create.end(END_GRACE).await.map_err(io_failure);
        if has_survivors && destroyed.is_ok() {
            // They may have acted again in between. An executor may also refuse a second call.
            let _ = self.destroy().await;
        }
        destroyed.and(ended)
    }
}

impl Destroy {
    async fn destroy(&self) -> Result<(), Error> {
        let executor = &self.executor;
        let redactor = self.executor.redactor(Redactor::default());
        let held = executor.hold("destroy", self.mark.clone())?;
        let mut running = held.release().await.map_err(|error| executor.cannot_run(&error))?;
        match executor.answer(&mut running, &redactor).await {
            Ok(response) if response.success => Ok(()),
            Ok(response) => Err(executor.error_of("destroy", response.failure(&redactor))),
            Err(problem) => Err(executor.error_of("destroy", problem)),
        }
    }
}
