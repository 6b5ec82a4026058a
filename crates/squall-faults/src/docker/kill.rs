//! `docker.kill`: a container that dies as in a crash.
//!
//! The engine takes its own `kill` for a stop by hand, and then ignores the restart policy. So the signal goes
//! straight to the container's first process where that is within reach. Elsewhere Squall applies the policy itself.

use std::time::Duration;

use async_trait::async_trait;
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::Value;
use squall_core::diagnostic::Problem;
use squall_core::fault::{
    About, Active, Context, Declaration, Effect, Impact, Kind, Plan, Requirement, Reversal, Site, Surface,
};
use squall_core::words::quote;
use squall_core::{Error, failed};
use tokio::time::{Instant, sleep};

use super::change::{Change, Done, LOOK_EVERY, Restore, ended, inspect_again};
use super::selector::{Selector, Targets};
use super::snapshot::Snapshot;
use super::stop::Start;
use crate::docker_api::Engine;

/// How long to wait for an exit, beyond the container's own grace period.
const EXIT_WAIT: Duration = Duration::from_secs(5);

#[derive(Deserialize, JsonSchema)]
pub(crate) struct Kill {
    #[serde(rename = "..selector")]
    #[schemars(flatten)]
    selector: Selector,
    /// The signal to send to the container's first process, which must exit on it. Default: KILL.
    signal: Option<Signal>,
}

#[derive(Clone, Copy, Debug, Deserialize, JsonSchema)]
#[serde(rename_all = "UPPERCASE")]
enum Signal {
    Kill,
    Term,
    Int,
    Hup,
    Quit,
    Abrt,
    Segv,
    Usr1,
    Usr2,
}

impl Signal {
    fn name(self) -> String {
        format!("SIG{self:?}").to_uppercase()
    }

    /// Signals the container's first process. Returns `false` if it is not on this machine, or Squall may not signal
    /// it.
    #[cfg(target_os = "linux")]
    fn send_directly(self, container: &Snapshot) -> bool {
        use squall_os::Signal as Os;
        let signal = match self {
            Self::Kill => Os::KILL,
            Self::Term => Os::TERM,
            Self::Int => Os::INT,
            Self::Hup => Os::HUP,
            Self::Quit => Os::QUIT,
            Self::Abrt => Os::ABORT,
            Self::Segv => Os::SEGV,
            Self::Usr1 => Os::USR1,
            Self::Usr2 => Os::USR2,
        };
        let found = crate::linux::container::Container::from_inspection(&container.0);
        found.is_some_and(|found| matches!(found.init.signal(signal), Ok(true)))
    }

    #[cfg(not(target_os = "linux"))]
    fn send_directly(self, _: &Snapshot) -> bool {
        false
    }

    /// Sends the signal under a lease, which applies the restart policy if Squall dies before it has done so.
    async fn send(self, engine: &Engine, container: &Snapshot, cx: &Context) -> Result<(), Error> {
        let lease = || Start::by_policy(engine, container).lease(engine, container);
        let injecting = cx.leases.take(lease()).await?;
        if self.send_directly(container) {
            injecting.finish();
            return Ok(());
        }
        tracing::debug!(
            container = container.name(),
            "its first process is out of reach, so Docker sends the signal"
        );
        injecting.withdraw();
        Change::new("kill", container, &format!("?signal={}", self.name()))
            .make(engine, container, lease(), cx)
            .await
    }

    /// The container as it is after its exit, unless it has been removed.
    async fn await_exit(
        self,
        engine: &Engine,
        container: &Snapshot,
        sent: Instant,
    ) -> Result<Option<Snapshot>, Error> {
        let limit = container.grace() + EXIT_WAIT;
        loop {
            match inspect_again(engine, container).await? {
                Some(now) if ended(container, &now).is_none() => sleep(LOOK_EVERY).await,
                now => return Ok(now),
            }
            if sent.elapsed() > limit {
                return Err(failed!(
                    "{} still runs {}s after {}",
                    container.describe(),
                    limit.as_secs(),
                    self.name()
                )
                .with_help("a container's first process ignores any signal but KILL unless it handles it"));
            }
        }
    }
}

fn stays_down(container: &Snapshot) -> String {
    if container.0["HostConfig"]["AutoRemove"] != true {
        return format!("{} stays stopped, since no restart policy starts it again", container.describe());
    }
    // Docker names an anonymous volume with 64 hexadecimal digits.
    let is_anonymous = |mount: &&Value| mount["Name"].as_str().is_some_and(|name| name.len() == 64);
    let mounts = container.0["Mounts"].as_array().into_iter().flatten().filter(is_anonymous);
    let paths = mounts
        .filter_map(|mount| Some(format!(", with its volume at {}", quote(mount["Destination"].as_str()?))));
    format!("{} was run with `--rm`, so Docker removes it{}", container.describe(), paths.collect::<String>())
}

#[async_trait]
impl Kind for Kill {
    const ABOUT: About = About {
        name: "docker.kill",
        summary: "End containers with a signal, as a crash does, so that their restart policy applies",
        lands_when: "Docker showed that each had exited",
        impact: Impact::Kills,
        acts_on: Surface::Containers,
        only_disrupts: true,
        reversal: Reversal::Irreversible,
        in_container: false,
        example: &[("composeService", "db")],
    };
    const REQUIRES: &'static [Requirement] = &[super::ENGINE];
    type Target = Targets;
    type Undo = Start;

    fn check(&self) -> Vec<Problem> {
        self.selector.check()
    }

    fn declare(&self) -> Declaration {
        self.selector.declare("kill")
    }

    async fn plan(&self, _: &Site) -> Result<Plan<Targets>, Error> {
        let plan = self.selector.plan().await?;
        let staying = plan.target.containers.iter().filter(|container| !container.restarts_after(true));
        let losses: Vec<String> = staying.map(stays_down).collect();
        Ok(plan.losing(losses))
    }

    async fn start(&self, targets: Targets, cx: &Context) -> Result<Box<dyn Active>, Error> {
        targets.check_unpaused()?;
        let engine = &targets.engine;
        let signal = self.signal.unwrap_or(Signal::Kill);
        for container in &targets.containers {
            signal.send(engine, container, cx).await?;
        }
        let sent = Instant::now();
        let mut lasting = Vec::new();
        for container in &targets.containers {
            let now = signal.await_exit(engine, container, sent).await?;
            let comes_back = |now: &Snapshot| {
                now.is_running() || now.is_restarting() || container.restarts_after(now.has_failed())
            };
            let Some(now) = now.filter(comes_back) else {
                lasting.push(stays_down(container));
                continue;
            };
            // Any earlier `docker kill`, as for a reload, also makes the engine ignore the policy.
            let failed = |why: Error| why.context(format!("cannot start {} again", container.describe()));
            Start::by_policy(engine, container).restore(engine, &now).await.map_err(failed)?;
        }
        Ok(Box::new(Done(Effect { lasting, ..targets.effect(&format!("exited after {}", signal.name())) })))
    }
}
