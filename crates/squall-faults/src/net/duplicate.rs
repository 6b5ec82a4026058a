//! `net.duplicate`: a link that delivers packets twice.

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
pub(crate) struct Duplicate {
    /// The percentage of packets to send twice. Each packet is chosen at random.
    percent: Percent,
    /// The chance that a packet fares as the one before it did, in place of a draw of its own. It makes bursts, and keeps the share at `percent`. Default: 0.
    correlation: Option<Percent>,
    #[serde(rename = "..packets")]
    #[schemars(flatten)]
    packets: Packets,
}

impl Duplicate {
    fn share(&self) -> Share {
        Share::new(self.percent, self.correlation)
    }

    fn shape(&self) -> Shape {
        Shape::Duplicate { share: self.share() }
    }
}

impl LinuxKind for Duplicate {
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

    fn check(&self) -> Vec<Problem> {
        [self.packets.check(), self.shape().check()].concat()
    }

    fn declare(&self) -> Declaration {
        let packets = self.packets.describe(Direction::Out);
        self.packets.declaration(
            format!("duplicate {} of {packets}{}", self.percent, self.share().spread()),
            self.percent.0,
        )
    }
}

#[cfg(target_os = "linux")]
mod mechanism {
    use async_trait::async_trait;
    use squall_core::Error;
    use squall_core::fault::{Active, Context, Plan, Requirement, Site};

    use super::*;
    use crate::linux::net::shaping::{self, RemoveDevices};
    use crate::linux::net::target::PacketTarget;
    use crate::linux::requirements;
    use crate::linux_kind::Mechanism;

    #[async_trait]
    impl Mechanism for Duplicate {
        const REQUIRES: &'static [Requirement] = &[requirements::FIREWALL, requirements::NETEM];
        type Target = PacketTarget;
        type Undo = RemoveDevices;

        async fn plan(&self, site: &Site) -> Result<Plan<PacketTarget>, Error> {
            shaping::plan(&self.packets, self.shape(), site).await
        }

        async fn start(&self, target: PacketTarget, cx: &Context) -> Result<Box<dyn Active>, Error> {
            shaping::start(target, self.shape(), cx).await?.map_err(|missing| missing.error)
        }
    }
}
