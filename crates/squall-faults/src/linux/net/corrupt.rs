//! `net.corrupt`: a link that damages packets.

use async_trait::async_trait;
use schemars::JsonSchema;
use serde::Deserialize;
use squall_core::Error;
use squall_core::diagnostic::Problem;
use squall_core::fault::{
    About, Active, Context, Declaration, Impact, Kind, Plan, Requirement, Reversal, Site, Surface,
};
use squall_core::units::Percent;
use squall_core::words::quote;

use super::filter::Way;
use super::packets::{Chosen, Direction, Packets};
use super::shaping::{self, RemoveDevices, Shape};
use crate::linux::requirements;

#[derive(Deserialize, JsonSchema)]
pub(crate) struct Corrupt {
    /// The share of packets in which one bit is flipped, drawn for each.
    percent: Percent,
    #[serde(rename = "..packets")]
    #[schemars(flatten)]
    packets: Packets,
}

impl Corrupt {
    fn shape(&self) -> Shape {
        Shape::Corrupt { percent: self.percent.0 }
    }
}

#[async_trait]
impl Kind for Corrupt {
    const ABOUT: About = About {
        name: "net.corrupt",
        summary: "Flip a bit in a share of packets",
        lands_when: "the kernel counted a packet that it damaged",
        impact: Impact::Slows,
        acts_on: Surface::Machine,
        only_disrupts: true,
        reversal: Reversal::Leased,
        in_container: true,
        example: &[("percent", "5"), ("ports", "5432")],
    };
    const REQUIRES: &'static [Requirement] = &[requirements::FIREWALL, requirements::NETEM];
    type Target = Chosen;
    type Undo = RemoveDevices;

    fn check(&self) -> Vec<Problem> {
        [self.packets.check(), self.shape().check()].concat()
    }

    fn declare(&self) -> Declaration {
        let packets = self.packets.describe(Direction::Out);
        self.packets.declaration(format!("corrupt {} of {packets}", self.percent), self.percent.0)
    }

    async fn plan(&self, site: &Site) -> Result<Plan<Chosen>, Error> {
        let plan = shaping::plan(&self.packets, self.shape(), site).await?;
        let filter = &plan.target.filter;
        // The kernel does not look again at a checksum that a card has found good.
        match filter.interfaces.iter().find(|each| !each.is_loopback && !each.is_veth) {
            Some(card) if filter.ways.contains(&Way::In) => Err(Error::refused(format!(
                "packets that come in through {} may have had their checksums checked already, so programs would get the damaged data\n\
                 help: corrupt them with `direction: out` where they are sent",
                quote(&card.name)
            ))),
            _ => Ok(plan),
        }
    }

    async fn start(&self, chosen: Chosen, cx: &Context) -> Result<Box<dyn Active>, Error> {
        shaping::start(chosen, self.shape(), cx).await?.map_err(|missing| missing.error)
    }
}
