//! What the `http.*` and `grpc.*` kinds share: choosing a proxy and its requests, and counting those that were touched.

pub(crate) mod bandwidth;
pub(crate) mod body;
pub(crate) mod grpc_status;
pub(crate) mod latency;
pub(crate) mod lost_response;
pub(crate) mod reset;
pub(crate) mod status_inject;
pub(crate) mod timeout;

use schemars::JsonSchema;
use serde::Deserialize;
use squall_core::Error;
use squall_core::diagnostic::Problem;
use squall_core::fault::{Active, Context, Declaration, Layer, MainParameter, Plan};
use squall_core::secrets::Text;
use squall_core::web::{Headers, Method};
use squall_core::words::quote;
use squall_proxy::{CallAction, RequestMatch};

use crate::armed::{Measure, Ramped, milliseconds};
use crate::calls::{Calls, measure_wait};

const LONGEST_GLOB: usize = 256;

/// The requests that a fault acts on.
#[derive(Deserialize, JsonSchema)]
pub(crate) struct Requests {
    #[serde(rename = "..calls")]
    #[schemars(flatten)]
    calls: Calls,
    /// Touch only requests that fit all of this. Default: every request.
    #[serde(rename = "match")]
    matcher: Option<Matcher>,
}

#[derive(Deserialize, JsonSchema)]
struct Matcher {
    /// The request's method.
    method: Option<Method>,
    /// A glob over the path without the query: `*` is any text, `?` one character.
    path: Option<Text>,
    /// Headers that the request must have, with exactly these values.
    headers: Option<Headers>,
}

impl Requests {
    fn check(&self) -> Vec<Problem> {
        let mut problems = self.calls.check();
        let path = self.matcher.as_ref().and_then(|matcher| matcher.path.as_ref());
        if let Some(path) =
            path.filter(|path| !path.expose().starts_with(['/', '*']) || path.expose().len() > LONGEST_GLOB)
        {
            let help = format!("begin it with `/` or `*`, and keep it within {LONGEST_GLOB} characters");
            problems.push(Problem::new(
                "match",
                format!("no path can match {}", quote(path.written())),
                help,
            ));
        }
        if path.is_some_and(|path| path.expose().split_once('?').is_some_and(|(_, rest)| rest.contains('=')))
        {
            problems.push(Problem::new(
                "match",
                "`path` is matched without the query",
                "remove the part from `?` on",
            ));
        }
        problems
    }

    fn percent(&self) -> f64 {
        self.calls.percent()
    }

    /// `percent` as the main parameter, for a kind that has no other quantity.
    fn main_parameter(&self) -> MainParameter {
        self.calls.main_parameter()
    }

    /// The requests in words, such as `25% of POST /charge* requests`.
    fn describe(&self) -> String {
        let matcher = self.matcher.as_ref();
        self.calls.describe([
            matcher.and_then(|matcher| matcher.method.as_ref()).map(|method| method.0.to_string()),
            matcher.and_then(|matcher| matcher.path.as_ref()).map(ToString::to_string),
            Some("requests".to_owned()),
            matcher.and_then(|matcher| matcher.headers.as_ref()).map(|_| "with the given headers".to_owned()),
        ])
    }

    fn declare(&self, summary: String, intensity: f64) -> Declaration {
        self.calls.proxy.declaration(Layer::Requests, summary, intensity)
    }

    fn plan(&self) -> Plan<()> {
        self.calls.proxy.plan()
    }

    /// Measures the share of matching requests that were touched, in words such as `VERB 3 of 9 requests REST`.
    fn measure_share(&self, verb: &'static str, rest: String) -> Measure {
        self.calls.measure_share(verb, "request", rest)
    }

    /// Arms `action` for these requests.
    async fn arm(
        &self,
        action: CallAction,
        measure: Measure,
        cx: &Context,
    ) -> Result<Box<dyn Active>, Error> {
        let matcher = self.matcher.as_ref().map(|matcher| RequestMatch {
            method: matcher.method.as_ref().map(|method| method.0.to_string()),
            path: matcher.path.as_ref().map(|path| path.expose().to_owned()),
            headers: matcher.headers.as_ref().map(Headers::expose).unwrap_or_default(),
            ..RequestMatch::default()
        });
        self.calls.arm(matcher.unwrap_or_default(), action, measure, cx).await
    }
}
