//! `net.loss`: a link that loses packets.

use async_trait::async_trait;
use schemars::JsonSchema;
use serde::Deserialize;
use squall_core::Error;
use squall_core::diagnostic::Problem;
use squall_core::fault::{
    About, Active, Context, Declaration, Impact, Kind, Plan, Requirement, Reversal, Site, Surface,
};
use squall_core::units::Percent;

use super::dropping::{self, Manner};
use super::packets::{Chosen, Direction, Packets};
use crate::linux::requirements;

#[derive(Deserialize, JsonSchema)]
pub(crate) struct Loss {
    /// The share of packets to lose, drawn for each.
    percent: Percent,
    #[serde(rename = "..packets")]
    #[schemars(flatten)]
    packets: Packets,
}

#[async_trait]
impl Kind for Loss {
    const ABOUT: About = About {
        name: "net.loss",
        summary: "Lose a share of packets",
        lands_when: "the kernel counted a packet that it took away",
        impact: Impact::Slows,
        acts_on: Surface::Machine,
        only_disrupts: true,
        reversal: Reversal::InProcess,
        in_container: true,
        example: &[("percent", "20"), ("ports", "5432")],
    };
    const REQUIRES: &'static [Requirement] = &[requirements::FIREWALL];
    type Target = Chosen;
    type Undo = ();

    fn check(&self) -> Vec<Problem> {
        let zero = || Problem::new("percent", "no packet would be lost", "write a share above 0");
        self.packets.check().into_iter().chain((self.percent.0 == 0.0).then(zero)).collect()
    }

    fn declare(&self) -> Declaration {
        let summary = format!("lose {}% of {}", self.percent.0, self.packets.describe(Direction::Out));
        self.packets.declaration(summary, self.percent.0)
    }

    async fn plan(&self, site: &Site) -> Result<Plan<Chosen>, Error> {
        self.packets.plan(Direction::Out, site).await
    }

    async fn start(&self, chosen: Chosen, _: &Context) -> Result<Box<dyn Active>, Error> {
        dropping::start(chosen, self.percent.0, Manner::Silent)
    }
}
