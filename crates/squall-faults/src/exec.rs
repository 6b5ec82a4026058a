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
use squall_os::{Group, Keep, Mark, Running, Shell, describe_exit, error_text, wait_until};
use tokio::time::{Instant, sleep, timeout};

const DEFAULT_LIMIT: Duration = Duration::from_secs(30);
const LONGEST_LIMIT: Duration = Duration::from_secs(180);
/// How long `verify` has to come round, and how often it is asked.
const VERIFY_WAIT: Duration = Duration::from_secs(3);
const VERIFY_PAUSE: Duration = Duration::from_millis(100);
/// How long an `inject` whose runner died may go on before it is killed.
const ORPHAN_WAIT: Duration = Duration::from_secs(2);
const END_GRACE: Duration = Duration::from_millis(500);

#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Exec {
    /// The shell command that makes the fault. It must exit with 0, and may leave processes in the background.
    inject: Text,
    /// The command that takes it back. It must also succeed when there is nothing to undo. Without it the fault acts once.
    undo: Option<Text>,
    /// A command that exits with 0 exactly while the fault is in place.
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
        let cannot_start = |error| Error::failed(format!("cannot run `inject`: {}", error_text(&error)));
        let place = Place {
            folder: cx.site.folder.clone(),
            env: std::env::vars_os()
                .filter_map(|(name, value)| name.into_string().ok().zip(value.into_string().ok()))
                .collect(),
            limit: self.command_timeout.map_or(DEFAULT_LIMIT, |limit| limit.0),
            mark: Mark::new().map_err(cannot_start)?,
        };
        let expose = |command: &Option<Text>| command.as_ref().map(|command| command.expose().to_owned());
        let verify = expose(&self.verify);
        // One that succeeds even now cannot tell us later whether the undo worked.
        let tells_apart = match &verify {
            Some(verify) => !place.run("verify", verify).await.map_err(Error::failed)?.success(),
            None => false,
        };
        let held = place.shell(self.inject.expose(), Keep::Last(4 << 10)).hold().map_err(cannot_start)?;
        let action = RunUndo {
            inject: held.group.clone(),
            undo: expose(&self.undo),
            verify: verify.clone().filter(|_| tells_apart),
            place,
        };
        let by_hand = self.undo.as_ref().map_or("end what `inject` started".to_owned(), |undo| {
            format!("in {}, run: {}", action.place.folder.display(), mask_command(undo.written()))
        });
        let injecting = cx
            .leases
            .take(Undo::new(&action, "the fault of an `inject` command is in place".to_owned(), by_hand))
            .await?;

        let mut running = held.release().await.map_err(cannot_start)?;
        let status = action.place.wait("inject", &mut running).await.map_err(Error::failed)?;
        injecting.finish();
        if !status.success() {
            return Err(Error::failed(format!(
                "`inject` {}{}",
                describe_exit(status),
                cx.redactor.quote_output(&running.output().await)
            )));
        }
        if let Some(verify) = &verify
            && !action.place.comes_to(verify, true).await.map_err(Error::failed)?
        {
            return Err(Error::failed(
                "`inject` succeeded, but `verify` does not confirm the fault".to_owned(),
            ));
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
struct Place {
    folder: PathBuf,
    env: Vec<(String, String)>,
    limit: Duration,
    /// Carried by `undo` and `verify`.
    mark: Mark,
}

impl Place {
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

    /// Its output goes nowhere, so that a server which `undo` starts does not depend on our pipe.
    async fn run(&self, name: &str, command: &str) -> Result<ExitStatus, String> {
        let started = self.shell(command, Keep::Nothing).start(&self.mark);
        let mut running = started.map_err(|error| {
            format!("cannot run `{name}` in {}: {}", self.folder.display(), error_text(&error))
        })?;
        self.wait(name, &mut running).await
    }

    async fn wait(&self, name: &str, running: &mut Running) -> Result<ExitStatus, String> {
        match timeout(self.limit, running.wait()).await {
            Ok(status) => status.map_err(|error| error_text(&error)),
            Err(_) => Err(format!(
                "`{name}` did not exit within {} (`commandTimeout`)",
                format_duration(self.limit)
            )),
        }
    }

    /// Whether `verify` comes to say that the fault is in place, or that it is not.
    async fn comes_to(&self, verify: &str, in_place: bool) -> Result<bool, String> {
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
    place: Place,
}

#[async_trait]
impl UndoAction for RunUndo {
    const NAME: &'static str = "exec.undo/1";

    async fn carry_out(&self, injection: Injection) -> Result<(), Error> {
        if injection == Injection::BrokenOff {
            self.stop_injecting().await.map_err(|error| error_text(&error))?;
        }
        let Some(undo) = &self.undo else { return Ok(()) };
        // Whoever tried before us may have died in the middle of it.
        self.place.mark.await_commands(self.place.limit).await.map_err(|error| error_text(&error))?;
        let undone = self.place.run("undo", undo).await;
        // Only now, because `undo` may want to end them in its own way.
        let ended = self.inject.end(END_GRACE).await;
        if let Some(status) = Some(undone?).filter(|status| !status.success()) {
            return Err(failed!("`undo` {}", describe_exit(status)));
        }
        ended.map_err(|error| error_text(&error))?;
        match &self.verify {
            Some(verify) if !self.place.comes_to(verify, false).await? => {
                Err(Error::failed("`undo` succeeded, but `verify` still finds the fault"))
            }
            _ => Ok(()),
        }
    }
}

impl RunUndo {
    /// An `inject` that went on during the undo could put the fault back.
    async fn stop_injecting(&self) -> std::io::Result<()> {
        let has_exited =
            || self.inject.leader().map_or(Ok(true), |leader| leader.is_alive().map(|is_alive| !is_alive));
        if wait_until(ORPHAN_WAIT, has_exited).await? {
            Ok(())
        } else {
            self.inject.end(Duration::ZERO).await
        }
    }
}
