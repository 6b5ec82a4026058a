//! `exec`: any fault that a pair of shell commands can make and undo.

use std::path::PathBuf;
use std::process::ExitStatus;
use std::time::Duration;

use async_trait::async_trait;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use squall_core::diagnostic::Problem;
use squall_core::fault::{
    About, Active, Context, Declaration, Effect, Evidence, Impact, Injection, Kind, Plan, Reversal, Site,
    Surface, Undo, UndoAction,
};
use squall_core::secrets::{Text, mask_command};
use squall_core::units::{Dur, format_duration};
use squall_core::{Error, failed};
use squall_os::{Group, Keep, Mark, Running, Shell, describe_exit, error_text};
use tokio::time::{Instant, sleep, timeout};

use crate::commands;
use crate::io_error::io_failure;

const DEFAULT_LIMIT: Duration = Duration::from_secs(30);
const LONGEST_LIMIT: Duration = Duration::from_secs(180);
/// How long `verify` may take to give the expected answer, and the pause between its runs.
const VERIFY_WAIT: Duration = Duration::from_secs(3);
const VERIFY_PAUSE: Duration = Duration::from_millis(100);

const END_GRACE: Duration = Duration::from_millis(500);

#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Exec {
    /// The shell command that injects the fault. It must exit with 0, and may leave processes running in the background.
    inject: Text,
    /// The shell command that undoes the fault. It must also succeed when there is nothing to undo. Without it, the fault cannot be undone.
    undo: Option<Text>,
    /// A shell command that exits with 0 while the fault is in place, and fails otherwise.
    verify: Option<Text>,
    /// How long each command may take, up to 3m. Default: 30s.
    command_timeout: Option<Dur>,
}

#[async_trait]
impl Kind for Exec {
    const ABOUT: About = About {
        name: "exec",
        summary: "Make a fault with one shell command and undo it with another",
        lands_when: "`inject`, and `verify` if given, succeeded",
        impact: Impact::Varies,
        acts_on: Surface::Commands,
        only_disrupts: false,
        reversal: Reversal::Leased,
        in_container: false,
        example: &[
            ("inject", "touch maintenance.flag"),
            ("undo", "rm -f maintenance.flag"),
            ("verify", "test -e maintenance.flag"),
        ],
    };
    type Target = ();
    type Undo = RunUndo;

    fn check(&self) -> Vec<Problem> {
        let is_out_of_range =
            self.command_timeout.is_some_and(|limit| limit.0.is_zero() || limit.0 > LONGEST_LIMIT);
        let problem = Problem::new(
            "commandTimeout",
            "`commandTimeout` is out of range",
            "write a duration above zero, up to `3m`",
        );
        is_out_of_range.then_some(problem).into_iter().collect()
    }

    fn declare(&self) -> Declaration {
        Declaration {
            summary: "run its `inject` command".to_owned(),
            intensity: 100.0,
            commands: [Some(&self.inject), self.undo.as_ref(), self.verify.as_ref()]
                .into_iter()
                .flatten()
                .cloned()
                .collect(),
            acts_once: self.undo.is_none(),
            ..Declaration::default()
        }
    }

    async fn plan(&self, site: &Site) -> Result<Plan<()>, Error> {
        Ok(Plan::new((), format!("whatever its commands touch, from {}", site.folder.display())))
    }

    async fn start(&self, (): (), cx: &Context) -> Result<Box<dyn Active>, Error> {
        let cannot_start = |error| failed!("cannot run `inject`: {}", error_text(&error));
        let context = CommandContext {
            folder: cx.site.folder.clone(),
            env: commands::environment(),
            limit: self.command_timeout.map_or(DEFAULT_LIMIT, |limit| limit.0),
            mark: Mark::new().map_err(cannot_start)?,
        };
        let expose = |command: &Option<Text>| command.as_ref().map(|command| command.expose().to_owned());
        let verify = expose(&self.verify);
        // One that succeeds even now cannot tell us later whether the undo worked.
        let is_conclusive = match &verify {
            Some(verify) => !context.run("verify", verify).await?.success(),
            None => false,
        };
        tracing::debug!(is_conclusive, "decided whether `verify` can check the undo");
        let held = context.shell(self.inject.expose(), Keep::Last(4 << 10)).hold().map_err(cannot_start)?;
        let action = RunUndo {
            inject: held.group.clone(),
            undo: expose(&self.undo),
            verify: verify.clone().filter(|_| is_conclusive),
            context,
        };
        let by_hand = self.undo.as_ref().map_or("end what `inject` started".to_owned(), |undo| {
            format!("in {}, run: {}", action.context.folder.display(), mask_command(undo.written()))
        });
        let injecting = cx
            .leases
            .take(Undo::new(&action, "the fault of an `inject` command is in place".to_owned(), by_hand))
            .await?;

        let mut running = held.release().await.map_err(cannot_start)?;
        let status = action.context.wait("inject", &mut running).await?;
        injecting.finish();
        if !status.success() {
            return Err(failed!(
                "`inject` {}{}",
                describe_exit(status),
                cx.redactor.quote_output(&running.output().await)
            ));
        }
        if let Some(verify) = &verify
            && !action.context.verify_reaches(verify, true).await?
        {
            return Err(Error::failed("`inject` succeeded, but `verify` does not confirm the fault"));
        }
        Ok(Box::new(Confirmed { is_verified: verify.is_some() }))
    }
}

struct Confirmed {
    is_verified: bool,
}

impl Active for Confirmed {
    fn effect(&self) -> Effect {
        let detail = if self.is_verified {
            "`inject` succeeded and `verify` confirmed it"
        } else {
            "`inject` succeeded"
        };
        Effect {
            evidence: Evidence::Confirmed,
            ..Effect::measured(true, 1.0, 1.0, "commands", detail.to_owned())
        }
    }
}

/// Where and how the commands run. With another `KUBECONFIG`, say, an undo would succeed on the wrong system.
#[derive(Serialize, Deserialize)]
struct CommandContext {
    folder: PathBuf,
    env: Vec<(String, String)>,
    limit: Duration,
    /// The mark that `undo` and `verify` carry, so that a later undo can wait for them.
    mark: Mark,
}

impl CommandContext {
    fn shell(&self, command: &str, keep: Keep) -> Shell {
        let env = self.env.iter().map(|(name, value)| (name.clone(), value.into())).collect();
        Shell {
            command: command.to_owned(),
            folder: Some(self.folder.clone()),
            env,
            inherits_env: false,
            keep,
        }
    }

    /// Runs a command and discards its output, so that a server which `undo` starts does not depend on Squall's pipe.
    async fn run(&self, name: &str, command: &str) -> Result<ExitStatus, Error> {
        let started = self.shell(command, Keep::Nothing).start(&self.mark);
        let mut running = started.map_err(|error| {
            failed!("cannot run `{name}` in {}: {}", self.folder.display(), error_text(&error))
        })?;
        self.wait(name, &mut running).await
    }

    async fn wait(&self, name: &str, running: &mut Running) -> Result<ExitStatus, Error> {
        match timeout(self.limit, running.wait()).await {
            Ok(status) => status.map_err(io_failure),
            Err(_) => Err(failed!(
                "`{name}` did not exit within {} (`commandTimeout`)",
                format_duration(self.limit)
            )),
        }
    }

    /// Runs `verify` until it agrees with `in_place`, and returns whether it did so in time.
    async fn verify_reaches(&self, verify: &str, in_place: bool) -> Result<bool, Error> {
        let deadline = Instant::now() + VERIFY_WAIT;
        while self.run("verify", verify).await?.success() != in_place {
            if Instant::now() >= deadline {
                return Ok(false);
            }
            sleep(VERIFY_PAUSE).await;
        }
        Ok(true)
    }
}

#[derive(Serialize, Deserialize)]
pub(crate) struct RunUndo {
    /// The processes of `inject`.
    inject: Group,
    undo: Option<String>,
    verify: Option<String>,
    #[serde(rename = "place")]
    context: CommandContext,
}

#[async_trait]
impl UndoAction for RunUndo {
    const NAME: &'static str = "exec.undo/1";

    async fn carry_out(&self, injection: Injection) -> Result<(), Error> {
        if injection == Injection::BrokenOff {
            commands::end_orphan(&self.inject).await.map_err(io_failure)?;
        }
        let Some(undo) = &self.undo else { return Ok(()) };
        // Whoever tried before us may have died in the middle of it.
        self.context.mark.await_commands(self.context.limit).await.map_err(io_failure)?;
        let undone = self.context.run("undo", undo).await;
        // Only now, because `undo` may want to end them in its own way.
        let ended = self.inject.end(END_GRACE).await;
        if let Some(status) = Some(undone?).filter(|status| !status.success()) {
            return Err(failed!("`undo` {}", describe_exit(status)));
        }
        ended.map_err(io_failure)?;
        match &self.verify {
            Some(verify) if !self.context.verify_reaches(verify, false).await? => {
                Err(Error::failed("`undo` succeeded, but `verify` still finds the fault"))
            }
            _ => Ok(()),
        }
    }
}
