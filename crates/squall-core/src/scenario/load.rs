//! `load`: its keys in a file, and the traffic that they describe.

use std::time::Duration;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::flow::{Flow, StepEntry};
use super::folders::Folder;
use super::probe::{HttpCheck, Via};
use super::read_back::ReadBackEntry;
use crate::address::WebUrl;
use crate::cluster::ServicePort;
use crate::document::OneOrMany;
use crate::load::Tool;
use crate::outline::LoadOutline;
use crate::secrets::Text;
use crate::units::Dur;
use crate::web::{Headers, Method, StatusPattern};

#[derive(Clone)]
pub struct Load {
    pub outline: LoadOutline,
    pub generator: Generator,
    pub folder: Folder,
}

impl Load {
    /// What the load sends, if it has `via: cluster`.
    pub fn via_cluster(&self) -> Option<&Traffic> {
        match &self.generator {
            Generator::Builtin(traffic) if !traffic.services().is_empty() => Some(traffic),
            _ => None,
        }
    }

    /// The time between two requests while they are answered quickly. `None` for an external tool.
    pub fn spacing(&self) -> Option<Duration> {
        let Generator::Builtin(traffic) = &self.generator else { return None };
        Some(match traffic.pace {
            Pace::Rate(rate) => Duration::from_secs_f64(1.0 / rate),
            Pace::Users { users, interval } => interval / users.max(1) as u32,
        })
    }
}

#[derive(Clone)]
pub enum Generator {
    Builtin(Traffic),
    External(Program),
}

/// What the built-in generator sends.
#[derive(Clone)]
pub struct Traffic {
    pub pace: Pace,
    pub requests: Vec<LoadRequest>,
    pub timeout: Duration,
    pub max_in_flight: usize,
    pub ca_file: Option<Text>,
}

impl Traffic {
    /// The Service of each request, if the load has `via: cluster`. Otherwise there are none.
    pub fn services(&self) -> Vec<&ServicePort> {
        self.requests.iter().filter_map(|request| request.service.as_ref()).collect()
    }
}

/// How the built-in generator times its requests.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub enum Pace {
    /// Open loop: a fixed number of requests a second, whether or not earlier ones have been answered.
    Rate(f64),
    /// Closed loop: each user has at most one request in flight, and starts at most one in each interval.
    Users { users: usize, interval: Duration },
}

/// An external load tool, with its arguments.
#[derive(Clone)]
pub struct Program {
    pub tool: Tool,
    /// The executable: a name to look for, or a path.
    pub command: Text,
    pub script: Option<Text>,
    pub args: Vec<Text>,
    /// How long the program may run, counted from its start.
    pub time_limit: Option<Duration>,
}

/// One entry of the load's `requests`.
#[derive(Clone)]
pub struct LoadRequest {
    pub action: Action,
    pub weight: u32,
    /// The Service that it calls, if the load has `via: cluster`.
    pub service: Option<ServicePort>,
}

/// What the load does when it chooses an entry. A whole flow counts as one request.
#[derive(Clone)]
pub enum Action {
    Single(Box<HttpCheck>),
    Flow(Flow),
}

impl Action {
    /// Each HTTP request that the action makes.
    pub fn checks(&self) -> Vec<&HttpCheck> {
        match self {
            Self::Single(check) => vec![check],
            Self::Flow(flow) => flow.all_steps().map(|step| &step.check).collect(),
        }
    }
}

#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub(super) struct RequestEntry {
    /// The URL to call.
    pub(super) url: Option<WebUrl>,
    /// Default: GET.
    pub(super) method: Option<Method>,
    /// Request headers.
    pub(super) headers: Option<Headers>,
    /// The request body.
    pub(super) body: Option<Text>,
    /// How often it is chosen, against the weights of the others. Default: 1.
    pub(super) weight: Option<u32>,
    /// Follow a redirect to another path, and judge the page that it leads to. Default: false.
    #[serde(default)]
    pub(super) follow_redirects: bool,
    /// What counts as a success.
    pub(super) expect: Option<Expected>,
    /// In place of `url`: requests to make in turn, which count as one. They share cookies and captured values.
    pub(super) steps: Option<Vec<StepEntry>>,
    /// How to list the ids that the system holds after recovery, to find lost and duplicated writes.
    pub(super) read_back: Option<ReadBackEntry>,
}

#[derive(Deserialize, JsonSchema)]
pub(super) struct Expected {
    /// A status, a class such as `2xx`, or a list of them. Default: any below 400 that is no redirect.
    pub(super) status: OneOrMany<StatusPattern>,
}

#[derive(Clone, Copy, PartialEq, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub(super) enum Beginning {
    Baseline,
    Inject,
}

#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub(super) struct LoadEntry {
    /// What sends the traffic. Default: builtin.
    pub(super) tool: Option<Tool>,
    /// The phase with which it begins. Default: baseline.
    pub(super) start: Option<Beginning>,
    /// How long it lasts. Default: until the run ends.
    pub(super) duration: Option<Dur>,
    /// builtin: requests a second, sent whether or not earlier ones have been answered.
    pub(super) rate: Option<f64>,
    /// builtin, in place of `rate`: how many users there are, each with one request at a time.
    pub(super) vus: Option<u32>,
    /// builtin: the least time between the starts of one user's requests. Default: 1s.
    pub(super) interval: Option<Dur>,
    /// builtin: what to send.
    pub(super) requests: Option<OneOrMany<RequestEntry>>,
    /// builtin: how long a request may take, from when it was due. Default: 5s.
    pub(super) timeout: Option<Dur>,
    /// builtin: how many requests may be under way at a `rate`. Default: 1024.
    pub(super) max_in_flight: Option<u32>,
    /// builtin: a PEM file of certificates to trust as well, relative to the scenario's folder.
    pub(super) ca_file: Option<Text>,
    /// builtin: `cluster` reaches the Services that the URLs name, from a pod with `--agent-image`, and otherwise
    /// through the API server.
    pub(super) via: Option<Via>,
    /// k6, vegaload, command: the script, relative to the scenario's folder.
    pub(super) scenario: Option<Text>,
    /// command: one executable, run without a shell. k6, vegaload: the tool's own, if it is not on PATH.
    pub(super) command: Option<Text>,
    /// k6, vegaload, command: arguments, passed as they are.
    pub(super) args: Option<Vec<Text>>,
    /// k6, vegaload, command: how long the program may run. Default: until 30s after it should have ended.
    pub(super) time_limit: Option<Dur>,
}
