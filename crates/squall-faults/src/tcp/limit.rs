//! `tcp.limit`: a transfer that breaks off midway.

use async_trait::async_trait;
use schemars::JsonSchema;
use serde::Deserialize;
use squall_core::Error;
use squall_core::diagnostic::Problem;
use squall_core::fault::{
    About, Active, Context, Declaration, Effect, Impact, Kind, MainParameter, Plan, Reversal, Site, Surface,
};
use squall_core::units::Size;
use squall_proxy::{ConnectionAction, RuleStats};

use super::{Connections, Ramped, touched};

#[derive(Deserialize, JsonSchema)]
pub(crate) struct Limit {
    /// How much each connection may carry from the fault's start, such as `1KB`.
    bytes: Size,
    #[serde(rename = "..connections")]
    #[schemars(flatten)]
    connections: Connections,
}

#[async_trait]
impl Kind for Limit {
    const ABOUT: About = About {
        name: "tcp.limit",
        summary: "Close connections after a number of bytes",
        lands_when: "it closed a connection at the limit",
        impact: Impact::LosesAnswers,
        acts_on: Surface::TcpConnections,
        only_disrupts: true,
        reversal: Reversal::InProcess,
        in_container: false,
        example: &[("proxy", "dependency"), ("bytes", "1KB")],
    };
    const RAMPS: &'static [&'static str] = &["bytes"];
    type Target = ();
    type Undo = ();

    fn check(&self) -> Vec<Problem> {
        self.connections.proxy.check()
    }

    fn declare(&self) -> Declaration {
        let summary = format!("close {} after {}", self.connections.describe(), self.bytes);
        self.connections.declare(summary, self.bytes.0 as f64)
    }

    fn main_parameter(&self) -> Option<MainParameter> {
        Some(MainParameter::new("bytes", self.bytes))
    }

    async fn plan(&self, _: &Site) -> Result<Plan<()>, Error> {
        Ok(self.connections.proxy.plan())
    }

    async fn start(&self, (): (), cx: &Context) -> Result<Box<dyn Active>, Error> {
        let bytes = self.bytes.0;
        let measure = Box::new(move |stats: &RuleStats, ramped: Ramped| {
            let requested = ramped.map_or(bytes as f64, |asked| asked.amount);
            let mean = stats.bytes as f64 / stats.acts.max(1) as f64;
            let detail = format!("closed {} after {}", touched(stats), Size(mean as u64));
            Effect::measured(stats.touched > 0, requested, mean, "B", detail)
        });
        self.connections.arm(ConnectionAction::Limit { bytes }, "reached the limit", measure, cx).await
    }
}
