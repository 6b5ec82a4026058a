//! What the `db.*` kinds share: choosing a proxy and its statements.

pub(crate) mod error;
pub(crate) mod latency;
pub(crate) mod lost_response;

use schemars::JsonSchema;
use serde::Deserialize;
use squall_core::Error;
use squall_core::diagnostic::Problem;
use squall_core::fault::{Active, Context, Declaration, Layer};
use squall_core::scenario::Protocol;
use squall_core::secrets::Text;
use squall_core::words::quote;
use squall_proxy::{CallAction, RequestMatch, StatementMatch};

use crate::armed::Measure;
use crate::calls::Calls;

const LONGEST_GLOB: usize = 1024;
const UNIT: &str = "statement";

/// The statements that a fault acts on.
#[derive(Deserialize, JsonSchema)]
pub(crate) struct Statements {
    #[serde(rename = "..calls")]
    #[schemars(flatten)]
    calls: Calls,
    /// Touch only statements that fit all of this. Default: every statement.
    #[serde(rename = "match")]
    matcher: Option<Matcher>,
}

#[derive(Deserialize, JsonSchema)]
struct Matcher {
    /// A glob over the whole SQL or Redis command, or over its first word, in any letter case: `*` is any text, `?` one character.
    statement: Option<Text>,
    /// Only writes, or with `false` only the others.
    writes: Option<bool>,
}

impl Statements {
    fn pattern(&self) -> Option<&Text> {
        self.matcher.as_ref()?.statement.as_ref()
    }

    fn writes(&self) -> Option<bool> {
        self.matcher.as_ref()?.writes
    }

    fn check(&self) -> Vec<Problem> {
        let is_unusable =
            |pattern: &&Text| pattern.expose().trim().is_empty() || pattern.expose().len() > LONGEST_GLOB;
        let unusable = self.pattern().filter(is_unusable).map(|_| {
            let help =
                format!("write a pattern such as `INSERT INTO orders*`, within {LONGEST_GLOB} characters");
            Problem::new("match", "`statement` is blank or too long", help)
        });
        self.calls.check().into_iter().chain(unusable).collect()
    }

    /// The statements in words, such as ``25% of writes like `INSERT*` ``.
    fn describe(&self, only_writes: bool) -> String {
        let sort = match self.writes() {
            _ if only_writes => "writes",
            Some(true) => "writes",
            Some(false) => "statements other than writes",
            None => "statements",
        };
        self.calls.describe([
            Some(sort.to_owned()),
            self.pattern().map(|pattern| format!("like {}", quote(pattern.written()))),
        ])
    }

    fn declare(&self, summary: String, intensity: f64) -> Declaration {
        self.calls.proxy.declaration(Layer::Statements(Protocol::DATABASES.into()), summary, intensity)
    }

    async fn arm(
        &self,
        action: CallAction,
        measure: Measure,
        cx: &Context,
    ) -> Result<Box<dyn Active>, Error> {
        let pattern = self.pattern().map(|pattern| pattern.expose().to_owned());
        let statements = Some(StatementMatch { pattern, writes: self.writes() });
        self.calls.arm(RequestMatch { statements, ..RequestMatch::default() }, action, measure, cx).await
    }
}
