//! Probes: their keys in a file, and what they check.

use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::Value as Json;

use super::body_rules::{BodyRules, JsonRule, Needle};
use super::expectation::{Comparison, Expectation, Threshold};
use super::flow::{Flow, StepEntry};
use super::folders::Folder;
use super::prometheus::{PrometheusAccess, PrometheusCheck};
use super::read_back::ReadBackEntry;
use crate::address::{HostPort, WebUrl};
use crate::cluster::{ReadyCheck, ServicePort};
use crate::condition::finite_number;
use crate::document::OneOrMany;
use crate::outline::{Mode, ProbeOutline};
use crate::pods::PodSelector;
use crate::secrets::Text;
use crate::units::Dur;
use crate::web::{Headers, Method, Redirects, StatusPattern};
use crate::words::quote;
use crate::{Error, failed};

#[derive(Clone)]
pub struct Probe {
    pub outline: ProbeOutline,
    pub check: Check,
    /// Whether the probe must pass once before the baseline.
    pub is_gate: bool,
    pub max_in_flight: usize,
    pub folder: Folder,
}

/// What a probe does to take one sample.
#[derive(Clone)]
pub enum Check {
    Http(Box<HttpCheck>),
    Flow(Flow),
    Command(CommandCheck),
    Tcp(HostPort),
    Grpc(Box<GrpcCheck>),
    Prometheus(Box<PrometheusCheck>),
    Ready(Box<ReadyCheck>),
    /// An HTTP check of a Kubernetes Service, sent through the cluster's API server.
    Service(ServicePort, Box<HttpCheck>),
}

impl Check {
    /// A description of the check that is safe to show: no credentials, no URL query, and never the command.
    pub fn describe(&self) -> String {
        match self {
            Self::Http(http) => format!("{} {}", http.method.0, http.url),
            Self::Flow(flow) => flow.describe(),
            Self::Service(_, http) => format!("{} {} through the cluster", http.method.0, http.url),
            Self::Ready(check) => format!("the Ready pods of {}", check.pods),
            Self::Command(_) => "a command".to_owned(),
            Self::Tcp(address) => format!("TCP {address}"),
            Self::Grpc(grpc) => format!("gRPC health of {}", grpc.url),
            Self::Prometheus(check) => {
                format!("{} {} at {}", quote(check.query.written().trim()), check.expected, check.server)
            }
        }
    }

    /// The addresses that the check is known to call. A command or a check of a cluster has none.
    pub fn addresses(&self) -> Vec<&HostPort> {
        match self {
            Self::Http(http) => vec![http.url.address()],
            Self::Flow(flow) => flow.all_steps().map(|step| step.check.url.address()).collect(),
            Self::Command(_) | Self::Ready(_) | Self::Service(..) => Vec::new(),
            Self::Tcp(address) => vec![address],
            Self::Grpc(grpc) => vec![grpc.url.address()],
            Self::Prometheus(check) => vec![check.server.url.address()],
        }
    }

    /// Whether the system may get the id of each sample. A command may pass it on in any way.
    pub(super) fn sends_the_id(&self) -> bool {
        match self {
            Self::Http(http) | Self::Service(_, http) => http.sends_the_id(),
            Self::Flow(flow) => flow.steps.iter().any(|step| step.check.sends_the_id()),
            Self::Command(_) => true,
            Self::Ready(_) | Self::Tcp(_) | Self::Grpc(_) | Self::Prometheus(_) => false,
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
    /// The statuses that pass. If there are none, any below 400 does that is no redirect.
    pub statuses: Vec<StatusPattern>,
    pub redirects: Redirects,
    pub body_rules: BodyRules,
    pub json_rules: Vec<JsonRule>,
}

impl HttpCheck {
    pub fn accepts(&self, status: u16) -> bool {
        match self.statuses.as_slice() {
            [] => status < 400 && !Redirects::is_redirect(status),
            patterns => patterns.iter().any(|pattern| pattern.accepts(status)),
        }
    }

    pub fn check_status(&self, status: u16) -> Result<(), Error> {
        if self.accepts(status) {
            return Ok(());
        }
        let expected: Vec<_> = self.statuses.iter().map(ToString::to_string).collect();
        Err(failed!("status {status}, expected {}", expected.join(" or ")))
    }

    /// Checks a response body. The error names the assertion that failed, and never quotes the body.
    pub fn check_body(&self, body: &[u8]) -> Result<(), Error> {
        self.body_rules.check(body)?;
        if self.json_rules.is_empty() {
            return Ok(());
        }
        let json: Json = serde_json::from_slice(body).map_err(|_| Error::failed("the body is not JSON"))?;
        self.json_rules.iter().try_for_each(|rule| rule.check(&json))
    }
}

#[derive(Clone)]
pub struct GrpcCheck {
    pub url: WebUrl,
    /// The gRPC service whose health is checked. Empty means the server as a whole.
    pub service: Text,
    pub headers: Headers,
    pub ca_file: Option<Text>,
}

#[derive(Clone)]
pub struct CommandCheck {
    pub command: Text,
    pub contains: Option<Text>,
    /// Whether the command's stdout must be a number.
    pub yields_a_number: bool,
    pub expected: Option<Expectation>,
}

impl CommandCheck {
    /// The number that is all of `stdout`, apart from white space. The error never quotes the output.
    pub fn read_number(stdout: &str) -> Result<f64, Error> {
        finite_number(stdout).ok_or_else(|| Error::failed("the output is not a number"))
    }

    pub fn check_number(&self, number: f64) -> Result<(), Error> {
        match &self.expected {
            Some(expected) if !expected.holds(number) => {
                Err(failed!("the value is {number}, expected {expected}"))
            }
            _ => Ok(()),
        }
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
    /// http, in place of `url`: the requests that each sample makes in turn. They share cookies and captured values.
    pub(super) steps: Option<Vec<StepEntry>>,
    /// http, cmd: how to list the ids that the system holds after recovery, to find lost and duplicated writes.
    pub(super) read_back: Option<ReadBackEntry>,
    /// http: follow a redirect to another path, and judge the page that it leads to. Default: false.
    pub(super) follow_redirects: Option<bool>,
    /// http, grpc, prometheus: a PEM file of certificates to trust as well, relative to the scenario's folder.
    pub(super) ca_file: Option<Text>,
    /// cmd: a shell command that must exit with 0. It runs in the scenario's folder.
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
    /// prometheus: how each series must compare with `value`. cmd: how the number that it prints must.
    pub(super) operator: Option<Comparison>,
    /// prometheus, cmd: the number to compare with.
    pub(super) value: Option<Threshold>,
    /// k8s: how many pods must be Ready. Default: as many as their workloads want, and at least one.
    pub(super) ready: Option<u32>,
}

#[derive(Clone, Copy, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub(super) enum Via {
    Cluster,
}
