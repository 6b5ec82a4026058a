//! The contract between the engine and a fault kind.
//!
//! A kind is its parameter type. The engine asks it to `plan`, puts the plan to policy, and hands
//! the same resolved target to `start`. A fault never times itself and never checks policy.

mod combined;
mod effect;
mod facts;
mod kubelet;
mod lease;
mod peers;
mod ramp;
mod registry;
mod requirement;
mod resources;
mod site;

use std::any::Any;

use async_trait::async_trait;
pub(crate) use combined::Combined;
pub use effect::{Effect, Evidence, GaveUp, Slowdown, TouchedCall};
pub use facts::{Impact, Surface};
pub use kubelet::{KubeletProbe, Probing};
pub use lease::{Holder, Injecting, Injection, Leases, Ledger, Leftover, Made, Undo, UndoAction};
pub use peers::{Addresses, ClusterPeer, MOST_PEER_ADDRESSES, PeerAddresses, PlacedPeer};
pub use ramp::{MainParameter, Ramp};
pub use registry::{Carried, KindEntry, Registry};
pub use requirement::{Finding, Requirement};
pub use resources::{Handle, Neighbour, Resources};
use schemars::JsonSchema;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
pub use site::{ComposeService, Context, PodAgent, Remote, SHORT_ID, Scope, Site};

use crate::Error;
use crate::address::{HostPort, Protocol, Upstream};
use crate::diagnostic::Problem;
use crate::policy::Need;
use crate::secrets::Text;
use crate::units::Quantity;

/// A fault kind. Its fields are its parameters, and their doc comments are its reference.
#[async_trait]
pub trait Kind: DeserializeOwned + JsonSchema + Send + Sync + 'static {
    const ABOUT: About;

    /// The parameters that `main_parameter` chooses from, in order of preference. The reference lists them.
    const RAMPS: &'static [&'static str] = &[];

    /// The features that the machine must have, which `squall doctor` checks.
    const REQUIRES: &'static [Requirement] = &[];

    /// The agent that the kind needs in a pod. It matters only for a kind that is `in_container`.
    const POD_AGENT: PodAgent = PodAgent::Confined;

    /// What `plan` resolved, such as a process with its start time.
    type Target: Send + 'static;

    /// The undo record that the kind's leases hold, or `()` if it takes none.
    type Undo: UndoAction;

    /// Problems that no single parameter shows.
    fn check(&self) -> Vec<Problem> {
        Vec::new()
    }

    /// Describes the fault from its parameters alone, without looking at any target.
    fn declare(&self) -> Declaration;

    /// The parameter that `ramp` moves. The fault starts at `Site::ramp`'s `from`, which may be zero, and then
    /// follows `Active::adjust`.
    fn main_parameter(&self) -> Option<MainParameter> {
        None
    }

    /// Finds the target. Changes nothing.
    async fn plan(&self, site: &Site) -> Result<Plan<Self::Target>, Error>;

    /// Returns once the fault is confirmed to be in place, unless it is gradual. Its leases are released even if it fails.
    async fn start(&self, target: Self::Target, cx: &Context) -> Result<Box<dyn Active>, Error>;
}

/// The facts that a kind declares: its entry in the reference, and all that other code may know of it.
#[derive(Clone, Copy, Debug)]
pub struct About {
    /// The kind's name: `AREA.VERB`, or one word.
    pub name: &'static str,
    pub summary: &'static str,
    /// The rule for having landed, which completes the sentence "It has landed when…".
    pub lands_when: &'static str,
    pub impact: Impact,
    pub acts_on: Surface,
    /// Whether the kind can only slow, break or stop its target. It is false if a parameter can choose where
    /// traffic or data goes, which an untrusted file may not do beside the secrets that it inherits.
    pub only_disrupts: bool,
    pub reversal: Reversal,
    /// Whether it takes `in: {container: NAME}` and `in: {pods: SELECTOR}`.
    pub in_container: bool,
    /// Parameters for a first try, as YAML keys and values.
    pub example: &'static [(&'static str, &'static str)],
}

/// How a fault is taken back.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Reversal {
    /// It lives in Squall's process, and cannot outlive it.
    InProcess,
    /// It takes a lease, which any Squall process can carry out.
    Leased,
    /// It acts once and has no undo.
    Irreversible,
    /// It acts again and again for as long as it lasts, and what it has done has no undo.
    Repeated,
}

impl Reversal {
    /// Whether the fault is made of acts that stay when it ends.
    pub fn is_final(self) -> bool {
        matches!(self, Self::Irreversible | Self::Repeated)
    }

    pub fn describe(self) -> &'static str {
        match self {
            Self::InProcess => "ends with Squall's process",
            Self::Leased => "is undone from a saved record, even after Squall is killed",
            Self::Irreversible => "acts once and cannot be undone",
            Self::Repeated => "acts again and again, and cannot be undone",
        }
    }
}

#[derive(Clone, Debug, Default)]
pub struct Declaration {
    /// What the fault does, such as `delay requests by 800ms`.
    pub summary: String,
    /// The size of its main parameter, for charts.
    pub intensity: f64,
    pub needs: Vec<Need>,
    /// The grants that the fault also needs on this machine. In a container, the container's own grant covers them.
    pub needs_on_host: Vec<Need>,
    /// The shell commands that it runs.
    pub commands: Vec<Text>,
    pub proxy: Option<ProxyUse>,
    /// What the fault acts on in that proxy.
    pub layer: Layer,
    /// The scenario's service that it acts on.
    pub service: Option<String>,
    /// Whether the fault has no undo with these parameters, although its kind can have one.
    pub acts_once: bool,
    /// Whether the fault acts again and again with these parameters, although its kind acts once.
    pub repeats: bool,
    /// Whether the fault acts through a Kubernetes cluster's API.
    pub uses_cluster: bool,
    /// Whether the fault may use the image of `--agent-image`, even without `in: {pods: …}`.
    pub uses_agent_image: bool,
    /// What is wrong with its parameters if it is to act in pods.
    pub problems_in_pods: Vec<Problem>,
    /// The peers whose addresses it expects in `Resources::peer_addresses`.
    pub cluster_peers: Vec<ClusterPeer>,
}

/// The part of a proxy's traffic that a fault acts on, which decides the protocols that the proxy may have.
#[derive(Clone, Debug, Default, PartialEq)]
pub enum Layer {
    /// The bytes of a connection, under any protocol.
    Connections,
    #[default]
    Requests,
    /// The statements of a database that has one of these protocols.
    Statements(Vec<Protocol>),
}

impl Layer {
    pub fn works_under(&self, protocol: Protocol) -> bool {
        match self {
            Self::Connections => true,
            Self::Requests => protocol == Protocol::Http,
            Self::Statements(protocols) => protocols.contains(&protocol),
        }
    }
}

/// The proxy that a fault acts through.
#[derive(Clone, Debug)]
pub enum ProxyUse {
    Named(String),
    Inline { listen: HostPort, upstream: Upstream },
}

impl ProxyUse {
    /// The name by which the running proxy is found.
    pub fn key(&self) -> String {
        match self {
            Self::Named(name) => name.clone(),
            Self::Inline { listen, .. } => listen.key(),
        }
    }
}

pub struct Plan<T = Box<dyn Any + Send>> {
    pub target: T,
    /// The target in words, one line for each thing that would be touched.
    pub targets: Vec<String>,
    /// Grants that only the resolved target shows.
    pub needs: Vec<Need>,
    /// The claims that its leases will make, so that a clash with another run is found before this one starts.
    pub claims: Vec<String>,
}

/// The prefix of each line of a plan that describes a permanent loss instead of a target.
pub const CANNOT_BE_UNDONE: &str = "cannot be undone: ";

impl<T> Plan<T> {
    /// Adds a line for each thing that the fault would do beyond any undo.
    pub fn losing(mut self, losses: impl IntoIterator<Item = String>) -> Self {
        self.targets.extend(losses.into_iter().map(|loss| format!("{CANNOT_BE_UNDONE}{loss}")));
        self
    }

    pub fn new(target: T, description: String) -> Self {
        Self { target, targets: vec![description], needs: Vec::new(), claims: Vec::new() }
    }
}

/// A fault that is in place. Dropping it lets go of whatever it holds in this process.
#[async_trait]
pub trait Active: Send {
    /// Completes the start of a gradual fault, and calls `underway` as soon as the fault first acts.
    ///
    /// If this fails or is cancelled, its effect still says what it has done.
    async fn complete(&mut self, _underway: &(dyn Fn() + Sync)) -> Result<(), Error> {
        Ok(())
    }

    /// Measures the fault, a few times a second. Returns a message if the target or the worker is gone.
    async fn observe(&mut self) -> Option<String> {
        None
    }

    /// Fetches what was measured in another process, because somebody asks for the effect as it is now.
    ///
    /// Only a kind whose `observe` does not wait for those figures needs this.
    async fn refresh(&mut self) {}

    /// Moves the main parameter, with no gap and with its counters and random streams kept.
    async fn adjust(&mut self, _value: Quantity) -> Result<(), Error> {
        Err(Error::failed("it cannot follow a ramp"))
    }

    /// Takes the last measurement and touches nothing new. The engine releases its leases next.
    async fn stop(&mut self) {}

    /// Called a few times a second once its leases are released, until it answers `Recovery::Over`.
    async fn follow_recovery(&mut self, _moment: Moment) -> Recovery {
        Recovery::Over
    }

    fn effect(&self) -> Effect;
}

/// How far a run has got, as a fault that has ended sees it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Moment {
    /// Other faults are on or still to come, and may be what keeps its target down.
    AmongFaults,
    AfterFaults,
    /// The run has nothing else to wait for.
    AfterPhases,
}

/// Whether a fault that has ended still watches what it struck.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Recovery {
    /// The fault's effect is final.
    Over,
    /// The target is healthy, but the fault will check it again later.
    Watching,
    /// The target has not recovered, for this reason, and still has time to.
    Waiting(String),
}

/// A kind with its parameters, as the engine sees it.
#[async_trait]
pub trait Fault: Send + Sync {
    fn declaration(&self) -> Declaration;
    fn ramps(&self) -> Option<MainParameter> {
        None
    }
    async fn resolve(&self, site: &Site) -> Result<Plan, Error>;
    /// Starts the fault. `target` is the one that `resolve` returned.
    async fn inject(&self, target: Box<dyn Any + Send>, cx: &Context) -> Result<Box<dyn Active>, Error>;
}

#[async_trait]
impl<K: Kind> Fault for K {
    fn declaration(&self) -> Declaration {
        self.declare()
    }

    fn ramps(&self) -> Option<MainParameter> {
        self.main_parameter()
    }

    async fn resolve(&self, site: &Site) -> Result<Plan, Error> {
        let Plan { target, targets, needs, claims } = self.plan(site).await?;
        Ok(Plan { target: Box::new(target), targets, needs, claims })
    }

    async fn inject(&self, target: Box<dyn Any + Send>, cx: &Context) -> Result<Box<dyn Active>, Error> {
        self.start(own_target(target)?, cx).await
    }
}

fn own_target<T: 'static>(target: Box<dyn Any + Send>) -> Result<T, Error> {
    target.downcast().map(|target| *target).map_err(|_| Error::failed("it got another fault's plan"))
}
