//! Tells what this kernel can do for network faults by trying it, in a namespace that nothing else uses.

use rustix::thread::CapabilitySet;
use squall_core::fault::Finding;
use squall_core::{Error, failed};

use super::dropping::OWNER_TABLES;
use super::namespace::NetNamespace;
use super::nft::{Family, Hook, Rule, Ruleset};
use super::{delaying, shaping};
use crate::linux::requirements::has_capabilities;

const UNTRIED: &str = "may work: without CAP_SYS_ADMIN the kernel could not be tried";

pub(crate) fn firewall() -> Finding {
    if !has_capabilities(CapabilitySet::NET_ADMIN) {
        return Err(failed!("needs root, or CAP_NET_ADMIN"));
    }
    let trial = NetNamespace::in_scratch_namespace(|netns| {
        let mut ruleset = Ruleset::new();
        ruleset.chain(
            Family::Inet,
            "trial",
            Some(Hook::Input(0)),
            [Rule::default().chance(50.0).count().discard()],
        );
        ruleset.install(netns).is_ok()
    });
    match trial {
        Ok(true) => Ok("works".to_owned()),
        Ok(false) => Err(failed!("needs a kernel with {OWNER_TABLES}")),
        Err(_) => Err(Error::failed(UNTRIED)),
    }
}

pub(crate) fn qdisc(kind: &str) -> Finding {
    shaping::support(kind).map(|()| "works".to_owned())
}

pub(crate) fn delay() -> Finding {
    qdisc("netem").or_else(|lack| match NetNamespace::in_scratch_namespace(delaying::try_out) {
        Ok(Ok(())) => Ok(format!("works through a packet queue, since {}", lack.message)),
        _ => Err(failed!("needs a kernel with {}", delaying::FEATURE)),
    })
}
