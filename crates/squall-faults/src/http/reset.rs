//! `http.reset`: a dependency that breaks off before it does any work.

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
pub(crate) struct Reset {
    #[serde(rename = "..requests")]
    #[schemars(flatten)]
    requests: Requests,
}

#[async_trait]
impl Kind for Reset {
    const ABOUT: About = About {
        name: "http.reset",
        summary: "Reset the connection of requests instead of forwarding them",
        lands_when: "it reset a request",
        impact: Impact::Rejects,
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
        self.requests.declare(format!("reset {}", self.requests.describe()), self.requests.percent())
    }

    fn main_parameter(&self) -> Option<MainParameter> {
        Some(self.requests.main_parameter())
    }

    async fn plan(&self, _: &Site) -> Result<Plan<()>, Error> {
        Ok(self.requests.plan())
    }

    async fn start(&self, (): (), cx: &Context) -> Result<Box<dyn Active>, Error> {
        self.requests.arm(CallAction::Reset, self.requests.measure_share("reset", String::new()), cx).await
    }
}
