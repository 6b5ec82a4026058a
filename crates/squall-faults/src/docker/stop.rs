//! `docker.stop`: a container that is shut down, and started again afterwards.

use std::time::Duration;

use async_trait::async_trait;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use squall_core::diagnostic::Problem;
use squall_core::fault::{
    About, Active, Context, Declaration, Impact, Injection, Kind, Plan, Requirement, Reversal, Site, Surface,
    Undo, UndoAction,
};
use squall_core::units::Dur;
use squall_core::{Error, failed};

use super::change::{CHANGE_LIMIT, Change, ContainerInstance, Restore, inspect_again};
use super::selector::{Selector, Targets};
use super::snapshot::{LONGEST_GRACE, Snapshot};
use crate::docker_api::Engine;

#[derive(Deserialize, JsonSchema)]
pub(crate) struct Stop {
    #[serde(rename = "..selector")]
    #[schemars(flatten)]
    selector: Selector,
    /// How long each has to exit before it is killed, in whole seconds. Default: the container's own stop timeout.
    grace: Option<Dur>,
}

#[async_trait]
impl Kind for Stop {
    const ABOUT: About = About {
        name: "docker.stop",
        summary: "Shut containers down, and start them again afterwards",
        lands_when: "Docker showed them stopped throughout",
        impact: Impact::CutsOff,
        acts_on: Surface::Containers,
        only_disrupts: true,
        reversal: Reversal::Leased,
        in_container: false,
        example: &[("composeService", "db")],
    };
    const REQUIRES: &'static [Requirement] = &[super::ENGINE];
    type Target = Targets;
    type Undo = Start;

    fn check(&self) -> Vec<Problem> {
        let is_unusable = |grace: Dur| grace.0.subsec_nanos() > 0 || grace.0.as_secs() > LONGEST_GRACE;
        let help = format!("write whole seconds from `0s` to `{LONGEST_GRACE}s`");
        let problem = self
            .grace
            .is_some_and(is_unusable)
            .then(|| Problem::new("grace", "this is not a time that a container can be given", help));
        self.selector.check().into_iter().chain(problem).collect()
    }

    fn declare(&self) -> Declaration {
        self.selector.declare("stop")
    }

    async fn plan(&self, _: &Site) -> Result<Plan<Targets>, Error> {
        let plan = self.selector.plan().await?;
        match plan.target.containers.iter().find(|container| container.0["HostConfig"]["AutoRemove"] == true)
        {
            Some(auto_removed) => Err(Error::refused(format!(
                "Docker removes {} when it stops, so this could not be undone",
                auto_removed.describe()
            ))
            .with_help("run it without `--rm`, or use `docker.pause` or `docker.kill`")),
            None => Ok(plan),
        }
    }

    async fn start(&self, targets: Targets, cx: &Context) -> Result<Box<dyn Active>, Error> {
        targets.check_unpaused()?;
        let engine = &targets.engine;
        for container in targets.highest_address_first() {
            Change::within("stop", container, self.grace.map_or(container.grace(), |grace| grace.0))
                .make(engine, container, Start::undo_for(engine, container), cx)
                .await?;
        }
        let deviation = |before: &Snapshot, now: &Snapshot| {
            (now.is_running() || now.started_at() != before.started_at())
                .then_some("was started by someone else")
        };
        let effect = targets.effect("stopped");
        targets.watch(effect, deviation).await
    }
}

#[derive(Serialize, Deserialize)]
pub(crate) struct Start {
    subject: ContainerInstance,
    grace: Duration,
    /// Whether the container is started only if its restart policy would have started it after a crash.
    #[serde(default)]
    follows_policy: bool,
}

impl Start {
    pub(super) fn undo_for(engine: &Engine, container: &Snapshot) -> Undo {
        Self {
            subject: ContainerInstance::new(engine, container),
            grace: container.grace(),
            follows_policy: false,
        }
        .lease(engine, container)
    }

    pub(super) fn by_policy(engine: &Engine, container: &Snapshot) -> Self {
        Self {
            subject: ContainerInstance::new(engine, container),
            grace: container.grace(),
            follows_policy: true,
        }
    }

    pub(super) fn lease(&self, engine: &Engine, container: &Snapshot) -> Undo {
        Undo::new(
            self,
            format!("{} is stopped", container.describe()),
            format!("{} start {}", engine.endpoint.command(), container.name()),
        )
        .claiming(container.claim())
    }
}

#[async_trait]
impl Restore for Start {
    fn subject(&self) -> &ContainerInstance {
        &self.subject
    }

    fn grace(&self) -> Duration {
        self.grace
    }

    async fn restore(&self, engine: &Engine, now: &Snapshot) -> Result<bool, Error> {
        // If it has run since, whatever stopped it again was not us.
        if self.subject.was_restarted(now) {
            return Ok(true);
        }
        if now.is_running() {
            return Ok(self.follows_policy && !now.restarts_after(true));
        }
        if now.is_restarting() || (self.follows_policy && !now.restarts_after(now.has_failed())) {
            return Ok(true);
        }
        let answer =
            engine.post(&format!("/containers/{}/start", now.id()), &Value::Null, CHANGE_LIMIT).await?;
        if inspect_again(engine, now).await?.is_some_and(|after| !after.is_running()) {
            answer.accepted()?;
            return Err(failed!("it exited as soon as it was started"));
        }
        Ok(true)
    }
}

#[async_trait]
impl UndoAction for Start {
    const NAME: &'static str = "docker.start/1";

    async fn carry_out(&self, injection: Injection) -> Result<(), Error> {
        // A container that was sent a signal may still be shutting down.
        self.undo(if self.follows_policy { Injection::BrokenOff } else { injection }).await
    }
}
