//! `net.delay`: a long way to a peer.

use async_trait::async_trait;
use schemars::JsonSchema;
use serde::Deserialize;
use squall_core::Error;
use squall_core::diagnostic::Problem;
use squall_core::fault::{
    About, Active, Context, Declaration, Impact, Kind, Plan, Requirement, Reversal, Site, Surface,
};
use squall_core::units::Dur;

use super::packets::{Chosen, Direction, Packets};
use super::shaping::{self, RemoveDevices, Shape};
use crate::linux::requirements;

#[derive(Deserialize, JsonSchema)]
pub(crate) struct Delay {
    /// How long each packet is held, such as `100ms`.
    delay: Dur,
    /// Adds a random time between zero and this, so packets may pass each other. Default: 0s.
    jitter: Option<Dur>,
    #[serde(rename = "..packets")]
    #[schemars(flatten)]
    packets: Packets,
}

impl Delay {
    fn shape(&self) -> Shape {
        Shape::Delay { delay: self.delay.0, jitter: self.jitter.unwrap_or_default().0 }
    }
}

#[async_trait]
impl Kind for Delay {
    const ABOUT: About = About {
        name: "net.delay",
        summary: "Delay packets",
        lands_when: "the kernel counted a packet that it held",
        impact: Impact::Slows,
        acts_on: Surface::Machine,
        only_disrupts: true,
        reversal: Reversal::Leased,
        in_container: true,
        example: &[("delay", "100ms"), ("ports", "5432")],
    };
    const REQUIRES: &'static [Requirement] = &[requirements::FIREWALL, requirements::DELAY];
    type Target = Chosen;
    type Undo = RemoveDevices;

    fn check(&self) -> Vec<Problem> {
        [self.packets.check(), self.shape().check()].concat()
    }

    fn declare(&self) -> Declaration {
        let packets = self.packets.describe(Direction::Out);
        let jitter = self.jitter.map(|jitter| format!(" plus up to {jitter}")).unwrap_or_default();
        self.packets.declaration(
            format!("delay {packets} by {}{jitter}", self.delay),
            self.delay.0.as_secs_f64() * 1e3,
        )
    }

    async fn plan(&self, site: &Site) -> Result<Plan<Chosen>, Error> {
        self.packets.plan(Direction::Out, site).await
    }

    async fn start(&self, chosen: Chosen, cx: &Context) -> Result<Box<dyn Active>, Error> {
        match shaping::start(chosen, self.shape(), cx).await? {
            Ok(active) => Ok(active),
            Err(shaping::Missing { chosen, .. }) => {
                super::queue::start(chosen, self.delay.0, self.jitter.unwrap_or_default().0, cx.seed)
            }
        }
    }
}
