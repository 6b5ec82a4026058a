//! `net.partition`: peers that cannot be reached.

use async_trait::async_trait;
use schemars::JsonSchema;
use serde::Deserialize;
use squall_core::Error;
use squall_core::diagnostic::Problem;
use squall_core::fault::{
    About, Active, Context, Declaration, Impact, Kind, Plan, Requirement, Reversal, Site, Surface,
};

use super::dropping::{self, Manner};
use super::packets::{Chosen, Direction, Packets};
use crate::linux::requirements;

#[derive(Deserialize, JsonSchema)]
pub(crate) struct Partition {
    /// Answer with a reset or "unreachable", in place of silence.
    #[serde(default)]
    reject: bool,
    #[serde(rename = "..packets")]
    #[schemars(flatten)]
    packets: Packets,
}

#[async_trait]
impl Kind for Partition {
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
    const REQUIRES: &'static [Requirement] = &[requirements::FIREWALL];
    type Target = Chosen;
    type Undo = ();

    fn check(&self) -> Vec<Problem> {
        self.packets.check()
    }

    fn declare(&self) -> Declaration {
        let verb = if self.reject { "reject" } else { "drop" };
        self.packets.declaration(format!("{verb} {}", self.packets.describe(Direction::Both)), 100.0)
    }

    async fn plan(&self, site: &Site) -> Result<Plan<Chosen>, Error> {
        self.packets.plan(Direction::Both, site).await
    }

    async fn start(&self, chosen: Chosen, _: &Context) -> Result<Box<dyn Active>, Error> {
        dropping::start(chosen, 100.0, if self.reject { Manner::Rejected } else { Manner::Silent })
    }
}
