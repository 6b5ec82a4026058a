//! `net.reorder`: a link on which packets overtake each other.

use std::time::Duration;

use async_trait::async_trait;
use schemars::JsonSchema;
use serde::Deserialize;
use squall_core::Error;
use squall_core::diagnostic::Problem;
use squall_core::fault::{
    About, Active, Context, Declaration, Impact, Kind, Plan, Requirement, Reversal, Site, Surface,
};
use squall_core::units::{Dur, Percent};

use super::packets::{Chosen, Direction, Packets};
use super::shaping::{self, RemoveDevices, Shape};
use crate::linux::requirements;

const DELAY: Duration = Duration::from_millis(10);

#[derive(Deserialize, JsonSchema)]
pub(crate) struct Reorder {
    /// The share of packets that go at once, ahead of those that wait.
    percent: Percent,
    /// How long the others wait. Default: 10ms.
    delay: Option<Dur>,
    #[serde(rename = "..packets")]
    #[schemars(flatten)]
    packets: Packets,
}

impl Reorder {
    fn shape(&self) -> Shape {
        Shape::Reorder { percent: self.percent.0, delay: self.delay.map_or(DELAY, |delay| delay.0) }
    }
}

#[async_trait]
impl Kind for Reorder {
    const ABOUT: About = About {
        name: "net.reorder",
        summary: "Let a share of packets overtake the others",
        lands_when: "the kernel counted a packet that went ahead of a waiting one",
        impact: Impact::Slows,
        acts_on: Surface::Machine,
        only_disrupts: true,
        reversal: Reversal::Leased,
        in_container: true,
        example: &[("percent", "25"), ("ports", "5432")],
    };
    const REQUIRES: &'static [Requirement] = &[requirements::FIREWALL, requirements::NETEM];
    type Target = Chosen;
    type Undo = RemoveDevices;

    fn check(&self) -> Vec<Problem> {
        [self.packets.check(), self.shape().check()].concat()
    }

    fn declare(&self) -> Declaration {
        let packets = self.packets.describe(Direction::Out);
        self.packets.declaration(format!("reorder {} of {packets}", self.percent), self.percent.0)
    }

    async fn plan(&self, site: &Site) -> Result<Plan<Chosen>, Error> {
        shaping::plan(&self.packets, self.shape(), site).await
    }

    async fn start(&self, chosen: Chosen, cx: &Context) -> Result<Box<dyn Active>, Error> {
        shaping::start(chosen, self.shape(), cx).await?.map_err(|missing| missing.error)
    }
}
