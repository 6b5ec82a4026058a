//! `tcp.latency`: a long way to a dependency.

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

use super::{Connections, NO_BYTES, measure_wait, milliseconds};

#[derive(Deserialize, JsonSchema)]
pub(crate) struct Latency {
    /// How long after its arrival each chunk of bytes is passed on, such as `100ms`.
    delay: Dur,
    /// Adds a random time between zero and this. Bytes keep their order. Default: 0s.
    jitter: Option<Dur>,
    #[serde(rename = "..connections")]
    #[schemars(flatten)]
    connections: Connections,
}

#[async_trait]
impl Kind for Latency {
    const ABOUT: About = About {
        name: "tcp.latency",
        summary: "Delay the bytes of connections, without capping their rate",
        lands_when: "it delayed bytes",
        impact: Impact::Slows,
        acts_on: Surface::TcpConnections,
        only_disrupts: true,
        reversal: Reversal::InProcess,
        in_container: false,
        example: &[("proxy", "dependency"), ("delay", "100ms"), ("jitter", "20ms")],
    };
    const RAMPS: &'static [&'static str] = &["delay"];
    type Target = ();
    type Undo = ();

    fn check(&self) -> Vec<Problem> {
        self.connections.proxy.check()
    }

    fn declare(&self) -> Declaration {
        let jitter = self.jitter.map(|jitter| format!(" plus up to {jitter}")).unwrap_or_default();
        let summary = format!("delay {} by {}{jitter}", self.connections.describe(), self.delay);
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
        let late = self.jitter.unwrap_or_default().0;
        let action = ConnectionAction::Delay { delay, early: Duration::ZERO, late };
        let idle = match &cx.site.ramp {
            Some(_) => "carried bytes in that direction while its delay was above zero",
            None if (delay + late).is_zero() => "was delayed, since its delay is zero",
            None => NO_BYTES,
        };
        self.connections.arm(action, idle, measure_wait("delayed", delay, late), cx).await
    }
}
