//! `db.lost-response`: the statement is carried out, and the client never hears of it.

use async_trait::async_trait;
use schemars::JsonSchema;
use serde::Deserialize;
use squall_core::Error;
use squall_core::diagnostic::Problem;
use squall_core::fault::{
    About, Active, Context, Declaration, Impact, Kind, MainParameter, Plan, Reversal, Site, Surface,
};
use squall_proxy::CallAction;

use super::{Statements, UNIT};

#[derive(Deserialize, JsonSchema)]
pub(crate) struct LostResponse {
    #[serde(rename = "..statements")]
    #[schemars(flatten)]
    statements: Statements,
}

#[async_trait]
impl Kind for LostResponse {
    const ABOUT: About = About {
        name: "db.lost-response",
        summary: "Let the database do the work, then close the connection with no answer",
        lands_when: "it dropped an answer",
        impact: Impact::LosesAnswers,
        acts_on: Surface::Statements,
        only_disrupts: true,
        reversal: Reversal::InProcess,
        in_container: false,
        example: &[("proxy", "dependency"), ("percent", "20")],
    };
    const RAMPS: &'static [&'static str] = &["percent"];
    type Target = ();
    type Undo = ();

    fn check(&self) -> Vec<Problem> {
        self.statements.check()
    }

    fn declare(&self) -> Declaration {
        let summary = format!("drop the answers to {}", self.statements.describe(false));
        self.statements.declare(summary, self.statements.calls.percent())
    }

    fn main_parameter(&self) -> Option<MainParameter> {
        Some(self.statements.calls.main_parameter())
    }

    async fn plan(&self, _: &Site) -> Result<Plan<()>, Error> {
        Ok(self.statements.calls.proxy.plan())
    }

    async fn start(&self, (): (), cx: &Context) -> Result<Box<dyn Active>, Error> {
        let measure = self.statements.calls.measure_share("dropped the answer to", UNIT, String::new());
        self.statements.arm(CallAction::LoseResponse, measure, cx).await
    }
}
