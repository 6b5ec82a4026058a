//! `tcp.reset`: a peer or a middlebox that drops its connections.

use async_trait::async_trait;
use schemars::JsonSchema;
use serde::Deserialize;
use squall_core::Error;
use squall_core::diagnostic::Problem;
use squall_core::fault::{
    About, Active, Context, Declaration, Impact, Kind, MainParameter, Plan, Reversal, Site, Surface,
};
use squall_core::units::Dur;
use squall_proxy::ConnectionAction;

use super::{Connections, measure_count};

#[derive(Deserialize, JsonSchema)]
pub(crate) struct Reset {
    /// How long a connection hangs, from its next bytes, before it is reset. Default: 0s.
    after: Option<Dur>,
    #[serde(rename = "..connections")]
    #[schemars(flatten)]
    connections: Connections,
}

#[async_trait]
impl Kind for Reset {
    const ABOUT: About = About {
        name: "tcp.reset",
        summary: "Reset connections when they next carry bytes",
        lands_when: "it reset a connection that was in use",
        impact: Impact::Rejects,
        acts_on: Surface::TcpConnections,
        only_disrupts: true,
        reversal: Reversal::InProcess,
        in_container: false,
        example: &[("proxy", "dependency"), ("percent", "25")],
    };
    const RAMPS: &'static [&'static str] = &["percent"];
    type Target = ();
    type Undo = ();

    fn check(&self) -> Vec<Problem> {
        self.connections.proxy.check()
    }

    fn declare(&self) -> Declaration {
        let after = self.after.map(|after| format!(" after {after}")).unwrap_or_default();
        let summary = format!("reset {}{after}", self.connections.describe());
        self.connections.declare(summary, self.connections.percent())
    }

    fn main_parameter(&self) -> Option<MainParameter> {
        Some(self.connections.main_parameter())
    }

    async fn plan(&self, _: &Site) -> Result<Plan<()>, Error> {
        Ok(self.connections.proxy.plan())
    }

    async fn start(&self, (): (), cx: &Context) -> Result<Box<dyn Active>, Error> {
        let action = ConnectionAction::Reset { after: self.after.unwrap_or_default().0 };
        let idle = "carried bytes in that direction in time to be reset";
        self.connections.arm(action, idle, measure_count("reset"), cx).await
    }
}
