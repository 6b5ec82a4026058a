//! Starts a load tool and makes its temporary folder, each only once its undo is on record.

use std::ffi::OsString;
use std::io;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use squall_core::fault::{Holder, Injecting, Leases, Ledger, Undo};
use squall_core::scenario::Tool;
use squall_core::secrets::Redactor;
use squall_core::{Error, failed};
use squall_os::{Exec, Keep, Running, error_text};
use tokio::time::timeout;

use super::series::LARGEST_RESULT;
use crate::commands::{EndCommands, RemoveScratch};
use crate::context::RunContext;

const ANSWER_LIMIT: Duration = Duration::from_secs(10);
const REAP_LIMIT: Duration = Duration::from_secs(3);
const OUTPUT_BYTES: usize = 32 << 10;
const QUOTED_LETTERS: usize = 500;

pub(super) struct Launcher {
    tool: Tool,
    executable: PathBuf,
    env: Vec<(String, OsString)>,
    leases: Leases,
    ledger: Arc<dyn Ledger>,
}

impl Launcher {
    pub(super) fn new(tool: Tool, executable: PathBuf, context: &RunContext) -> Self {
        let mut env = context.env.clone();
        if tool == Tool::Vegaload {
            env.push(("VEGALOAD_LIVE".to_owned(), "off".into()));
        }
        let leases = context.leases(Holder::Load);
        Self { tool, executable, env, leases, ledger: context.ledger.clone() }
    }

    pub(super) async fn start(&self, args: Vec<OsString>) -> Result<Running, Error> {
        let exec = Exec {
            program: self.executable.clone(),
            args,
            env: self.env.clone(),
            stdout: if self.tool == Tool::K6 {
                Keep::Last(OUTPUT_BYTES)
            } else {
                Keep::First(LARGEST_RESULT)
            },
            stderr: Keep::Last(OUTPUT_BYTES),
        };
        let held = exec.hold().map_err(not_started)?;
        let change = format!("the load tool ({}) is running", self.tool.name());
        let injecting = self.take(EndCommands::undo(&held.group, Duration::ZERO, change)).await?;
        let running = held.release().await.map_err(not_started)?;
        injecting.finish();
        Ok(running)
    }

    /// What the tool prints for these arguments. `None` if it fails, says nothing or takes too long.
    pub(super) async fn ask(&self, args: &[&str]) -> Result<Option<String>, Error> {
        let answer = async {
            let mut running = self.start(args.iter().map(OsString::from).collect()).await?;
            let status = timeout(ANSWER_LIMIT, running.wait()).await;
            kill(&mut running).await;
            // Go programs may exit 2 after their help.
            let has_answered = matches!(status, Ok(Ok(status)) if status.success() || args.contains(&"-h"));
            let text = running.stdout().await + &running.output().await;
            Ok(Some(text).filter(|text| has_answered && !text.trim().is_empty()))
        };
        let answer: Result<_, Error> = answer.await;
        self.release()
            .await
            .and(answer)
            .map_err(|error| error.map_message(|why| format!("{} {why}", self.tool.name())))
    }

    /// Creates a temporary folder that only this user can enter.
    pub(super) async fn scratch(&self) -> Result<PathBuf, Error> {
        RemoveScratch::make(&self.leases, "load").await.map_err(|error| error.context("could not be started"))
    }

    async fn take(&self, undo: Undo) -> Result<Injecting, Error> {
        self.leases.take(undo).await.map_err(|error| error.context("was not started"))
    }

    /// Ends all that the tool started, and removes its files.
    pub(super) async fn release(&self) -> Result<(), Error> {
        match self.ledger.release(Holder::Load).await.first() {
            Some(left) => Err(failed!("left something behind: {} ({})", left.change, left.error)),
            None => Ok(()),
        }
    }
}

/// Kills the tool's process group, so that its output is closed too.
pub(super) async fn kill(running: &mut Running) {
    running.kill_group();
    let _ = timeout(REAP_LIMIT, running.wait()).await;
}

/// The end of a tool's stdout, which may be one very long line. It is redacted before it is cut, so that no secret is
/// cut in two.
pub(super) fn tail(stdout: String, redactor: &Redactor) -> String {
    let stdout = redactor.redact(&stdout);
    stdout[stdout.char_indices().nth_back(QUOTED_LETTERS).map_or(0, |(place, _)| place)..].to_owned()
}

pub(super) fn not_started(error: io::Error) -> Error {
    failed!("could not be started: {}", error_text(&error))
}
