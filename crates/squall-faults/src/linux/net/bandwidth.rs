//! `net.bandwidth`: a narrow link.

use async_trait::async_trait;
use schemars::JsonSchema;
use serde::Deserialize;
use squall_core::Error;
use squall_core::diagnostic::Problem;
use squall_core::fault::{
    About, Active, Context, Declaration, Impact, Kind, Plan, Requirement, Reversal, Site, Surface,
};
use squall_core::units::ByteRate;

use super::packets::{Chosen, Direction, Packets};
use super::shaping::{self, RemoveDevices, Shape};
use crate::linux::requirements;

#[derive(Deserialize, JsonSchema)]
pub(crate) struct Bandwidth {
    /// What the chosen packets may carry together in each direction, headers included, such as `1MB/s`.
    rate: ByteRate,
    #[serde(rename = "..packets")]
    #[schemars(flatten)]
    packets: Packets,
}

impl Bandwidth {
    fn shape(&self) -> Shape {
        Shape::Bandwidth { rate: self.rate.0 }
    }
}

#[async_trait]
impl Kind for Bandwidth {
    const ABOUT: About = About {
        name: "net.bandwidth",
        summary: "Cap the rate of packets",
        lands_when: "the kernel made a packet wait for its turn",
        impact: Impact::Slows,
        acts_on: Surface::Machine,
        only_disrupts: true,
        reversal: Reversal::Leased,
        in_container: true,
        example: &[("rate", "1MB/s"), ("ports", "5432")],
    };
    const REQUIRES: &'static [Requirement] = &[requirements::FIREWALL, requirements::TBF];
    type Target = Chosen;
    type Undo = RemoveDevices;

    fn check(&self) -> Vec<Problem> {
        [self.packets.check(), self.shape().check()].concat()
    }

    fn declare(&self) -> Declaration {
        let packets = self.packets.describe(Direction::Out);
        self.packets.declaration(format!("slow {packets} to {}", self.rate), self.rate.0 as f64)
    }

    async fn plan(&self, site: &Site) -> Result<Plan<Chosen>, Error> {
        shaping::plan(&self.packets, self.shape(), site).await
    }

    async fn start(&self, chosen: Chosen, cx: &Context) -> Result<Box<dyn Active>, Error> {
        shaping::start(chosen, self.shape(), cx).await?.map_err(|missing| missing.error)
    }
}
