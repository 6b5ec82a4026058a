//! What a fault is told about where and how it runs.

use std::path::PathBuf;
use std::time::Duration;

use schemars::JsonSchema;
use serde::Deserialize;

use super::{Leases, Ramp, Resources};
use crate::pods::PodSelector;
use crate::secrets::Redactor;

/// Where a fault acts. The default is this machine.
#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize, JsonSchema)]
pub struct Scope {
    /// The container to act in. With `pods` it is one of each pod's, by default the first.
    pub container: Option<String>,
    /// The Kubernetes pods to act in.
    pub pods: Option<PodSelector>,
}

/// What it takes to carry a kind into a pod.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum PodAgent {
    /// The pod's network and the container's processes are enough.
    Confined,
    /// It joins the container's cgroups.
    Privileged,
    /// It cannot be done, for this reason.
    Impossible(&'static str),
}

/// What `plan` may look at. It offers no way to take a lease, and so none to change anything.
#[derive(Clone, Default)]
pub struct Site {
    pub scope: Scope,
    /// The scenario's folder, against which relative paths are resolved.
    pub folder: PathBuf,
    /// How long the engine means to keep the fault, if it has an end.
    pub duration: Option<Duration>,
    /// How the engine means to move its main parameter.
    pub ramp: Option<Ramp>,
    /// The PIDs that a person has named, which settle a selector that matches too many.
    pub allowed_pids: Vec<i32>,
    pub resources: Resources,
}

/// What `start` is given.
#[derive(Clone)]
pub struct Context {
    pub site: Site,
    /// This fault's own random seed, derived from the run's.
    pub seed: u64,
    pub leases: Leases,
    /// For output that a fault quotes in an error.
    pub redactor: Redactor,
}

impl Context {
    /// A seed for the numbered stream of `seed`, unrelated to its neighbours (SplitMix64's mixer).
    pub fn derive_seed(seed: u64, stream: usize) -> u64 {
        let mut mixed = seed.wrapping_add((stream as u64 + 1).wrapping_mul(0x9e37_79b9_7f4a_7c15));
        mixed = (mixed ^ (mixed >> 30)).wrapping_mul(0xbf58_476d_1ce4_e5b9);
        mixed = (mixed ^ (mixed >> 27)).wrapping_mul(0x94d0_49bb_1331_11eb);
        mixed ^ (mixed >> 31)
    }
}
