//! `db.latency`: slow statements.

use async_trait::async_trait;
use schemars::JsonSchema;
use serde::Deserialize;
use squall_core::Error;
use squall_core::diagnostic::Problem;
use squall_core::fault::{
    About, Active, Context, Declaration, Impact, Kind, MainParameter, Plan, Reversal, Site, Surface,
};
use squall_core::units::Dur;
use squall_proxy::CallAction;

use super::{Statements, UNIT};
use crate::armed::milliseconds;
use crate::calls::measure_wait;

#[derive(Deserialize, JsonSchema)]
pub(crate) struct Latency {
    /// How much later each answer comes, such as `300ms`. The server does the work at once.
    delay: Dur,
    /// Adds a random time between zero and this. Default: 0s.
    jitter: Option<Dur>,
    #[serde(rename = "..statements")]
    #[schemars(flatten)]
    statements: Statements,
}

#[async_trait]
impl Kind for Latency {
    const ABOUT: About = About {
        name: "db.latency",
        summary: "Delay a database's answers to some statements",
        lands_when: "it made a caller wait",
        impact: Impact::Slows,
        acts_on: Surface::Statements,
        only_disrupts: true,
        reversal: Reversal::InProcess,
        in_container: false,
        example: &[("proxy", "dependency"), ("delay", "300ms")],
    };
    const RAMPS: &'static [&'static str] = &["delay"];
    type Target = ();
    type Undo = ();

    fn check(&self) -> Vec<Problem> {
        self.statements.check()
    }

    fn declare(&self) -> Declaration {
        let jitter = self.jitter.map(|jitter| format!(" plus up to {jitter}")).unwrap_or_default();
        let summary =
            format!("delay the answers to {} by {}{jitter}", self.statements.describe(false), self.delay);
        self.statements.declare(summary, milliseconds(self.delay.0))
    }

    fn main_parameter(&self) -> Option<MainParameter> {
        Some(MainParameter::new("delay", self.delay))
    }

    async fn plan(&self, _: &Site) -> Result<Plan<()>, Error> {
        Ok(self.statements.calls.proxy.plan())
    }

    async fn start(&self, (): (), cx: &Context) -> Result<Box<dyn Active>, Error> {
        let (delay, jitter) = (self.delay.0, self.jitter.unwrap_or_default().0);
        let measure = measure_wait("delayed", UNIT, delay, jitter);
        self.statements.arm(CallAction::DelayResponse { delay, jitter }, measure, cx).await
    }
}
