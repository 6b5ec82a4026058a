//! `net.partition`: peers that cannot be reached.

use schemars::JsonSchema;
use serde::Deserialize;
use squall_core::diagnostic::Problem;
use squall_core::fault::{About, Declaration, Impact, Reversal, Surface};
use squall_core::words::quote;

use crate::linux_kind::LinuxKind;
use crate::params::packets::{Direction, LONGEST_TEXT, Packets};

#[derive(Deserialize, JsonSchema)]
pub(crate) struct Partition {
    /// Answer packets with a TCP reset or an ICMP "unreachable", instead of dropping them silently.
    #[serde(default)]
    reject: bool,
    /// Affect only the packets that contain this text, of up to 128 bytes. Text that is encrypted, or split between two packets, is not found. Default: any packet.
    contains: Option<String>,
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
        let misfit =
            self.contains.as_ref().filter(|text| !(1..=LONGEST_TEXT).contains(&text.len())).map(|_| {
                Problem::new(
                    "contains",
                    "the kernel cannot look for this text",
                    format!("write 1 to {LONGEST_TEXT} bytes"),
                )
            });
        self.packets.check().into_iter().chain(misfit).collect()
    }

    fn declare(&self) -> Declaration {
        let verb = if self.reject { "reject" } else { "drop" };
        let text =
            self.contains.as_ref().map(|text| format!(" that contain {}", quote(text))).unwrap_or_default();
        self.packets.declaration(format!("{verb} {}{text}", self.packets.describe(Direction::Both)), 100.0)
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
    use crate::params::share::Share;

    #[async_trait]
    impl Mechanism for Partition {
        const REQUIRES: &'static [Requirement] = &[requirements::FIREWALL];
        type Target = PacketTarget;
        type Undo = ();

        async fn plan(&self, site: &Site) -> Result<Plan<PacketTarget>, Error> {
            self.packets.plan_with_text(Direction::Both, self.contains.as_deref(), site).await
        }

        async fn start(&self, target: PacketTarget, cx: &Context) -> Result<Box<dyn Active>, Error> {
            let mode = if self.reject { DropMode::Rejected } else { DropMode::Silent };
            dropping::start(target, Share::ALL, mode, cx.seed)
        }
    }
}
