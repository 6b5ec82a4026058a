//! `tcp.bandwidth`: a narrow link.

use async_trait::async_trait;
use schemars::JsonSchema;
use serde::Deserialize;
use squall_core::Error;
use squall_core::diagnostic::Problem;
use squall_core::fault::{
    About, Active, Context, Declaration, Effect, Impact, Kind, MainParameter, Plan, Reversal, Site, Surface,
};
use squall_core::units::ByteRate;
use squall_proxy::{ConnectionAction, RuleStats};

use super::{Connections, Ramped, touched};

#[derive(Deserialize, JsonSchema)]
pub(crate) struct Bandwidth {
    /// What each connection may carry, such as `64KB/s`.
    rate: ByteRate,
    #[serde(rename = "..connections")]
    #[schemars(flatten)]
    connections: Connections,
}

#[async_trait]
impl Kind for Bandwidth {
    const ABOUT: About = About {
        name: "tcp.bandwidth",
        summary: "Cap the rate of each connection",
        lands_when: "it held bytes back for 1 ms or more",
        impact: Impact::Slows,
        acts_on: Surface::TcpConnections,
        only_disrupts: true,
        reversal: Reversal::InProcess,
        in_container: false,
        example: &[("proxy", "dependency"), ("rate", "64KB/s")],
    };
    const RAMPS: &'static [&'static str] = &["rate"];
    type Target = ();
    type Undo = ();

    fn check(&self) -> Vec<Problem> {
        self.connections.proxy.check()
    }

    fn declare(&self) -> Declaration {
        let summary = format!("slow {} to {}", self.connections.describe(), self.rate);
        self.connections.declare(summary, self.rate.0 as f64)
    }

    fn main_parameter(&self) -> Option<MainParameter> {
        Some(MainParameter::new("rate", self.rate))
    }

    async fn plan(&self, _: &Site) -> Result<Plan<()>, Error> {
        Ok(self.connections.proxy.plan())
    }

    async fn start(&self, (): (), cx: &Context) -> Result<Box<dyn Active>, Error> {
        let rate = self.rate.0;
        let measure = Box::new(move |stats: &RuleStats, ramped: Ramped| {
            let requested = ramped.map_or(rate as f64, |asked| asked.amount);
            let measured =
                if stats.time.is_zero() { 0.0 } else { stats.bytes as f64 / stats.time.as_secs_f64() };
            let detail = format!(
                "slowed {} to {} while bytes were waiting",
                touched(stats),
                ByteRate(measured as u64)
            );
            Effect::measured(stats.touched > 0, requested, measured, "B/s", detail)
        });
        let idle =
            "carried enough bytes in that direction, to an end that was still open, for the rate to slow it";
        self.connections.arm(ConnectionAction::Throttle { rate }, idle, measure, cx).await
    }
}
