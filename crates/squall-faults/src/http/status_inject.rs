//! `http.status-inject`: a dependency that answers with an error.

use async_trait::async_trait;
use schemars::JsonSchema;
use serde::Deserialize;
use squall_core::Error;
use squall_core::diagnostic::Problem;
use squall_core::fault::{
    About, Active, Context, Declaration, Impact, Kind, MainParameter, Plan, Reversal, Site, Surface,
};
use squall_core::web::Headers;
use squall_proxy::{CallAction, Reply};

use super::Requests;

#[derive(Deserialize, JsonSchema)]
pub(crate) struct StatusInject {
    /// The status to answer with, from 200 to 599. Default: 500.
    code: Option<u16>,
    /// The answer's body. Default: a line that says it was injected.
    body: Option<String>,
    /// The answer's headers. It is `text/plain` unless they say otherwise.
    headers: Option<Headers>,
    #[serde(rename = "..requests")]
    #[schemars(flatten)]
    requests: Requests,
}

impl StatusInject {
    fn code(&self) -> u16 {
        self.code.unwrap_or(500)
    }

    fn headers(&self) -> Vec<(String, String)> {
        self.headers.as_ref().map(Headers::expose).unwrap_or_default()
    }
}

#[async_trait]
impl Kind for StatusInject {
    const ABOUT: About = About {
        name: "http.status-inject",
        summary: "Answer requests with an error instead of forwarding them",
        lands_when: "it answered a request",
        impact: Impact::Rejects,
        acts_on: Surface::HttpRequests,
        only_disrupts: true,
        reversal: Reversal::InProcess,
        in_container: false,
        example: &[("proxy", "dependency"), ("code", "503"), ("percent", "20")],
    };
    const RAMPS: &'static [&'static str] = &["percent"];
    type Target = ();
    type Undo = ();

    fn check(&self) -> Vec<Problem> {
        let mut problems = self.requests.check();
        if !(200..=599).contains(&self.code()) {
            let message = format!("{} cannot be the status of an answer", self.code());
            problems.push(Problem::new("code", message, "write a number from 200 to 599"));
        }
        if self.headers().iter().any(|(name, _)| name == "content-length" || name == "transfer-encoding") {
            let help = "remove `Content-Length` and `Transfer-Encoding`";
            problems.push(Problem::new("headers", "the proxy frames the answer itself", help));
        }
        problems
    }

    fn declare(&self) -> Declaration {
        let summary = format!("answer {} with status {}", self.requests.describe(), self.code());
        self.requests.declare(summary, self.requests.percent())
    }

    fn main_parameter(&self) -> Option<MainParameter> {
        Some(self.requests.main_parameter())
    }

    async fn plan(&self, _: &Site) -> Result<Plan<()>, Error> {
        Ok(self.requests.plan())
    }

    async fn start(&self, (): (), cx: &Context) -> Result<Box<dyn Active>, Error> {
        let code = self.code();
        let body = self.body.clone().unwrap_or_else(|| "squall injected status\n".to_owned());
        let measure = self.requests.measure_share("answered", format!(" with status {code}"));
        self.requests
            .arm(CallAction::Respond(Reply::Http { code, body, headers: self.headers() }), measure, cx)
            .await
    }
}
