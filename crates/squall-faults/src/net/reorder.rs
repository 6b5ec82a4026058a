//! `net.reorder`: a link on which packets overtake each other.

use std::time::Duration;

use schemars::JsonSchema;
use serde::Deserialize;
use squall_core::diagnostic::Problem;
use squall_core::fault::{About, Declaration, Impact, Reversal, Surface};
use squall_core::units::{Dur, Percent};

use crate::linux_kind::LinuxKind;
use crate::params::packets::{Direction, Packets};
use crate::params::shape::Shape;
use crate::params::share::Share;

const DELAY: Duration = Duration::from_millis(10);

#[derive(Deserialize, JsonSchema)]
pub(crate) struct Reorder {
    /// The percentage of packets that are sent at once, and so overtake those that are waiting.
    percent: Percent,
    /// The chance that a packet fares as the one before it did, in place of a draw of its own. It makes bursts, and keeps the share at `percent`. Default: 0.
    correlation: Option<Percent>,
    /// The least distance between two packets that go ahead. After one does, the next `gap` - 1 wait, and `percent` applies to the rest. Default: 1.
    gap: Option<u32>,
    /// How long the other packets wait. Default: 10ms.
    delay: Option<Dur>,
    #[serde(rename = "..packets")]
    #[schemars(flatten)]
    packets: Packets,
}

impl Reorder {
    fn share(&self) -> Share {
        Share { gap: self.gap.unwrap_or(1), ..Share::new(self.percent, self.correlation) }
    }

    fn shape(&self) -> Shape {
        Shape::Reorder { share: self.share(), delay: self.delay.map_or(DELAY, |delay| delay.0) }
    }
}

impl LinuxKind for Reorder {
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

    fn check(&self) -> Vec<Problem> {
        [self.packets.check(), self.shape().check()].concat()
    }

    fn declare(&self) -> Declaration {
        let packets = self.packets.describe(Direction::Out);
        self.packets.declaration(
            format!("reorder {} of {packets}{}", self.percent, self.share().spread()),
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
    impl Mechanism for Reorder {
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
