//! Finds out what the kernel has by using it, in a network namespace that ends with the trial.

use std::time::Duration;

use super::device::{Device, fresh_name};
use super::qdisc::{self, Qdisc};
use super::{FORWARDING, IFB, Setback};
use crate::linux::net::nft::{Draft, Family, Hook, Rule};
use crate::linux::net::stack::Stack;

const NAMESPACE: &str = "a network namespace of its own";

/// `kind` is `tbf` or `netem`.
pub(super) fn trial(kind: &str) -> Result<(), Setback> {
    let qdisc = match kind {
        "tbf" => Qdisc::tbf(1 << 20, 1500),
        _ => Qdisc::netem(Duration::from_millis(1), Duration::ZERO, false, false),
    };
    let inside = move |stack: &Stack| {
        let device = Device::make(stack, &fresh_name(), "trial").map_err(Setback::at(IFB))?;
        device.install(&qdisc).map_err(Setback::at(&qdisc::feature(qdisc.kind)))?;
        let mut draft = Draft::new();
        let forward = Rule::default().forward_to(device.index);
        draft.chain(Family::Netdev, "trial", Some(Hook::Egress("lo", 0)), [forward]);
        draft.install(stack).map(drop).map_err(Setback::at(FORWARDING))
    };
    Stack::in_a_throwaway(inside).map_err(Setback::at(NAMESPACE))?
}
