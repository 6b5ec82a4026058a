//! `net.loss`: a link that loses packets.

use schemars::JsonSchema;
use serde::Deserialize;
use squall_core::diagnostic::Problem;
use squall_core::fault::{About, Declaration, Impact, Reversal, Surface};
use squall_core::units::Percent;

use crate::linux_kind::LinuxKind;
use crate::params::packets::{Direction, Packets};
use crate::params::share::Share;

#[derive(Deserialize, JsonSchema)]
pub(crate) struct Loss {
    /// The percentage of packets to lose. Each packet is chosen at random.
    percent: Percent,
    /// The chance that a packet fares as the one before it did, in place of a draw of its own. It makes bursts, and keeps the share at `percent`. Default: 0.
    correlation: Option<Percent>,
    #[serde(rename = "..packets")]
    #[schemars(flatten)]
    packets: Packets,
}

impl Loss {
    fn share(&self) -> Share {
        Share::new(self.percent, self.correlation)
    }
}

impl LinuxKind for Loss {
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

    fn check(&self) -> Vec<Problem> {
        let zero = || Problem::new("percent", "no packet would be lost", "write a share above 0");
        self.packets
            .check()
            .into_iter()
            .chain((self.percent.0 == 0.0).then(zero))
            .chain(self.share().check())
            .collect()
    }

    fn declare(&self) -> Declaration {
        let packets = self.packets.describe(Direction::Out);
        let summary = format!("lose {} of {packets}{}", self.percent, self.share().spread());
        self.packets.declaration(summary, self.percent.0)
    }
}

#[cfg(target_os = "linux")]
mod mechanism {
    use async_trait::async_trait;
    use squall_core::Error;
    use squall_core::fault::{Active, Context, Plan, Requirement, Site};

    use super::*;
    use crate::linux::net::dropping::{self, DropMode};
    use crate::linux::net::target::PacketTarget;
    use crate::linux::requirements;
    use crate::linux_kind::Mechanism;

    #[async_trait]
    impl Mechanism for Loss {
        const REQUIRES: &'static [Requirement] = &[requirements::FIREWALL];
        type Target = PacketTarget;
        type Undo = ();

        async fn plan(&self, site: &Site) -> Result<Plan<PacketTarget>, Error> {
            self.packets.plan(Direction::Out, site).await
        }

        async fn start(&self, target: PacketTarget, cx: &Context) -> Result<Box<dyn Active>, Error> {
            dropping::start(target, self.share(), DropMode::Silent, cx.seed)
        }
    }
}
