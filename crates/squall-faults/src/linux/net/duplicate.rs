//! `net.duplicate`: a link that delivers packets twice.

use async_trait::async_trait;
use schemars::JsonSchema;
use serde::Deserialize;
use squall_core::Error;
use squall_core::diagnostic::Problem;
use squall_core::fault::{
    About, Active, Context, Declaration, Impact, Kind, Plan, Requirement, Reversal, Site, Surface,
};
use squall_core::units::Percent;

use super::packets::{Chosen, Direction, Packets};
use super::shaping::{self, RemoveDevices, Shape};
use crate::linux::requirements;

#[derive(Deserialize, JsonSchema)]
pub(crate) struct Duplicate {
    /// The share of packets to send twice, drawn for each.
    percent: Percent,
    #[serde(rename = "..packets")]
    #[schemars(flatten)]
    packets: Packets,
}

impl Duplicate {
    fn shape(&self) -> Shape {
        Shape::Duplicate { percent: self.percent.0 }
    }
}

#[async_trait]
impl Kind for Duplicate {
    const ABOUT: About = About {
        name: "net.duplicate",
        summary: "Send a share of packets twice",
        lands_when: "the kernel counted a copy",
        impact: Impact::Varies,
        acts_on: Surface::Machine,
        only_disrupts: true,
        reversal: Reversal::Leased,
        in_container: true,
        example: &[("percent", "10"), ("ports", "5432")],
    };
    const REQUIRES: &'static [Requirement] = &[requirements::FIREWALL, requirements::NETEM];
    type Target = Chosen;
    type Undo = RemoveDevices;

    fn check(&self) -> Vec<Problem> {
        [self.packets.check(), self.shape().check()].concat()
    }

    fn declare(&self) -> Declaration {
        let packets = self.packets.describe(Direction::Out);
        self.packets.declaration(format!("duplicate {} of {packets}", self.percent), self.percent.0)
    }

    async fn plan(&self, site: &Site) -> Result<Plan<Chosen>, Error> {
        shaping::plan(&self.packets, self.shape(), site).await
    }

    async fn start(&self, chosen: Chosen, cx: &Context) -> Result<Box<dyn Active>, Error> {
        shaping::start(chosen, self.shape(), cx).await?.map_err(|missing| missing.error)
    }
}
