//! Finds out what the kernel has by using it, in a network namespace that ends with the trial.

use std::time::Duration;

use super::device::{Device, fresh_name};
use super::qdisc::Qdisc;
use super::{FORWARDING, IFB, KernelError, qdisc};
use crate::linux::net::namespace::NetNamespace;
use crate::linux::net::nft::{Family, Hook, Rule, Ruleset};
use crate::params::shape::Wait;

const NAMESPACE: &str = "a network namespace of its own";

/// Tries everything that shaping with the qdisc `kind` needs, which is `tbf` or `netem`.
pub(super) fn trial(kind: &str) -> Result<(), KernelError> {
    let qdisc = match kind {
        "tbf" => Qdisc::tbf(1 << 20, 1500),
        _ => Qdisc::netem(Wait { delay: Duration::from_millis(1), ..Wait::default() }, false, false),
    };
    let inside = move |netns: &NetNamespace| {
        let device = Device::make(netns, &fresh_name(), "trial").map_err(KernelError::at(IFB))?;
        device.install(&qdisc).map_err(KernelError::at(&qdisc::feature(qdisc.kind)))?;
        let mut ruleset = Ruleset::new();
        let forward = Rule::default().forward_to(device.index);
        ruleset.chain(Family::Netdev, "trial", Some(Hook::Egress("lo", 0)), [forward]);
        ruleset.install(netns).map(drop).map_err(KernelError::at(FORWARDING))
    };
    NetNamespace::in_scratch_namespace(inside).map_err(KernelError::at(NAMESPACE))?
}
