//! `http.latency`: a slow dependency.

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

use super::{Requests, measure_wait, milliseconds};

#[derive(Deserialize, JsonSchema)]
pub(crate) struct Latency {
    /// How much later each caller gets its answer, such as `300ms`.
    delay: Dur,
    /// Adds a random time between zero and this. Default: 0s.
    jitter: Option<Dur>,
    /// What waits. With `response` the dependency gets the request at once and does the work, even if the caller gives up. With `request` it never sees a request whose caller gave up. Default: response.
    at: Option<At>,
    #[serde(rename = "..requests")]
    #[schemars(flatten)]
    requests: Requests,
}

#[derive(Clone, Copy, Default, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
enum At {
    Request,
    #[default]
    Response,
}

#[async_trait]
impl Kind for Latency {
    const ABOUT: About = About {
        name: "http.latency",
        summary: "Delay a dependency's answers",
        lands_when: "it made a caller wait",
        impact: Impact::Slows,
        acts_on: Surface::HttpRequests,
        only_disrupts: true,
        reversal: Reversal::InProcess,
        in_container: false,
        example: &[("proxy", "dependency"), ("delay", "300ms"), ("jitter", "50ms")],
    };
    const RAMPS: &'static [&'static str] = &["delay"];
    type Target = ();
    type Undo = ();

    fn check(&self) -> Vec<Problem> {
        self.requests.check()
    }

    fn declare(&self) -> Declaration {
        let jitter = self.jitter.map(|jitter| format!(" plus up to {jitter}")).unwrap_or_default();
        let place = match self.at.unwrap_or_default() {
            At::Request => ", before they are forwarded",
            At::Response => "",
        };
        let summary = format!("delay {} by {}{jitter}{place}", self.requests.describe(), self.delay);
        self.requests.declare(summary, milliseconds(self.delay.0))
    }

    fn main_parameter(&self) -> Option<MainParameter> {
        Some(MainParameter::new("delay", self.delay))
    }

    async fn plan(&self, _: &Site) -> Result<Plan<()>, Error> {
        Ok(self.requests.plan())
    }

    async fn start(&self, (): (), cx: &Context) -> Result<Box<dyn Active>, Error> {
        let delay = self.delay.0;
        let jitter = self.jitter.unwrap_or_default().0;
        let action = match self.at.unwrap_or_default() {
            At::Request => CallAction::Delay { delay, jitter },
            At::Response => CallAction::DelayResponse { delay, jitter },
        };
        self.requests.arm(action, measure_wait("delayed", "request", delay, jitter), cx).await
    }
}
