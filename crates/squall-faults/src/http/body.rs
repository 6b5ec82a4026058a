//! `http.body`: a dependency whose answers are well framed, and wrong.

use async_trait::async_trait;
use schemars::JsonSchema;
use serde::Deserialize;
use squall_core::Error;
use squall_core::diagnostic::Problem;
use squall_core::fault::{
    About, Active, Context, Declaration, Effect, Impact, Kind, MainParameter, Plan, Reversal, Site, Surface,
};
use squall_core::units::{Percent, Size};
use squall_core::words::count;
use squall_proxy::{CallAction, RuleStats};

use super::{Measure, Requests};

const ONE_OF: &str = "give one of `replace`, `truncate` and `corrupt`";

#[derive(Deserialize, JsonSchema)]
pub(crate) struct Body {
    /// Text to send in place of the body. Give this, `truncate` or `corrupt`.
    replace: Option<String>,
    /// How much of the body to keep, such as `100B`.
    truncate: Option<Size>,
    /// The share of bytes to change, drawn for each byte, such as `1%`.
    corrupt: Option<Percent>,
    #[serde(rename = "..requests")]
    #[schemars(flatten)]
    requests: Requests,
}

fn measure_corruption(requested: f64) -> Measure {
    Box::new(move |stats: &RuleStats, ramped| {
        let requested = ramped.map_or(requested, |asked| asked.amount);
        let share = stats.bytes_changed as f64 * 100.0 / stats.bytes.max(1) as f64;
        let detail = format!(
            "changed {} of {}, in the answers to {} of {}",
            stats.bytes_changed,
            count(stats.bytes, "byte"),
            stats.touched,
            count(stats.seen, "request")
        );
        Effect::measured(stats.touched > 0, requested, share, "%", detail)
    })
}

#[async_trait]
impl Kind for Body {
    const ABOUT: About = About {
        name: "http.body",
        summary: "Replace, truncate or corrupt the bodies of responses",
        lands_when: "it changed a body",
        impact: Impact::Corrupts,
        acts_on: Surface::HttpRequests,
        only_disrupts: true,
        reversal: Reversal::InProcess,
        in_container: false,
        example: &[("proxy", "dependency"), ("truncate", "100B")],
    };
    const RAMPS: &'static [&'static str] = &["truncate", "corrupt", "percent"];
    type Target = ();
    type Undo = ();

    fn check(&self) -> Vec<Problem> {
        let mut problems = self.requests.check();
        let given = [
            ("replace", self.replace.is_some()),
            ("truncate", self.truncate.is_some()),
            ("corrupt", self.corrupt.is_some()),
        ];
        let mut given = given.into_iter().filter_map(|(name, is_given)| is_given.then_some(name));
        match (given.next(), given.next()) {
            (None, _) => {
                problems.push(Problem::new("replace", "nothing says how to change the body", ONE_OF))
            }
            (Some(first), Some(second)) => problems.push(Problem::new(
                second,
                format!("`{first}` and `{second}` do not go together"),
                ONE_OF,
            )),
            (Some(_), None) => {}
        }
        if self.corrupt == Some(Percent(0.0)) {
            problems.push(Problem::new(
                "corrupt",
                "no byte would change",
                "write a share above zero, as in `1%`",
            ));
        }
        problems
    }

    fn declare(&self) -> Declaration {
        let bodies = format!("the answers to {}", self.requests.describe());
        let summary = match (self.truncate, self.corrupt) {
            (Some(size), _) => format!("cut {bodies} to {size}"),
            (_, Some(share)) => format!("corrupt {share} of the bytes in {bodies}"),
            _ => format!("replace the body of {bodies}"),
        };
        self.requests.declare(summary, self.corrupt.map_or(self.requests.percent(), |share| share.0))
    }

    fn main_parameter(&self) -> Option<MainParameter> {
        Some(match (self.truncate, self.corrupt) {
            (Some(size), _) => MainParameter::new("truncate", size),
            (_, Some(share)) => MainParameter::new("corrupt", share),
            _ => self.requests.main_parameter(),
        })
    }

    async fn plan(&self, _: &Site) -> Result<Plan<()>, Error> {
        Ok(self.requests.plan())
    }

    async fn start(&self, (): (), cx: &Context) -> Result<Box<dyn Active>, Error> {
        let share = |verb| self.requests.measure_share(verb, String::new());
        let (action, measure) = match (self.truncate, self.corrupt) {
            (Some(Size(size)), _) => (CallAction::TruncateBody { size }, share("cut the answer to")),
            (_, Some(Percent(percent))) => (CallAction::CorruptBody { percent }, measure_corruption(percent)),
            _ => (
                CallAction::ReplaceBody { text: self.replace.clone().unwrap_or_default() },
                share("replaced the answer to"),
            ),
        };
        self.requests.arm(action, measure, cx).await
    }
}
