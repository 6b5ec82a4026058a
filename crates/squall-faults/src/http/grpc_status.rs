//! `grpc.status`: a gRPC dependency that fails its calls.

use async_trait::async_trait;
use schemars::JsonSchema;
use serde::Deserialize;
use squall_core::Error;
use squall_core::diagnostic::Problem;
use squall_core::fault::{
    About, Active, Context, Declaration, Impact, Kind, MainParameter, Plan, Reversal, Site, Surface,
};
use squall_core::grpc::Code;
use squall_proxy::{CallAction, Reply};

use super::Requests;

/// Escaped, it still fits the 8 KiB of metadata that clients accept by default.
const LONGEST_MESSAGE: usize = 2048;

#[derive(Deserialize, JsonSchema)]
pub(crate) struct GrpcStatus {
    /// The status to fail with, by name or from 1 to 16. Default: UNAVAILABLE.
    code: Option<Code>,
    /// The message of the status. Default: words that say it was injected.
    message: Option<String>,
    #[serde(rename = "..requests")]
    #[schemars(flatten)]
    requests: Requests,
}

impl GrpcStatus {
    fn code(&self) -> Code {
        self.code.unwrap_or(Code::UNAVAILABLE)
    }
}

#[async_trait]
impl Kind for GrpcStatus {
    const ABOUT: About = About {
        name: "grpc.status",
        summary: "Fail gRPC calls with a status instead of forwarding them",
        lands_when: "it failed a call",
        impact: Impact::Rejects,
        acts_on: Surface::GrpcCalls,
        only_disrupts: true,
        reversal: Reversal::InProcess,
        in_container: false,
        example: &[("proxy", "dependency"), ("code", "UNAVAILABLE"), ("percent", "20")],
    };
    const RAMPS: &'static [&'static str] = &["percent"];
    type Target = ();
    type Undo = ();

    fn check(&self) -> Vec<Problem> {
        let mut problems = self.requests.check();
        if self.code() == Code::OK {
            problems.push(Problem::new(
                "code",
                "`OK` is not a failure",
                "write another status, such as `UNAVAILABLE`",
            ));
        }
        if self.message.as_ref().is_some_and(|message| message.len() > LONGEST_MESSAGE) {
            let help = format!("keep it within {LONGEST_MESSAGE} bytes");
            problems.push(Problem::new("message", "clients would refuse so long a message", help));
        }
        problems
    }

    fn declare(&self) -> Declaration {
        let summary = format!("fail {} with gRPC status {}", self.requests.describe(), self.code());
        self.requests.declare(summary, self.requests.percent())
    }

    fn main_parameter(&self) -> Option<MainParameter> {
        Some(self.requests.main_parameter())
    }

    async fn plan(&self, _: &Site) -> Result<Plan<()>, Error> {
        Ok(self.requests.plan())
    }

    async fn start(&self, (): (), cx: &Context) -> Result<Box<dyn Active>, Error> {
        let message = self.message.clone().unwrap_or_else(|| "squall injected status".to_owned());
        let measure = self.requests.measure_share("failed", format!(" with {}", self.code()));
        self.requests
            .arm(CallAction::Respond(Reply::Grpc { code: self.code().number(), message }), measure, cx)
            .await
    }
}
