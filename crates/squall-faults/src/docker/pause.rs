//! `docker.pause`: a container whose processes are all frozen.

use async_trait::async_trait;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use squall_core::diagnostic::Problem;
use squall_core::fault::{
    About, Active, Context, Declaration, Impact, Injection, Kind, Plan, Requirement, Reversal, Site, Surface,
    Undo, UndoAction,
};
use squall_core::{Error, failed};

use super::change::{CHANGE_LIMIT, Change, ContainerInstance, Restore, ended, inspect_again};
use super::selector::{Selector, Targets};
use super::snapshot::Snapshot;
use crate::docker_api::Engine;

#[derive(Deserialize, JsonSchema)]
pub(crate) struct Pause {
    #[serde(rename = "..selector")]
    #[schemars(flatten)]
    selector: Selector,
}

#[async_trait]
impl Kind for Pause {
    const ABOUT: About = About {
        name: "docker.pause",
        summary: "Freeze containers, and let them go on afterwards",
        lands_when: "Docker showed them paused throughout",
        impact: Impact::Slows,
        acts_on: Surface::Containers,
        only_disrupts: true,
        reversal: Reversal::Leased,
        in_container: false,
        example: &[("composeService", "db")],
    };
    const REQUIRES: &'static [Requirement] = &[super::ENGINE];
    type Target = Targets;
    type Undo = Unpause;

    fn check(&self) -> Vec<Problem> {
        self.selector.check()
    }

    fn declare(&self) -> Declaration {
        self.selector.declare("pause")
    }

    async fn plan(&self, _: &Site) -> Result<Plan<Targets>, Error> {
        self.selector.plan().await
    }

    async fn start(&self, targets: Targets, cx: &Context) -> Result<Box<dyn Active>, Error> {
        targets.check_unpaused()?;
        let engine = &targets.engine;
        for container in &targets.containers {
            let undo = Undo::new(
                &Unpause(ContainerInstance::new(engine, container)),
                format!("{} is paused", container.describe()),
                format!("{} unpause {}", engine.endpoint.command(), container.name()),
            );
            Change::new("pause", container, "")
                .make(engine, container, undo.claiming(container.claim()), cx)
                .await?;
        }
        let deviation = |before: &Snapshot, now: &Snapshot| {
            ended(before, now).or((!now.is_paused()).then_some("was resumed by someone else"))
        };
        let effect = targets.effect("paused");
        targets.watch(effect, deviation).await
    }
}

#[derive(Serialize, Deserialize)]
pub(crate) struct Unpause(ContainerInstance);

#[async_trait]
impl Restore for Unpause {
    fn subject(&self) -> &ContainerInstance {
        &self.0
    }

    async fn restore(&self, engine: &Engine, now: &Snapshot) -> Result<bool, Error> {
        // A pause in a later life is someone else's.
        if !now.is_paused() || self.0.was_restarted(now) {
            return Ok(false);
        }
        let answer =
            engine.post(&format!("/containers/{}/unpause", now.id()), &Value::Null, CHANGE_LIMIT).await?;
        if inspect_again(engine, now).await?.is_some_and(|after| after.is_paused()) {
            answer.accepted()?;
            return Err(failed!("Docker still shows it paused"));
        }
        Ok(true)
    }
}

#[async_trait]
impl UndoAction for Unpause {
    const NAME: &'static str = "docker.unpause/1";

    async fn carry_out(&self, injection: Injection) -> Result<(), Error> {
        self.undo(injection).await
    }
}
