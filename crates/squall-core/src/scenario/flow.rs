//! Flows: the keys of `steps` in a file, and the requests that one sample makes in turn.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::Deserialize;
use serde::de::IgnoredAny;
use serde_json::Value as Json;

use super::HttpCheck;
use super::body_rules::{BodyRules, JsonPath, JsonRule, Pattern};
use super::file::ShortOr;
use crate::address::WebUrl;
use crate::document::OneOrMany;
use crate::secrets::Text;
use crate::web::{Headers, Method, StatusPattern};
use crate::words::{count, quote};
use crate::{Error, failed};

/// The longest value that may be captured, which is about what servers accept in a header.
const LONGEST_VALUE: usize = 16 << 10;

/// The steps of a probe, or of an entry of the load.
#[derive(Clone)]
pub struct Flow {
    /// The steps with `once: true`. All samples share their cookies and captured values.
    pub login: Vec<Step>,
    /// The steps that every sample takes. There is at least one.
    pub steps: Vec<Step>,
}

#[derive(Clone)]
pub struct Step {
    /// Names the step in messages, as in `step 2`.
    pub label: String,
    pub check: HttpCheck,
    pub captures: Vec<Capture>,
    /// Whether the sample's write counts as acknowledged once this step has passed.
    pub acknowledges: bool,
    /// Whether the sample's write counts as sent once this step is attempted.
    pub writes: bool,
}

impl Flow {
    pub fn all_steps(&self) -> impl Iterator<Item = &Step> {
        self.login.iter().chain(&self.steps)
    }

    /// A description of the flow that is safe to show.
    pub(super) fn describe(&self) -> String {
        let last = self.steps.last().map(|last| format!("{} {}", last.check.method.0, last.check.url));
        format!("{} ending in {}", count(self.all_steps().count() as u64, "step"), last.unwrap_or_default())
    }
}

/// How to take one value from a response.
#[derive(Clone)]
pub struct Capture {
    pub name: String,
    pub(super) from: CaptureEntry,
}

/// The parts of a response that values are captured from.
pub struct Answered<'a> {
    pub headers: &'a http::HeaderMap,
    pub body: &'a [u8],
    /// The names and values of the cookies that the jar now holds for the step's URL.
    pub cookies: &'a [(&'a str, &'a str)],
}

impl Capture {
    /// The captured value. The error says what was missing, and never quotes the response.
    pub fn take(&self, answered: &Answered) -> Result<String, Error> {
        let value = self.find(answered).and_then(|value| match String::from_utf8(value) {
            Ok(value) if value.is_empty() => Err(failed!("the value is empty")),
            Ok(value) if value.len() > LONGEST_VALUE => Err(failed!("the value is longer than 16 KiB")),
            value => value.map_err(|_| failed!("the value is not UTF-8")),
        });
        value.map_err(|error| error.context(format!("cannot capture {}", quote(&self.name))))
    }

    fn find(&self, answered: &Answered) -> Result<Vec<u8>, Error> {
        let CaptureEntry { json, header, cookie, regex } = &self.from;
        let whole = if let Some(path) = json {
            let body = serde_json::from_slice(answered.body).map_err(|_| failed!("the body is not JSON"))?;
            match path.select(&body).first() {
                Some(Json::String(text)) => text.clone().into_bytes(),
                Some(value @ (Json::Number(_) | Json::Bool(_))) => value.to_string().into_bytes(),
                _ => return Err(failed!("the body has no string, number or boolean at {path}")),
            }
        } else if let Some(name) = header {
            let value = answered.headers.get(name.expose().trim());
            value.ok_or_else(|| failed!("there is no header {}", quote(name.written())))?.as_bytes().to_vec()
        } else if let Some(name) = cookie {
            let cookie = answered.cookies.iter().find(|(known, _)| *known == name.expose().trim());
            cookie.ok_or_else(|| failed!("there is no cookie {}", quote(name.written())))?.1.into()
        } else {
            answered.body.to_vec()
        };
        match regex {
            Some(pattern) => pattern.extract(&whole).ok_or_else(|| failed!("nothing matches {pattern}")),
            None => Ok(whole),
        }
    }
}

#[derive(Clone, Default, Deserialize, JsonSchema)]
pub(super) struct CaptureEntry {
    /// A JSONPath into the body. The first value that it selects is taken.
    pub(super) json: Option<JsonPath>,
    /// The name of a response header.
    pub(super) header: Option<Text>,
    /// The name of a cookie.
    pub(super) cookie: Option<Text>,
    /// A regular expression whose first group is taken: from the body, or from what another key selects.
    pub(super) regex: Option<Pattern>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub(super) struct StepEntry {
    /// Names the step in messages.
    pub(super) name: Option<Text>,
    /// The URL to call.
    pub(super) url: WebUrl,
    /// Default: GET.
    pub(super) method: Option<Method>,
    /// Request headers.
    pub(super) headers: Option<Headers>,
    /// The request body.
    pub(super) body: Option<Text>,
    /// Follow a redirect to another path, and judge the page that it leads to. Default: false.
    #[serde(default)]
    pub(super) follow_redirects: bool,
    /// What makes the step pass.
    pub(super) expect: Option<StepExpect>,
    /// Values to take from the response for `${var:NAME}`, each as a JSONPath or as a map.
    #[schemars(with = "Option<BTreeMap<String, ShortOr<CaptureEntry>>>")]
    #[expect(dead_code, reason = "read from the tree, since each value has two forms")]
    capture: Option<BTreeMap<String, IgnoredAny>>,
    /// Take this step only once for all samples, and again after a 401. Default: false.
    #[serde(default)]
    pub(super) once: bool,
    /// For `readBack`: the write counts as acknowledged once this step passes. Default: the one that writes the id.
    #[serde(default)]
    pub(super) acknowledges: bool,
}

#[derive(Default, Deserialize, JsonSchema)]
pub(super) struct StepExpect {
    /// A status, a class such as `2xx`, or a list of them. Default: 2xx.
    pub(super) status: Option<OneOrMany<StatusPattern>>,
    /// Checks on the body's text.
    pub(super) body: Option<BodyRules>,
    /// Checks on a JSON body.
    pub(super) json: Option<OneOrMany<JsonRule>>,
}
