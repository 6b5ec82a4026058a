//! `tcp.slice`: messages that arrive in pieces, which finds parsers that expect one read to hold them whole.

use async_trait::async_trait;
use schemars::JsonSchema;
use serde::Deserialize;
use squall_core::Error;
use squall_core::diagnostic::Problem;
use squall_core::fault::{
    About, Active, Context, Declaration, Effect, Impact, Kind, MainParameter, Plan, Reversal, Site, Surface,
};
use squall_core::units::{Dur, Size};
use squall_proxy::{ConnectionAction, RuleStats};

use super::{Connections, Direction, Ramped, touched};

#[derive(Deserialize, JsonSchema)]
pub(crate) struct Slice {
    /// The most bytes in one piece, such as `16B`.
    size: Size,
    /// The pause after each piece. Without one, the receiver may read several at once. Default: 0s.
    delay: Option<Dur>,
    #[serde(rename = "..connections")]
    #[schemars(flatten)]
    connections: Connections,
}

#[async_trait]
impl Kind for Slice {
    const ABOUT: About = About {
        name: "tcp.slice",
        summary: "Cut the bytes of connections into small pieces",
        lands_when: "it cut bytes apart, or made them wait",
        impact: Impact::Slows,
        acts_on: Surface::TcpConnections,
        only_disrupts: true,
        reversal: Reversal::InProcess,
        in_container: false,
        example: &[("proxy", "dependency"), ("size", "16B"), ("delay", "1ms")],
    };
    const RAMPS: &'static [&'static str] = &["size"];
    type Target = ();
    type Undo = ();

    fn check(&self) -> Vec<Problem> {
        let mut problems = self.connections.proxy.check();
        if self.size.0 == 0 {
            problems.push(Problem::new("size", "a piece cannot be empty", "write `1B` or more"));
        }
        problems
    }

    fn declare(&self) -> Declaration {
        let pause = self.delay.map(|delay| format!(", {delay} apart")).unwrap_or_default();
        let summary = format!("cut {} into pieces of {}{pause}", self.connections.describe(), self.size);
        self.connections.declare(summary, self.size.0 as f64)
    }

    fn main_parameter(&self) -> Option<MainParameter> {
        Some(MainParameter::new("size", self.size))
    }

    async fn plan(&self, _: &Site) -> Result<Plan<()>, Error> {
        Ok(self.connections.proxy.plan())
    }

    async fn start(&self, (): (), cx: &Context) -> Result<Box<dyn Active>, Error> {
        let size = self.size.0;
        let action = ConnectionAction::Slice { size, variation: 0, pause: self.delay.unwrap_or_default().0 };
        let measure = Box::new(move |stats: &RuleStats, ramped: Ramped| {
            let requested = ramped.map_or(size as f64, |asked| asked.amount);
            let mean = stats.bytes as f64 / stats.acts.max(1) as f64;
            let detail =
                format!("cut {} into pieces of {} on average", touched(stats), Size(mean.round() as u64));
            Effect::measured(stats.touched > 0, requested, mean, "B", detail)
        });
        let idle = match self.connections.direction {
            Some(Direction::Upstream) if self.delay.unwrap_or_default().0.is_zero() => {
                "carried more than `size` at once in that direction; an HTTP proxy joins the pieces again, so there it needs a `delay`"
            }
            _ => "carried more than `size` at once in that direction",
        };
        self.connections.arm(action, idle, measure, cx).await
    }
}
