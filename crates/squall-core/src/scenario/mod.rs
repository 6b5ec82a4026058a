//! A scenario that has been read and checked, ready for the engine.

mod body_rules;
mod cluster;
pub mod extends;
mod file;
pub mod folders;
mod load;
mod overrides;
mod probe;
mod prometheus;
mod read;
mod schedule;
mod schema;
mod strays;
mod tls;

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use schemars::JsonSchema;
use serde::Deserialize;

pub use body_rules::{BodyRules, JsonRule};
pub use cluster::{ClusterView, ReadyCheck, ServicePort, Watch};
pub use load::{Generator, Load, LoadRequest, Pace, Program, Tool, Traffic};
pub use overrides::Override;
pub use probe::{Check, CommandCheck, GrpcCheck, HttpCheck, Probe};
pub use prometheus::{Observability, Prometheus, PrometheusAccess, PrometheusCheck};
pub use read::{API_VERSION, Dialect, Part, Reader, Reading};
pub use schedule::{Cron, Recurrence, Schedule};
pub use schema::{file_schema, json_schema};
pub use strays::holds_a_check;
pub use tls::ProxyTls;

use crate::address::{HostPort, Upstream};
use crate::diagnostic::{Diagnostic, Origin};
use crate::fault::{Fault, Scope, Surface};
use crate::outline::Outline;
use crate::policy::{Grants, Need};
use crate::secrets::{Redactor, Text};

#[derive(Clone, Default)]
pub struct Scenario {
    pub outline: Outline,
    /// Those of `proxies`, then those that faults describe themselves.
    pub proxies: Vec<Proxy>,
    pub services: Vec<Service>,
    /// In the order of `outline.faults`.
    pub faults: Vec<ScopedFault>,
    /// In the order of `outline.probes`.
    pub probes: Vec<Probe>,
    pub load: Option<Load>,
    pub observability: Option<Observability>,
    pub schedule: Option<Schedule>,
    /// Those of `metadata.labels`, as they are written.
    pub labels: BTreeMap<String, String>,
    /// It is only ever planned.
    pub dry_run: bool,
    /// The `workdir` key: where services run, relative to the scenario file. `None` means the file's own folder.
    pub workdir: Option<PathBuf>,
    /// Where the entries run that were inherited from a file in another folder.
    pub folders: folders::Folders,
    /// It is a trial of a search, which ends as soon as its verdict is certain.
    pub is_trial: bool,
    /// It is one fault made by hand, so nothing waits to judge how its target recovers.
    pub has_no_verdict: bool,
    /// The faults start even if most of the baseline failed, as in a search for the rate that is too high.
    pub tolerates_unhealthy_baseline: bool,
    /// The grants that the file alone shows it to need.
    pub needs: Vec<(Need, Origin)>,
    /// Every shell command, after what runs it. Its written form has its secrets masked.
    pub commands: Vec<(String, Text)>,
    pub redactor: Redactor,
}

impl Scenario {
    pub fn uses_cluster(&self) -> bool {
        self.faults.iter().any(|fault| fault.fault.declaration().uses_cluster)
            || self.probes.iter().any(|probe| matches!(probe.check, Check::Ready(_) | Check::Service(..)))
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

#[derive(Clone)]
pub struct ScopedFault {
    pub fault: Arc<dyn Fault>,
    pub scope: Scope,
    pub acts_on: Surface,
}

/// A proxy that the service under test calls in place of a dependency.
#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Proxy {
    /// The name by which faults refer to it.
    pub name: String,
    /// Where it listens, as HOST:PORT.
    pub listen: HostPort,
    /// The real dependency, as HOST:PORT or an http or https URL.
    pub upstream: Upstream,
    /// `http` (the default) sees each request; `tcp` passes bytes on.
    pub protocol: Option<Protocol>,
    /// Send the client's own Host header upstream.
    #[serde(default)]
    pub preserve_host: bool,
    /// Its caller is started outside this scenario, so do not warn that nothing calls it.
    #[serde(default)]
    pub called_from_outside: bool,
    #[serde(rename = "..tls")]
    #[schemars(flatten)]
    pub tls: ProxyTls,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Protocol {
    Http,
    Tcp,
}

/// A program that is started before the run and stopped after it.
#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Service {
    /// The name by which faults and messages refer to it.
    pub name: String,
    /// A shell command that stays in the foreground. It runs in the scenario's folder.
    pub command: Text,
    /// Variables to add to its environment.
    #[serde(default)]
    #[schemars(skip_serializing)]
    pub env: BTreeMap<String, Text>,
    /// A URL that answers with a status below 400, or a HOST:PORT that accepts connections, once it is ready.
    pub ready: Option<Upstream>,
    /// How long to wait for `ready`. Default: 30s.
    ready_timeout: Option<crate::units::Dur>,
    /// Start it again whenever it exits.
    #[serde(default)]
    pub restart: bool,
}

impl Service {
    pub fn ready_timeout(&self) -> Duration {
        self.ready_timeout.map_or(Duration::from_secs(30), |timeout| timeout.0)
    }
}
