//! `net.corrupt`: a link that damages packets.

use schemars::JsonSchema;
use serde::Deserialize;
use squall_core::diagnostic::Problem;
use squall_core::fault::{About, Declaration, Impact, Reversal, Surface};
use squall_core::units::Percent;

use crate::linux_kind::LinuxKind;
use crate::params::packets::{Direction, Packets};
use crate::params::shape::Shape;
use crate::params::share::Share;

#[derive(Deserialize, JsonSchema)]
pub(crate) struct Corrupt {
    /// The percentage of packets in which one bit is flipped. Each packet is chosen at random.
    percent: Percent,
    /// The chance that a packet fares as the one before it did, in place of a draw of its own. It makes bursts, and keeps the share at `percent`. Default: 0.
    correlation: Option<Percent>,
    #[serde(rename = "..packets")]
    #[schemars(flatten)]
    packets: Packets,
}

impl Corrupt {
    fn share(&self) -> Share {
        Share::new(self.percent, self.correlation)
    }

    fn shape(&self) -> Shape {
        Shape::Corrupt { share: self.share() }
    }
}

impl LinuxKind for Corrupt {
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

    fn check(&self) -> Vec<Problem> {
        [self.packets.check(), self.shape().check()].concat()
    }

    fn declare(&self) -> Declaration {
        let packets = self.packets.describe(Direction::Out);
        self.packets.declaration(
            format!("corrupt {} of {packets}{}", self.percent, self.share().spread()),
            self.percent.0,
        )
    }
}

#[cfg(target_os = "linux")]
mod mechanism {
    use async_trait::async_trait;
    use squall_core::Error;
    use squall_core::fault::{Active, Context, Plan, Requirement, Site};
    use squall_core::words::quote;

    use super::*;
    use crate::linux::net::filter::Flow;
    use crate::linux::net::shaping::{self, RemoveDevices};
    use crate::linux::net::target::PacketTarget;
    use crate::linux::requirements;
    use crate::linux_kind::Mechanism;

    #[async_trait]
    impl Mechanism for Corrupt {
        const REQUIRES: &'static [Requirement] = &[requirements::FIREWALL, requirements::NETEM];
        type Target = PacketTarget;
        type Undo = RemoveDevices;

        async fn plan(&self, site: &Site) -> Result<Plan<PacketTarget>, Error> {
            let plan = shaping::plan(&self.packets, self.shape(), site).await?;
            let filter = &plan.target.filter;
            // The kernel does not look again at a checksum that a card has found good.
            match filter.interfaces.iter().find(|each| !each.is_loopback && !each.is_veth) {
            Some(card) if filter.flows.contains(&Flow::In) => Err( Error::refused(format!("packets that come in through {} may have had their checksums checked already, so programs would get the damaged data", quote(&card.name))).with_help("corrupt them with `direction: out` where they are sent")),
            _ => Ok(plan),
        }
        }

        async fn start(&self, target: PacketTarget, cx: &Context) -> Result<Box<dyn Active>, Error> {
            shaping::start(target, self.shape(), cx).await?.map_err(|missing| missing.error)
        }
    }
}
