//! `docker.restart`: a container that is shut down and started at once.

use async_trait::async_trait;
use schemars::JsonSchema;
use serde::Deserialize;
use squall_core::diagnostic::Problem;
use squall_core::fault::{
    About, Active, Context, Declaration, Impact, Kind, Plan, Requirement, Reversal, Site, Surface,
};
use squall_core::{Error, failed};

use super::change::{Change, Done, inspect_again};
use super::selector::{Selector, Targets};
use super::stop::Start;

#[derive(Deserialize, JsonSchema)]
pub(crate) struct Restart {
    #[serde(rename = "..selector")]
    #[schemars(flatten)]
    selector: Selector,
}

#[async_trait]
impl Kind for Restart {
    const ABOUT: About = About {
        name: "docker.restart",
        summary: "Shut containers down and start them at once, one after another",
        lands_when: "Docker showed a new start time for each",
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
        self.selector.declare("restart")
    }

    async fn plan(&self, _: &Site) -> Result<Plan<Targets>, Error> {
        self.selector.plan().await
    }

    async fn start(&self, targets: Targets, cx: &Context) -> Result<Box<dyn Active>, Error> {
        targets.check_unpaused()?;
        let engine = &targets.engine;
        for container in &targets.containers {
            // The lease is for a restart that gets no further than its stop.
            Change::graceful("restart", container)
                .make(engine, container, Start::undo_for(engine, container), cx)
                .await?;
            let now = inspect_again(engine, container).await?;
            if now.is_none_or(|now| now.started_at() == container.started_at()) {
                return Err(failed!("{} did not start again", container.describe()));
            }
        }
        Ok(Box::new(Done(targets.effect("started anew"))))
    }
}
