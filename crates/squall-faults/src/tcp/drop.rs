//! `tcp.drop`: a restart or a firewall that takes away the connections in a pool.

use async_trait::async_trait;
use schemars::JsonSchema;
use serde::Deserialize;
use squall_core::Error;
use squall_core::diagnostic::Problem;
use squall_core::fault::{
    About, Active, Context, Declaration, Impact, Kind, Layer, Plan, Reversal, Site, Surface,
};
use squall_core::units::Percent;
use squall_proxy::{Action, ConnectionAction, Direction};

use super::measure_count;
use crate::armed::arm;
use crate::proxy::ProxyChoice;

#[derive(Deserialize, JsonSchema)]
pub(crate) struct DropOpen {
    #[serde(rename = "..proxy")]
    #[schemars(flatten)]
    proxy: ProxyChoice,
    /// The share of the open connections to reset. Default: 100.
    percent: Option<Percent>,
}

#[async_trait]
impl Kind for DropOpen {
    const ABOUT: About = About {
        name: "tcp.drop",
        summary: "Reset the open connections once, idle ones included, and let new ones in",
        lands_when: "it reset a connection",
        impact: Impact::DropsConnections,
        acts_on: Surface::TcpConnections,
        only_disrupts: true,
        reversal: Reversal::InProcess,
        in_container: false,
        example: &[("proxy", "dependency")],
    };
    type Target = ();
    type Undo = ();

    fn check(&self) -> Vec<Problem> {
        self.proxy.check()
    }

    fn declare(&self) -> Declaration {
        let percent = self.percent.unwrap_or(Percent::ALL);
        let share = if percent == Percent::ALL { String::new() } else { format!("{percent} of ") };
        self.proxy.declaration(
            Layer::Connections,
            format!("reset {share}the open connections once"),
            percent.0,
        )
    }

    async fn plan(&self, _: &Site) -> Result<Plan<()>, Error> {
        Ok(self.proxy.plan())
    }

    async fn start(&self, (): (), cx: &Context) -> Result<Box<dyn Active>, Error> {
        let action = Action::Connection(Direction::Both, ConnectionAction::Drop);
        arm(&self.proxy, self.percent.unwrap_or(Percent::ALL).0, action, measure_count("reset"), cx).await
    }
}
