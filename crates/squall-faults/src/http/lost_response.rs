//! `http.lost-response`: the work is done, and the caller never hears of it. The test of idempotent retries.

use async_trait::async_trait;
use schemars::JsonSchema;
use serde::Deserialize;
use squall_core::Error;
use squall_core::diagnostic::Problem;
use squall_core::fault::{
    About, Active, Context, Declaration, Impact, Kind, MainParameter, Plan, Reversal, Site, Surface,
};
use squall_proxy::CallAction;

use super::Requests;

#[derive(Deserialize, JsonSchema)]
pub(crate) struct LostResponse {
    #[serde(rename = "..requests")]
    #[schemars(flatten)]
    requests: Requests,
}

#[async_trait]
impl Kind for LostResponse {
    const ABOUT: About = About {
        name: "http.lost-response",
        summary: "Let the dependency do the work, then drop its answer",
        lands_when: "it dropped an answer",
        impact: Impact::LosesAnswers,
        acts_on: Surface::HttpRequests,
        only_disrupts: true,
        reversal: Reversal::InProcess,
        in_container: false,
        example: &[("proxy", "dependency"), ("percent", "20")],
    };
    const RAMPS: &'static [&'static str] = &["percent"];
    type Target = ();
    type Undo = ();

    fn check(&self) -> Vec<Problem> {
        self.requests.check()
    }

    fn declare(&self) -> Declaration {
        let summary = format!("drop the answers to {}", self.requests.describe());
        self.requests.declare(summary, self.requests.percent())
    }

    fn main_parameter(&self) -> Option<MainParameter> {
        Some(self.requests.main_parameter())
    }

    async fn plan(&self, _: &Site) -> Result<Plan<()>, Error> {
        Ok(self.requests.plan())
    }

    async fn start(&self, (): (), cx: &Context) -> Result<Box<dyn Active>, Error> {
        let measure = self.requests.measure_share("dropped the answer to", String::new());
        self.requests.arm(CallAction::LoseResponse, measure, cx).await
    }
}
