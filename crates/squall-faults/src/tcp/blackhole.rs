//! `tcp.blackhole`: a link that goes silent. As after a real outage, the bytes arrive once it is back.

use async_trait::async_trait;
use schemars::JsonSchema;
use serde::Deserialize;
use squall_core::Error;
use squall_core::diagnostic::Problem;
use squall_core::fault::{
    About, Active, Context, Declaration, Impact, Kind, MainParameter, Plan, Reversal, Site, Surface,
};
use squall_proxy::ConnectionAction;

use super::{Connections, NO_BYTES, measure_count};

#[derive(Deserialize, JsonSchema)]
pub(crate) struct Blackhole {
    #[serde(rename = "..connections")]
    #[schemars(flatten)]
    connections: Connections,
}

#[async_trait]
impl Kind for Blackhole {
    const ABOUT: About = About {
        name: "tcp.blackhole",
        summary: "Let nothing through, and keep connections open",
        lands_when: "it held back bytes, or the close of a connection that was in use",
        impact: Impact::Slows,
        acts_on: Surface::TcpConnections,
        only_disrupts: true,
        reversal: Reversal::InProcess,
        in_container: false,
        example: &[("proxy", "dependency")],
    };
    const RAMPS: &'static [&'static str] = &["percent"];
    type Target = ();
    type Undo = ();

    fn check(&self) -> Vec<Problem> {
        self.connections.proxy.check()
    }

    fn declare(&self) -> Declaration {
        self.connections
            .declare(format!("silence {}", self.connections.describe()), self.connections.percent())
    }

    fn main_parameter(&self) -> Option<MainParameter> {
        Some(self.connections.main_parameter())
    }

    async fn plan(&self, _: &Site) -> Result<Plan<()>, Error> {
        Ok(self.connections.proxy.plan())
    }

    async fn start(&self, (): (), cx: &Context) -> Result<Box<dyn Active>, Error> {
        self.connections.arm(ConnectionAction::Stall, NO_BYTES, measure_count("silenced"), cx).await
    }
}
