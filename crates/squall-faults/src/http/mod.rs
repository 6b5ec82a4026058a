//! What the `http.*` and `grpc.*` kinds share: choosing a proxy and its requests, and counting those that were touched.

pub(crate) mod bandwidth;
pub(crate) mod body;
pub(crate) mod grpc_status;
pub(crate) mod latency;
pub(crate) mod lost_response;
pub(crate) mod reset;
pub(crate) mod status_inject;
pub(crate) mod timeout;

use std::time::Duration;

use schemars::JsonSchema;
use serde::Deserialize;
use squall_core::Error;
use squall_core::diagnostic::Problem;
use squall_core::fault::{Active, Context, Declaration, Effect, MainParameter, Plan};
use squall_core::secrets::Text;
use squall_core::units::{Percent, Quantity, Unit, format_duration};
use squall_core::web::{Headers, Method};
use squall_core::words::{count, quote};
use squall_proxy::{Action, CallAction, RequestMatch};

use crate::armed::{Measure, Ramped, arm, milliseconds};
use crate::proxy::ProxyChoice;

const LONGEST_GLOB: usize = 256;

/// The requests that a fault acts on.
#[derive(Deserialize, JsonSchema)]
pub(crate) struct Requests {
    #[serde(rename = "..proxy")]
    #[schemars(flatten)]
    proxy: ProxyChoice,
    /// The share of matching requests to touch, drawn for each request. Default: 100.
    percent: Option<Percent>,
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
        let mut problems = self.proxy.check();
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
        self.percent.unwrap_or(Percent::ALL).0
    }

    /// `percent` as the main parameter, for a kind that has no other quantity.
    fn main_parameter(&self) -> MainParameter {
        MainParameter::new("percent", Percent(self.percent()))
    }

    /// The requests in words, such as `25% of POST /charge* requests`.
    fn describe(&self) -> String {
        let matcher = self.matcher.as_ref();
        let words = [
            self.percent.filter(|percent| *percent != Percent::ALL).map(|percent| format!("{percent} of")),
            matcher.and_then(|matcher| matcher.method.as_ref()).map(|method| method.0.to_string()),
            matcher.and_then(|matcher| matcher.path.as_ref()).map(ToString::to_string),
            Some("requests".to_owned()),
            matcher.and_then(|matcher| matcher.headers.as_ref()).map(|_| "with the given headers".to_owned()),
        ];
        words.into_iter().flatten().collect::<Vec<_>>().join(" ")
    }

    fn declare(&self, summary: String, intensity: f64) -> Declaration {
        Declaration { summary, intensity, proxy: self.proxy.declare(), ..Declaration::default() }
    }

    fn plan(&self) -> Plan<()> {
        self.proxy.plan()
    }

    /// Measures the share of matching requests that were touched, in words such as `VERB 3 of 9 requests REST`.
    fn measure_share(&self, verb: &'static str, rest: String) -> Measure {
        let requested = self.percent();
        Box::new(move |stats, ramped| {
            let requested =
                ramped.filter(|asked| asked.unit == Unit::Percent).map_or(requested, |asked| asked.amount);
            let share = stats.touched as f64 * 100.0 / stats.matched.max(1) as f64;
            let detail = format!("{verb} {} of {}{rest}", stats.touched, count(stats.seen, "request"));
            Effect::measured(stats.touched > 0, requested, share, "%", detail)
        })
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
        });
        arm(&self.proxy, self.percent(), Action::Call(matcher.unwrap_or_default(), action), measure, cx).await
    }
}

/// Measures a kind that makes requests wait. `verb` is such as "delayed".
fn measure_wait(verb: &'static str, delay: Duration, jitter: Duration) -> Measure {
    Box::new(move |stats, ramped| {
        let requested = ramped.map_or(delay, Quantity::duration) + jitter / 2;
        // Waits that were cut short say less, and count only where no wait ran its course.
        let mean = match stats.served {
            0 => (stats.abandoned_time + stats.waiting_time)
                .div_f64((stats.abandoned + stats.waiting).max(1) as f64),
            served => stats.served_time.div_f64(served as f64),
        };
        let touched = format!("{verb} {} of {}", stats.touched, count(stats.seen, "request"));
        let time = format_duration(mean);
        let detail = match (stats.served, stats.abandoned) {
            _ if requested.is_zero() => "its delay is zero".to_owned(),
            _ if stats.due == 0 => "requests came only while its delay was zero".to_owned(),
            _ if stats.touched == 0 => format!(
                "it chose {}, but no caller was still waiting when its delay was to begin",
                count(stats.due, "request")
            ),
            (_, 0) => format!("{touched} by {time} on average"),
            (0, _) => format!("{touched} until their callers gave up, after {time} on average"),
            (_, left) => {
                format!("{touched} by {time} on average, and {} gave up sooner", count(left, "caller"))
            }
        };
        let landed = stats.touched > 0 && !requested.is_zero();
        Effect::delay(landed, milliseconds(requested), milliseconds(mean), detail)
    })
}
