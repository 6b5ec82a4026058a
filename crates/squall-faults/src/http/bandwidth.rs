//! `http.bandwidth`: a dependency behind a narrow link.

use async_trait::async_trait;
use schemars::JsonSchema;
use serde::Deserialize;
use squall_core::Error;
use squall_core::diagnostic::Problem;
use squall_core::fault::{
    About, Active, Context, Declaration, Effect, Impact, Kind, MainParameter, Plan, Reversal, Site, Slowdown,
    Surface,
};
use squall_core::units::{ByteRate, Size};
use squall_core::words::count;
use squall_proxy::{CallAction, RuleStats};

use super::{Ramped, Requests};

const KB: f64 = 1024.0;

#[derive(Deserialize, JsonSchema)]
pub(crate) struct Bandwidth {
    /// How fast the body of each response arrives, such as `64KB/s`.
    rate: ByteRate,
    #[serde(rename = "..requests")]
    #[schemars(flatten)]
    requests: Requests,
}

#[async_trait]
impl Kind for Bandwidth {
    const ABOUT: About = About {
        name: "http.bandwidth",
        summary: "Slow the bodies of responses to a fixed rate",
        lands_when: "it slowed a body by 1 ms or more",
        impact: Impact::Slows,
        acts_on: Surface::HttpRequests,
        only_disrupts: true,
        reversal: Reversal::InProcess,
        in_container: false,
        example: &[("proxy", "dependency"), ("rate", "64KB/s")],
    };
    const RAMPS: &'static [&'static str] = &["rate"];
    type Target = ();
    type Undo = ();

    fn check(&self) -> Vec<Problem> {
        self.requests.check()
    }

    fn declare(&self) -> Declaration {
        let summary = format!("slow the answers to {} to {}", self.requests.describe(), self.rate);
        self.requests.declare(summary, self.rate.0 as f64 / KB)
    }

    fn main_parameter(&self) -> Option<MainParameter> {
        Some(MainParameter::new("rate", self.rate))
    }

    async fn plan(&self, _: &Site) -> Result<Plan<()>, Error> {
        Ok(self.requests.plan())
    }

    async fn start(&self, (): (), cx: &Context) -> Result<Box<dyn Active>, Error> {
        let rate = self.rate.0;
        let measure = move |stats: &RuleStats, ramped: Ramped| {
            let rate = ramped.map_or(rate as f64, |asked| asked.amount);
            let measured = stats.bytes as f64 / stats.time.as_secs_f64().max(f64::EPSILON);
            let detail = match stats.touched {
                0 => format!(
                    "of the answers to {}, none passed enough of a body for the rate to slow it",
                    count(stats.drawn, "request")
                ),
                touched => format!(
                    "slowed the answers to {touched} of {}: {} at {}",
                    count(stats.seen, "request"),
                    Size(stats.bytes),
                    ByteRate(measured as u64)
                ),
            };
            let effect = Effect::measured(stats.touched > 0, rate / KB, measured / KB, "KB/s", detail);
            Effect { slowdown: Some(Slowdown::BodyRate), ..effect }
        };
        self.requests.arm(CallAction::Throttle { rate }, Box::new(measure), cx).await
    }
}
