//! A scenario that has been read and checked, ready for the engine.

mod body_rules;
mod command;
mod environment;
mod expectation;
mod experiment;
pub mod extends;
mod file;
mod flow;
pub mod folders;
mod load;
mod overrides;
mod placeholder;
mod placement;
mod probe;
mod prometheus;
mod read;
mod read_back;
mod ready;
mod schedule;
mod schema;
mod strays;
mod tls;

use std::collections::BTreeMap;
use std::path::PathBuf;

pub use body_rules::{BodyRules, JsonRule};
pub use command::{Command, Typed};
pub use environment::{Discovery, Environment, Proxy, Reset, Service};
pub use expectation::Expectation;
pub use experiment::{Experiment, ScenarioFault};
pub use flow::{Answered, Flow, Step};
pub use load::{Action, Generator, Load, LoadRequest, Pace, Program, Traffic};
pub use overrides::Override;
pub use placeholder::{Filled, Variables, spellings};
pub use placement::{Caller, Placement};
pub use probe::{Check, CommandCheck, GrpcCheck, HttpCheck, Probe};
pub use prometheus::{Observability, Prometheus, PrometheusAccess, PrometheusCheck};
pub use read::{API_VERSION, DEFAULT_LOAD_TIMEOUT, DEFAULT_PROBE_TIMEOUT, Dialect, Part, Reader, Reading};
pub use read_back::{Listing, ReadBack};
pub use ready::{LogPattern, Ready};
pub use schedule::{Cron, Recurrence, Schedule};
pub use schema::{file_schema, json_schema};
pub use strays::holds_a_check;
pub use tls::ProxyTls;

pub use crate::address::Protocol;
pub use crate::cluster::{ReadyCheck, ServicePort};
use crate::diagnostic::{Diagnostic, Origin};
pub use crate::load::Tool;
use crate::policy::{Grants, Need};
use crate::search::FindingId;
use crate::secrets::{Redactor, Text};

#[derive(Clone, Default)]
pub struct Scenario {
    pub environment: Environment,
    pub experiment: Experiment,
    pub schedule: Option<Schedule>,
    pub reset: Option<Reset>,
    /// The findings of `explore` that do not fail it.
    pub accepted: Vec<FindingId>,
    /// The entries of `metadata.labels`, as they are written.
    pub labels: BTreeMap<String, String>,
    /// The `dryRun` key: the scenario is only ever planned, and never run.
    pub dry_run: bool,
    /// Whether the file starts nothing that its proxies could intercept, so that it runs only with `-- COMMAND`.
    pub awaits_command: bool,
    /// The `workdir` key: where services run, relative to the scenario file. `None` means the file's own folder.
    pub workdir: Option<PathBuf>,
    /// The grants that the scenario needs, as far as the file alone shows, each with the place that asks for it.
    pub needs: Vec<(Need, Origin)>,
    /// Every shell command, each with a label for the entry that runs it. The written form has its secrets masked.
    pub commands: Vec<(String, Text)>,
    pub redactor: Redactor,
}

impl Scenario {
    /// Whether a fault, a probe or a proxy goes through the API of a Kubernetes cluster.
    pub fn uses_cluster(&self) -> bool {
        self.experiment.uses_cluster() || self.environment.places().any(|place| place.pods.is_some())
    }

    /// One diagnostic for each flag that is missing.
    pub fn refusals(&self, grants: &Grants) -> Vec<Diagnostic> {
        let mut refused: Vec<Diagnostic> = Vec::new();
        for (need, origin) in self.needs.iter().filter(|(need, _)| !grants.allow(need)) {
            let mut refusal = Diagnostic::error(origin, need.refusal());
            (refusal.message, refusal.help) =
                (self.redactor.redact(&refusal.message), self.redactor.redact(&refusal.help));
            if !refused.iter().any(|known| known.message == refusal.message) {
                refused.push(refusal);
            }
        }
        refused
    }
}
