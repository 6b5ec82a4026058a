//! `tcp.slow-close`: a peer that is gone before anyone is told.

use std::time::Duration;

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

use super::{Connections, measure_wait, milliseconds};

#[derive(Deserialize, JsonSchema)]
pub(crate) struct SlowClose {
    /// How long a close is held back, such as `2s`.
    delay: Dur,
    #[serde(rename = "..connections")]
    #[schemars(flatten)]
    connections: Connections,
}

#[async_trait]
impl Kind for SlowClose {
    const ABOUT: About = About {
        name: "tcp.slow-close",
        summary: "Pass bytes on at once, and the close late",
        lands_when: "it held back the close of a connection that was in use, while the other end stayed open for the delay or for 500ms",
        impact: Impact::Slows,
        acts_on: Surface::TcpConnections,
        only_disrupts: true,
        reversal: Reversal::InProcess,
        in_container: false,
        example: &[("proxy", "dependency"), ("delay", "2s")],
    };
    const RAMPS: &'static [&'static str] = &["delay"];
    type Target = ();
    type Undo = ();

    fn check(&self) -> Vec<Problem> {
        self.connections.proxy.check()
    }

    fn declare(&self) -> Declaration {
        let summary = format!("delay the close of {} by {}", self.connections.describe(), self.delay);
        self.connections.declare(summary, milliseconds(self.delay.0))
    }

    fn main_parameter(&self) -> Option<MainParameter> {
        Some(MainParameter::new("delay", self.delay))
    }

    async fn plan(&self, _: &Site) -> Result<Plan<()>, Error> {
        Ok(self.connections.proxy.plan())
    }

    async fn start(&self, (): (), cx: &Context) -> Result<Box<dyn Active>, Error> {
        let delay = self.delay.0;
        let idle = if delay.is_zero() {
            "was delayed, since its delay is zero"
        } else {
            "was used and then closed in that direction while the other end stayed open to wait for it"
        };
        self.connections
            .arm(
                ConnectionAction::SlowClose { delay },
                idle,
                measure_wait("delayed the close of", delay, Duration::ZERO),
                cx,
            )
            .await
    }
}
