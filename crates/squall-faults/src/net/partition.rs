//! `net.partition`: peers that cannot be reached.

use schemars::JsonSchema;
use serde::Deserialize;
use squall_core::diagnostic::Problem;
use squall_core::fault::{About, Declaration, Impact, Reversal, Surface};

use crate::linux_kind::LinuxKind;
use crate::params::packets::{Direction, Packets};

#[derive(Deserialize, JsonSchema)]
pub(crate) struct Partition {
    /// Answer packets with a TCP reset or an ICMP "unreachable", instead of dropping them silently.
    #[serde(default)]
    reject: bool,
    #[serde(rename = "..packets")]
    #[schemars(flatten)]
    packets: Packets,
}

impl LinuxKind for Partition {
    const ABOUT: About = About {
        name: "net.partition",
        summary: "Cut off peers or ports, silently or with a rejection",
        lands_when: "the kernel counted a packet that it took away",
        impact: Impact::CutsOff,
        acts_on: Surface::Machine,
        only_disrupts: true,
        reversal: Reversal::InProcess,
        in_container: true,
        example: &[("ports", "5432")],
    };

    fn check(&self) -> Vec<Problem> {
        self.packets.check()
    }

    fn declare(&self) -> Declaration {
        let verb = if self.reject { "reject" } else { "drop" };
        self.packets.declaration(format!("{verb} {}", self.packets.describe(Direction::Both)), 100.0)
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
    impl Mechanism for Partition {
        const REQUIRES: &'static [Requirement] = &[requirements::FIREWALL];
        type Target = PacketTarget;
        type Undo = ();

        async fn plan(&self, site: &Site) -> Result<Plan<PacketTarget>, Error> {
            self.packets.plan(Direction::Both, site).await
        }

        async fn start(&self, target: PacketTarget, _: &Context) -> Result<Box<dyn Active>, Error> {
            dropping::start(target, 100.0, if self.reject { DropMode::Rejected } else { DropMode::Silent })
        }
    }
}
