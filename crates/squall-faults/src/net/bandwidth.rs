//! `net.bandwidth`: a narrow link.

use schemars::JsonSchema;
use serde::Deserialize;
use squall_core::diagnostic::Problem;
use squall_core::fault::{About, Declaration, Impact, Reversal, Surface};
use squall_core::units::ByteRate;

use crate::linux_kind::LinuxKind;
use crate::params::packets::{Direction, Packets};
use crate::params::shape::Shape;

#[derive(Deserialize, JsonSchema)]
pub(crate) struct Bandwidth {
    /// The highest total rate of the chosen packets in each direction, headers included, such as `1MB/s`.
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

impl LinuxKind for Bandwidth {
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

    fn check(&self) -> Vec<Problem> {
        [self.packets.check(), self.shape().check()].concat()
    }

    fn declare(&self) -> Declaration {
        let packets = self.packets.describe(Direction::Out);
        self.packets.declaration(format!("slow {packets} to {}", self.rate), self.rate.0 as f64)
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
    impl Mechanism for Bandwidth {
        const REQUIRES: &'static [Requirement] = &[requirements::FIREWALL, requirements::TBF];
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
