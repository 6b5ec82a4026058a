//! `tcp.refuse`: a dependency that takes no new connections.

use async_trait::async_trait;
use schemars::JsonSchema;
use serde::Deserialize;
use squall_core::Error;
use squall_core::diagnostic::Problem;
use squall_core::fault::{
    About, Active, Context, Declaration, Impact, Kind, MainParameter, Plan, Reversal, Site, Surface,
};
use squall_proxy::ConnectionAction;

use super::{Connections, measure_count};

#[derive(Deserialize, JsonSchema)]
pub(crate) struct Refuse {
    #[serde(rename = "..connections")]
    #[schemars(flatten)]
    connections: Connections,
}

#[async_trait]
impl Kind for Refuse {
    const ABOUT: About = About {
        name: "tcp.refuse",
        summary: "Refuse new connections, and leave open ones alone",
        lands_when: "it turned a connection away",
        impact: Impact::Rejects,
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
            .declare(format!("refuse {} as they open", self.connections.share()), self.connections.percent())
    }

    fn main_parameter(&self) -> Option<MainParameter> {
        Some(self.connections.main_parameter())
    }

    async fn plan(&self, _: &Site) -> Result<Plan<()>, Error> {
        Ok(self.connections.proxy.plan())
    }

    async fn start(&self, (): (), cx: &Context) -> Result<Box<dyn Active>, Error> {
        let idle = "was left for it to refuse";
        self.connections.arm(ConnectionAction::Refuse, idle, measure_count("refused"), cx).await
    }
}
