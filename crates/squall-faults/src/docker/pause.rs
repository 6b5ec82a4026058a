//! `docker.pause`: a container whose processes are all frozen.

use async_trait::async_trait;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use squall_core::Error;
use squall_core::diagnostic::Problem;
use squall_core::fault::{
    About, Active, Context, Declaration, Impact, Injection, Kind, Plan, Requirement, Reversal, Site, Surface,
    Undo, UndoAction,
};

use super::change::{CHANGE_LIMIT, Change, Restore, Subject, ended, look};
use super::engine::Engine;
use super::seen::Seen;
use super::selector::{Selector, Targets};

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
                &Unpause(Subject::new(engine, container)),
                format!("{} is paused", container.describe()),
                format!("{} unpause {}", engine.endpoint.command(), container.name()),
            );
            Change::new("pause", container, "")
                .make(engine, container, undo.claiming(container.claim()), cx)
                .await?;
        }
        let lapse = |before: &Seen, now: &Seen| {
            ended(before, now).or((!now.is_paused()).then_some("was resumed by someone else"))
        };
        let effect = targets.effect("paused");
        targets.watch(effect, lapse).await
    }
}

#[derive(Serialize, Deserialize)]
pub(crate) struct Unpause(Subject);

#[async_trait]
impl Restore for Unpause {
    fn subject(&self) -> &Subject {
        &self.0
    }

    async fn restore(&self, engine: &Engine, now: &Seen) -> Result<bool, String> {
        // A pause in a later life is someone else's.
        if !now.is_paused() || self.0.was_restarted(now) {
            return Ok(false);
        }
        let answer =
            engine.post(&format!("/containers/{}/unpause", now.id()), &Value::Null, CHANGE_LIMIT).await?;
        if look(engine, now).await?.is_some_and(|after| after.is_paused()) {
            answer.accepted()?;
            return Err("Docker still shows it paused".to_owned());
        }
        Ok(true)
    }
}

#[async_trait]
impl UndoAction for Unpause {
    const NAME: &'static str = "docker.unpause/1";

    async fn carry_out(&self, injection: Injection) -> Result<(), Error> {
        self.undo(injection).await.map_err(Error::failed)
    }
}
