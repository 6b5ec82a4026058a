//! Probes: their keys in a file, and what they check.

use std::str::FromStr;

use jsonpath_rust::parser::model::JpQuery;
use regex::bytes::{Regex, RegexBuilder};
use schemars::JsonSchema;
use serde::{Deserialize, Deserializer};
use serde_json::Value as Json;

use super::cluster::{ReadyCheck, ServicePort, Via};
use super::prometheus::{Comparison, PrometheusAccess, PrometheusCheck, Threshold};
use crate::address::{HostPort, WebUrl};
use crate::diagnostic::Invalid;
use crate::document::OneOrMany;
use crate::outline::Mode;
use crate::pods::PodSelector;
use crate::secrets::Text;
use crate::units::Dur;
use crate::web::{Headers, Method, StatusPattern};
use crate::words::quote;

#[derive(Clone)]
pub struct Probe {
    pub check: Check,
    /// It must pass once before the baseline.
    pub is_gate: bool,
    pub max_in_flight: usize,
}

#[derive(Clone)]
pub enum Check {
    Http(Box<HttpCheck>),
    Command(CommandCheck),
    Tcp(HostPort),
    Grpc(Box<GrpcCheck>),
    Prometheus(Box<PrometheusCheck>),
    Ready(Box<ReadyCheck>),
    /// Through the cluster's API server.
    Service(ServicePort, Box<HttpCheck>),
}

impl Check {
    /// Safe to show: no credentials, no URL's query, and never the command.
    pub fn describe(&self) -> String {
        match self {
            Self::Http(http) => format!("{} {}", http.method.0, http.url),
            Self::Service(_, http) => format!("{} {} through the cluster", http.method.0, http.url),
            Self::Ready(check) => format!("the Ready pods of {}", check.pods),
            Self::Command(_) => "a command".to_owned(),
            Self::Tcp(address) => format!("TCP {address}"),
            Self::Grpc(grpc) => format!("gRPC health of {}", grpc.url),
            Self::Prometheus(check) => {
                format!("{} {} at {}", quote(check.query.written().trim()), check.expectation(), check.server)
            }
        }
    }

    pub fn address(&self) -> Option<&HostPort> {
        match self {
            Self::Http(http) => Some(http.url.address()),
            Self::Command(_) | Self::Ready(_) | Self::Service(..) => None,
            Self::Tcp(address) => Some(address),
            Self::Grpc(grpc) => Some(grpc.url.address()),
            Self::Prometheus(check) => Some(check.server.url.address()),
        }
    }
}

#[derive(Clone)]
pub struct HttpCheck {
    pub url: WebUrl,
    pub method: Method,
    pub headers: Headers,
    pub body: Option<Text>,
    pub ca_file: Option<Text>,
    pub statuses: Vec<StatusPattern>,
    pub body_rules: BodyRules,
    pub json_rules: Vec<JsonRule>,
}

impl HttpCheck {
    pub fn check_status(&self, status: u16) -> Result<(), String> {
        if self.statuses.iter().any(|pattern| pattern.accepts(status)) {
            return Ok(());
        }
        let expected: Vec<_> = self.statuses.iter().map(ToString::to_string).collect();
        Err(format!("status {status}, expected {}", expected.join(" or ")))
    }

    /// A probe that expects a redirect must see it.
    pub fn follows_redirects(&self) -> bool {
        !self.statuses.iter().any(|pattern| (300..400).any(|status| pattern.accepts(status)))
    }

    /// The error names the assertion that failed, and never quotes the body.
    pub fn check_body(&self, body: &[u8]) -> Result<(), String> {
        self.body_rules.check(body)?;
        if self.json_rules.is_empty() {
            return Ok(());
        }
        let json: Json = serde_json::from_slice(body).map_err(|_| "the body is not JSON".to_owned())?;
        self.json_rules.iter().try_for_each(|rule| rule.check(&json))
    }
}

#[derive(Clone)]
pub struct GrpcCheck {
    pub url: WebUrl,
    /// Empty for the server as a whole.
    pub service: Text,
    pub headers: Headers,
    pub ca_file: Option<Text>,
}

#[derive(Clone)]
pub struct CommandCheck {
    pub command: Text,
    pub contains: Option<Text>,
}

/// Checks on the first 1 MiB of the body. All must hold.
#[derive(Clone, Default, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct BodyRules {
    /// Text that must be there.
    contains: Option<OneOrMany<Needle>>,
    /// Text that must not be there.
    not_contains: Option<OneOrMany<Needle>>,
    /// Regular expressions that must match somewhere.
    matches: Option<OneOrMany<Pattern>>,
}

impl BodyRules {
    fn check(&self, body: &[u8]) -> Result<(), String> {
        fn each<T>(list: &Option<OneOrMany<T>>) -> impl Iterator<Item = &T> {
            list.iter().flat_map(|list| &list.0)
        }
        let holds = |needle: &Needle| String::from_utf8_lossy(body).contains(needle.0.expose());
        if let Some(needle) = each(&self.contains).find(|needle| !holds(needle)) {
            return Err(format!("the body does not contain {}", quote(needle.0.written())));
        }
        if let Some(needle) = each(&self.not_contains).find(|needle| holds(needle)) {
            return Err(format!("the body contains {}", quote(needle.0.written())));
        }
        match each(&self.matches).find(|pattern| !pattern.regex.is_match(body)) {
            Some(pattern) => Err(format!("the body does not match {}", quote(&pattern.written))),
            None => Ok(()),
        }
    }
}

/// A check on a JSON body. The path must select something, and all that it selects must pass.
#[derive(Clone, Deserialize, JsonSchema)]
pub struct JsonRule {
    /// A JSONPath, such as `$.status`.
    path: JsonPath,
    /// The value that it must have.
    #[serde(default, deserialize_with = "even_if_null")]
    #[schemars(skip_serializing)]
    equals: Option<Json>,
    /// A regular expression that its text must match.
    matches: Option<Pattern>,
}

fn even_if_null<'de, D: Deserializer<'de>>(from: D) -> Result<Option<Json>, D::Error> {
    Json::deserialize(from).map(Some)
}

impl JsonRule {
    fn check(&self, json: &Json) -> Result<(), String> {
        let path = quote(&self.path.written);
        let selected = jsonpath_rust::query::js_path_process(&self.path.query, json).unwrap_or_default();
        if selected.is_empty() {
            return Err(format!("the body has nothing at {path}"));
        }
        for value in selected.iter().map(|found| found.val) {
            let same_number = |expected: &Json| {
                expected.is_f64() != value.is_f64()
                    && value.is_number()
                    && expected.as_f64() == value.as_f64()
            };
            if self.equals.as_ref().is_some_and(|expected| expected != value && !same_number(expected)) {
                let expected_text = self.equals.as_ref().is_some_and(Json::is_string) && !value.is_string();
                let hint = if expected_text {
                    ": it is not a string, so compare it without quotes or with `matches`"
                } else {
                    ""
                };
                return Err(format!("{path} does not have the expected value{hint}"));
            }
            if let Some(pattern) = &self.matches {
                let text = value.as_str().map_or_else(|| value.to_string(), str::to_owned);
                if !pattern.regex.is_match(text.as_bytes()) {
                    return Err(format!("{path} does not match {}", quote(&pattern.written)));
                }
            }
        }
        Ok(())
    }
}

/// Text to look for. It cannot be empty, because that would be found anywhere.
#[derive(Clone, JsonSchema)]
#[serde(transparent)]
pub(super) struct Needle(pub(super) Text);

impl<'de> Deserialize<'de> for Needle {
    fn deserialize<D: Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
        let text = Text::deserialize(from)?;
        if text.expose().is_empty() {
            return Err(serde::de::Error::custom(Invalid::new(
                "the text is empty",
                "any body would contain it",
            )));
        }
        Ok(Self(text))
    }
}

#[derive(Clone)]
struct Pattern {
    regex: Regex,
    written: String,
}

crate::schema_of!(Pattern, { "type": "string" });

impl<'de> Deserialize<'de> for Pattern {
    fn deserialize<D: Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
        let Needle(text) = Needle::deserialize(from)?;
        let regex = RegexBuilder::new(text.expose()).size_limit(1 << 20).build().map_err(|error| {
            let error = error.to_string();
            let why = error.lines().next_back().unwrap_or_default().trim_start_matches("error: ");
            serde::de::Error::custom(Invalid::new(
                format!("{} is not a regular expression", quote(text.written())),
                why,
            ))
        })?;
        Ok(Self { regex, written: text.written().to_owned() })
    }
}

#[derive(Clone)]
struct JsonPath {
    query: JpQuery,
    written: String,
}

crate::parsed_from_text!(JsonPath, { "type": "string" });

impl FromStr for JsonPath {
    type Err = Invalid;

    fn from_str(text: &str) -> Result<Self, Invalid> {
        // The parser recurses and backtracks on brackets.
        let is_small = text.len() <= 512 && text.matches(['[', '(']).count() <= 12;
        let query = is_small.then(|| jsonpath_rust::parser::parse_json_path(text).ok()).flatten();
        query.map(|query| Self { query, written: text.to_owned() }).ok_or_else(|| {
            let help = "begin with `$`, as in `$.items[0].id`; the limits are 512 characters and 12 brackets";
            Invalid::new(format!("{} is not a JSONPath", quote(text)), help)
        })
    }
}

#[derive(Clone, Copy, Default, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub(super) enum ProbeType {
    #[default]
    Http,
    Cmd,
    Command,
    Tcp,
    Grpc,
    Prometheus,
    K8s,
}

#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub(super) struct ProbeEntry {
    /// Names the probe in hypotheses and reports.
    #[expect(dead_code, reason = "read from the tree, so that a broken probe can still be referred to")]
    name: Option<Text>,
    /// Default: http. `command` is the same as `cmd`.
    #[serde(rename = "type")]
    pub(super) probe_type: Option<ProbeType>,
    /// When it samples. Default: continuous.
    pub(super) mode: Option<Mode>,
    /// The time between the starts of two samples. Default: 200ms, or 1s for prometheus and k8s.
    pub(super) interval: Option<Dur>,
    /// How long a sample may take, body included. Default: 2s.
    pub(super) timeout: Option<Dur>,
    /// How many samples may be under way at once. Default: 256, or 1 for cmd and 4 for prometheus and k8s.
    pub(super) max_in_flight: Option<u32>,
    /// http: the URL to call. grpc: the server's, as `http://HOST:PORT` or with `https`.
    /// prometheus: the server's, without `/api/v1`.
    pub(super) url: Option<WebUrl>,
    /// http: the method. Default: GET.
    pub(super) method: Option<Method>,
    /// http, grpc, prometheus: request headers.
    pub(super) headers: Option<Headers>,
    /// http: the request body.
    pub(super) body: Option<Text>,
    /// http, grpc, prometheus: a PEM file of certificates to trust as well, relative to the scenario's folder.
    pub(super) ca_file: Option<Text>,
    /// cmd: a shell command that must exit with 0.
    pub(super) command: Option<Text>,
    /// tcp: the HOST:PORT that must accept a connection.
    pub(super) address: Option<HostPort>,
    /// grpc: the service to ask the health of. Default: the whole server.
    pub(super) service: Option<Text>,
    /// prometheus: the PromQL query.
    pub(super) query: Option<Text>,
    #[serde(rename = "..access")]
    #[schemars(flatten)]
    pub(super) access: PrometheusAccess,
    /// http: `cluster` reaches the Service that `url` names through the API server, as from outside a cluster.
    pub(super) via: Option<Via>,
    /// k8s: the pods to count.
    pub(super) pods: Option<PodSelector>,
    /// What makes a sample healthy.
    pub(super) expect: Option<Expect>,
}

#[derive(Default, Deserialize, JsonSchema)]
pub(super) struct Expect {
    /// http: a status, a class such as `2xx`, or a list of them. Default: 200.
    pub(super) status: Option<OneOrMany<StatusPattern>>,
    /// http: checks on the body's text.
    pub(super) body: Option<BodyRules>,
    /// http: checks on a JSON body.
    pub(super) json: Option<OneOrMany<JsonRule>>,
    /// cmd: text that its output must contain.
    pub(super) contains: Option<Needle>,
    /// prometheus: how each series must compare with `value`.
    pub(super) operator: Option<Comparison>,
    /// prometheus: the number to compare with.
    pub(super) value: Option<Threshold>,
    /// k8s: how many pods must be Ready. Default: as many as their workloads want, and at least one.
    pub(super) ready: Option<u32>,
}
