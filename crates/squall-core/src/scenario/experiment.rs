//! The experiment of a scenario: what is broken and when, what is measured, and what must hold.

use std::sync::Arc;
use std::time::Duration;

use super::command::Command;
use super::folders::Folder;
use super::load::{Generator, Load};
use super::probe::{Check, Probe};
use super::prometheus::Observability;
use super::read_back::{Listing, ReadBack};
use crate::address::HostPort;
use crate::fault::{Fault, Scope, Surface};
use crate::outline::{AbortRule, FaultOutline, Hypothesis, Outline, Rules};

#[derive(Clone, Default)]
pub struct Experiment {
    pub name: String,
    pub rules: Rules,
    pub baseline: Duration,
    pub recover: Duration,
    pub faults: Vec<ScenarioFault>,
    pub probes: Vec<Probe>,
    pub load: Option<Load>,
    pub read_backs: Vec<ReadBack>,
    pub command: Option<Command>,
    pub observability: Option<Observability>,
    pub hypotheses: Vec<Hypothesis>,
    pub abort: Vec<AbortRule>,
    /// The warnings that reading the file gave.
    pub warnings: Vec<String>,
}

/// One entry of `faults`: a kind with its parameters, and where and when it acts.
#[derive(Clone)]
pub struct ScenarioFault {
    pub outline: FaultOutline,
    pub fault: Arc<dyn Fault>,
    pub scope: Scope,
    pub acts_on: Surface,
    pub folder: Folder,
}

impl Experiment {
    /// The part of the experiment that holds no secrets. The judge works from it, and it is stored with each run.
    pub fn outline(&self) -> Outline {
        Outline {
            name: self.name.clone(),
            rules: self.rules,
            baseline: self.baseline,
            recover: self.recover,
            probes: self.probes.iter().map(|probe| probe.outline.clone()).collect(),
            load: self.load.as_ref().map(|load| load.outline.clone()),
            ledgers: self.read_backs.iter().map(|read_back| read_back.outline.clone()).collect(),
            has_command: self.command.is_some(),
            faults: self.faults.iter().map(|fault| fault.outline.clone()).collect(),
            hypotheses: self.hypotheses.clone(),
            abort: self.abort.clone(),
            warnings: self.warnings.clone(),
        }
    }

    /// The addresses that the probes, the built-in load and the read-backs are known to call.
    pub fn addresses(&self) -> Vec<&HostPort> {
        let requests = self.load.iter().flat_map(|load| match &load.generator {
            Generator::Builtin(traffic) => traffic.requests.as_slice(),
            Generator::External(_) => &[],
        });
        let of_load = requests.flat_map(|request| request.action.checks()).map(|check| check.url.address());
        let of_read_backs = self.read_backs.iter().filter_map(|read_back| match &read_back.listing {
            Listing::Url { url, .. } => Some(url.address()),
            Listing::Command(_) => None,
        });
        self.probes
            .iter()
            .flat_map(|probe| probe.check.addresses())
            .chain(of_load)
            .chain(of_read_backs)
            .collect()
    }

    /// How long the run is meant to last, with the longest that reading back its writes can take. `None` if that depends
    /// on a command or on being told to end.
    pub fn term(&self) -> Option<Duration> {
        let reading_back = self.read_backs.iter().map(ReadBack::longest).max().unwrap_or_default();
        Some(self.outline().length()?.saturating_add(reading_back))
    }

    /// Whether a fault, a probe or the load goes through the API of a Kubernetes cluster.
    pub fn uses_cluster(&self) -> bool {
        self.faults.iter().any(|fault| fault.fault.declaration().uses_cluster)
            || self.probes.iter().any(|probe| matches!(probe.check, Check::Ready(_) | Check::Service(..)))
            || self.load.as_ref().is_some_and(|load| load.via_cluster().is_some())
    }

    /// Whether a fault or the load has a use for the image of `--agent-image`.
    pub fn uses_agent_image(&self) -> bool {
        let uses_it = |fault: &ScenarioFault| {
            fault.scope.pods.is_some()
                || fault.scope.nodes.is_some()
                || fault.fault.declaration().uses_agent_image
        };
        self.faults.iter().any(uses_it) || self.load.as_ref().is_some_and(|load| load.via_cluster().is_some())
    }
}
