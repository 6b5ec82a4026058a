//! The experiment of a scenario: what is broken and when, what is measured, and what must hold.

use std::sync::Arc;
use std::time::Duration;

use super::command::Command;
use super::folders::Folder;
use super::load::Load;
use super::probe::{Check, Probe};
use super::prometheus::Observability;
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
            has_command: self.command.is_some(),
            faults: self.faults.iter().map(|fault| fault.outline.clone()).collect(),
            hypotheses: self.hypotheses.clone(),
            abort: self.abort.clone(),
            warnings: self.warnings.clone(),
        }
    }

    /// Whether a fault or a probe goes through the API of a Kubernetes cluster.
    pub fn uses_cluster(&self) -> bool {
        self.faults.iter().any(|fault| fault.fault.declaration().uses_cluster)
            || self.probes.iter().any(|probe| matches!(probe.check, Check::Ready(_) | Check::Service(..)))
    }
}
