//! Waits for one start of a service to be ready, in the way that its `ready` key says.

use std::time::Duration;

use squall_core::address::Upstream;
use squall_core::fault::Leases;
use squall_core::output::{Capture, Position};
use squall_core::scenario::Ready;
use squall_core::units::format_duration;
use squall_core::words::quote;
use squall_core::{Error, failed};
use squall_os::{Keep, Mark, Shell, describe_exit, error_text};
use tokio::sync::watch;
use tokio::time::{sleep, timeout};

use crate::commands::EndCommands;
use crate::outputs::{quote_last, tap_into};
use crate::probe::answers;

const ADDRESS_POLL: Duration = Duration::from_millis(25);
const COMMAND_POLL: Duration = Duration::from_millis(100);
/// How long a service without `ready` is watched for a failure to start.
pub(crate) const SETTLE: Duration = Duration::from_millis(100);

/// The `ready` check of one start of a service.
#[derive(Clone, Default)]
pub(crate) enum Readiness {
    #[default]
    Settles,
    Answers(Upstream),
    Command {
        shell: Shell,
        mark: Mark,
        output: Capture,
    },
    Log {
        pattern: String,
        has_matched: watch::Receiver<bool>,
    },
}

/// A function that must be given all that this start of the service writes.
type Listener = Box<dyn FnMut(&[u8]) + Send>;

impl Readiness {
    /// Prepares the check. A command gets the folder and variables of `service`, and a lease that ends what it starts.
    pub(crate) async fn prepare(
        ready: Option<&Ready>,
        service: &Shell,
        output: &Capture,
        leases: &Leases,
    ) -> Result<(Self, Listener), Error> {
        let readiness = match ready {
            None => Self::Settles,
            Some(Ready::Answers(address)) => Self::Answers(address.clone()),
            Some(Ready::Command(command)) => {
                let mark = Mark::new().map_err(|error| Error::failed(error_text(&error)))?;
                leases
                    .take(EndCommands::of_marked(&mark, "a service's `ready` command is running"))
                    .await?
                    .finish();
                let shell =
                    Shell { command: command.expose().to_owned(), keep: Keep::Last(0), ..service.clone() };
                Self::Command { shell, mark, output: output.fresh() }
            }
            Some(Ready::Log(pattern)) => {
                let (tell, has_matched) = watch::channel(false);
                let mut matches = pattern.watch();
                let listener = move |chunk: &[u8]| _ = tell.send_replace(matches(chunk));
                return Ok((
                    Self::Log { pattern: pattern.written().to_owned(), has_matched },
                    Box::new(listener),
                ));
            }
        };
        Ok((readiness, Box::new(|_| {})))
    }

    /// Whether the service has written that it is ready.
    pub(crate) fn was_announced(&self) -> bool {
        matches!(self, Self::Log { has_matched, .. } if *has_matched.borrow())
    }

    /// Waits for at most `limit`. The error is the rest of a sentence that begins with the service's name.
    pub(crate) async fn wait(&self, limit: Duration) -> Result<(), Error> {
        let why = match self {
            Self::Settles => {
                sleep(SETTLE).await;
                return Ok(());
            }
            Self::Answers(address) => {
                let Err(last) = poll(limit, ADDRESS_POLL, || answers(address)).await else { return Ok(()) };
                format!("{address}: {}", last.as_ref().map_or("no answer", |error| &error.message))
            }
            Self::Command { shell, mark, output } => {
                let Err(last) = poll(limit, COMMAND_POLL, || attempt(shell, mark, output.fresh())).await
                else {
                    return Ok(());
                };
                last.map_or("its `ready` command did not finish".to_owned(), |Attempt { how, output }| {
                    let quoted = quote_last(&output, Position::default(), "that command's last output");
                    format!("its `ready` command {how}{quoted}")
                })
            }
            Self::Log { pattern, has_matched } => {
                let matched = async {
                    // A service may close its output and go on running.
                    if has_matched.clone().wait_for(|has_matched| *has_matched).await.is_err() {
                        std::future::pending().await
                    }
                };
                let Err(_) = timeout(limit, matched).await else { return Ok(()) };
                format!("its output did not match {}", quote(pattern))
            }
        };
        Err(failed!("was not ready within {} (`readyTimeout`): {why}", format_duration(limit)))
    }
}

/// Repeats `check` until it passes. The error is its last failure, or `None` if it never finished.
async fn poll<E, F: Future<Output = Result<(), E>>>(
    limit: Duration,
    pause: Duration,
    check: impl Fn() -> F,
) -> Result<(), Option<E>> {
    let mut last = None;
    let passes = async {
        while let Err(error) = check().await {
            last = Some(error);
            sleep(pause).await;
        }
    };
    let result = timeout(limit, passes).await;
    result.map_err(|_| last)
}

/// A run of a `ready` command that failed.
struct Attempt {
    how: String,
    output: Capture,
}

async fn attempt(shell: &Shell, mark: &Mark, output: Capture) -> Result<(), Attempt> {
    let run = async {
        let mut running = shell.start(mark)?;
        running.tap(tap_into(&output));
        let status = running.wait().await?;
        running.kill_group();
        running.output().await;
        Ok(status)
    };
    let how = match run.await {
        Ok(status) if status.success() => return Ok(()),
        Ok(status) => describe_exit(status),
        Err(error) => format!("could not be run ({})", error_text(&error)),
    };
    Err(Attempt { how, output })
}
