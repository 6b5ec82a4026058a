//! `http.timeout`: a dependency that accepts a request and then says nothing.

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
use squall_proxy::CallAction;

use super::{Requests, measure_wait, milliseconds};

/// For a fault that has no end of its own. Its requests are let go when it is undone.
const ENDLESS_HOLD: Duration = Duration::from_secs(3600);

#[derive(Deserialize, JsonSchema)]
pub(crate) struct Timeout {
    /// How long each request is held before it is forwarded. Default, and if zero: the fault's duration.
    hold: Option<Dur>,
    /// Another name for `hold`, in files only.
    #[schemars(extend("x-file-only" = true))]
    timeout: Option<Dur>,
    #[serde(rename = "..requests")]
    #[schemars(flatten)]
    requests: Requests,
}

impl Timeout {
    fn hold(&self) -> Option<Dur> {
        self.hold.or(self.timeout).filter(|hold| !hold.0.is_zero())
    }
}

#[async_trait]
impl Kind for Timeout {
    const ABOUT: About = About {
        name: "http.timeout",
        summary: "Hold requests until their callers give up",
        lands_when: "it held a request",
        impact: Impact::Slows,
        acts_on: Surface::HttpRequests,
        only_disrupts: true,
        reversal: Reversal::InProcess,
        in_container: false,
        example: &[("proxy", "dependency"), ("hold", "5s")],
    };
    const RAMPS: &'static [&'static str] = &["hold"];
    type Target = ();
    type Undo = ();

    fn check(&self) -> Vec<Problem> {
        let mut problems = self.requests.check();
        if self.hold.is_some() && self.timeout.is_some() {
            problems.push(Problem::new(
                "timeout",
                "`timeout` is another name for `hold`",
                "keep one of the two",
            ));
        }
        problems
    }

    fn declare(&self) -> Declaration {
        let time = self.hold().map_or("as long as the fault lasts".to_owned(), |hold| hold.to_string());
        let summary = format!("hold {} for {time}", self.requests.describe());
        self.requests.declare(summary, self.hold().map_or(100.0, |hold| milliseconds(hold.0)))
    }

    fn main_parameter(&self) -> Option<MainParameter> {
        let key = if self.timeout.is_some() { "timeout" } else { "hold" };
        self.hold().map(|hold| MainParameter::new(key, hold))
    }

    async fn plan(&self, _: &Site) -> Result<Plan<()>, Error> {
        Ok(self.requests.plan())
    }

    async fn start(&self, (): (), cx: &Context) -> Result<Box<dyn Active>, Error> {
        let delay = self.hold().map(|hold| hold.0).or(cx.site.duration).unwrap_or(ENDLESS_HOLD);
        self.requests
            .arm(
                CallAction::Delay { delay, jitter: Duration::ZERO },
                measure_wait("held up", "request", delay, Duration::ZERO),
                cx,
            )
            .await
    }
}
