//! The kernel sends a packet through only one ifb device, so two faults may not choose the same one.
//!
//! Each device's alias says what its fault chooses. A fault sets its own before it reads the others'.

use std::net::IpAddr;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use squall_core::Error;
use squall_os::wait_until;

use super::device::aliases;
use crate::linux::net::filter::{Filter, Flow, LOOPBACK};
use crate::linux::net::target::PacketTarget;
use crate::params::address::Network;

const TAG: &str = "squall ";
pub(super) const ENDED: &str = "squall (ended)";
const LONGEST_ALIAS: usize = 255;
/// How long to wait for a conflicting fault, which may be ending just as this one starts.
const PATIENCE: Duration = Duration::from_secs(1);

/// The packets that a fault may match. No `peers` means any peer. Ports are left out, since each packet has two.
#[derive(Serialize, Deserialize)]
struct PacketScope {
    incoming: bool,
    loopback: bool,
    interface: Option<u32>,
    peers: Vec<(IpAddr, u8)>,
}

impl PacketScope {
    fn of(filter: &Filter, flow: Flow) -> Self {
        let followed = filter.followed.iter().flatten().map(|address| Network::from(*address));
        Self {
            incoming: flow == Flow::In,
            loopback: filter.interfaces.iter().any(|each| each.index == LOOPBACK),
            interface: filter.interfaces.first().filter(|_| filter.is_one_interface).map(|only| only.index),
            peers: filter
                .peers
                .iter()
                .copied()
                .chain(followed)
                .map(|peer| (peer.address, peer.bits))
                .collect(),
        }
    }

    fn meets(&self, other: &Self) -> bool {
        if self.incoming != other.incoming {
            return self.loopback && other.loopback;
        }
        let shares_a_peer = self.peers.iter().any(|one| other.peers.iter().any(|two| overlap(*one, *two)));
        self.interface.zip(other.interface).is_none_or(|(one, two)| one == two)
            && (self.peers.is_empty() || other.peers.is_empty() || shares_a_peer)
    }
}

fn overlap((one, one_bits): (IpAddr, u8), (two, two_bits): (IpAddr, u8)) -> bool {
    let common = match (one, two) {
        (IpAddr::V4(one), IpAddr::V4(two)) => (one.to_bits() ^ two.to_bits()).leading_zeros(),
        (IpAddr::V6(one), IpAddr::V6(two)) => (one.to_bits() ^ two.to_bits()).leading_zeros(),
        _ => return false,
    };
    common >= one_bits.min(two_bits).into()
}

/// The alias that announces a fault's scope. If its peers do not fit, the alias stands for any peer.
pub(super) fn alias(filter: &Filter, flow: Flow) -> String {
    let write = |reach: &PacketScope| format!("{TAG}{}", serde_json::json!(reach));
    let reach = PacketScope::of(filter, flow);
    Some(write(&reach))
        .filter(|alias| alias.len() <= LONGEST_ALIAS)
        .unwrap_or_else(|| write(&PacketScope { peers: Vec::new(), ..reach }))
}

/// Fails if a device other than `ours` may be getting the same packets.
pub(super) async fn wait_until_free(
    PacketTarget { netns, filter, .. }: &PacketTarget,
    ours: &[String],
) -> Result<(), Error> {
    let is_in_the_way = |alias: &str| {
        let theirs =
            alias.strip_prefix(TAG).and_then(|reach| serde_json::from_str::<PacketScope>(reach).ok());
        theirs.is_some_and(|theirs| {
            filter.flows.iter().any(|flow| PacketScope::of(filter, *flow).meets(&theirs))
        })
    };
    let mut conflict = None;
    let is_free = || {
        conflict =
            aliases(netns)?.into_iter().find(|(name, alias)| !ours.contains(name) && is_in_the_way(alias));
        Ok(conflict.is_none())
    };
    wait_until(PATIENCE, is_free).await.map_err(|error| netns.explain("netlink", &error))?;
    let Some((name, _)) = conflict else { return Ok(()) };
    Err( Error::refused(format!("another fault already shapes these packets of {}, through the device `{name}`", netns.describe())).with_help("give the two different peers, interfaces or directions; if that fault's run has died, run `squall recover`"))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn outgoing(address: &str, bits: u8) -> PacketScope {
        PacketScope {
            incoming: false,
            loopback: false,
            interface: None,
            peers: vec![(address.parse().unwrap(), bits)],
        }
    }

    #[test]
    fn two_faults_conflict_only_if_one_packet_can_match_both() {
        let block = outgoing("10.0.0.0", 24);
        assert!(block.meets(&outgoing("10.0.0.7", 32)));
        assert!(!block.meets(&outgoing("10.0.1.7", 32)));
        assert!(!block.meets(&outgoing("::", 0)));
        assert!(block.meets(&PacketScope { peers: Vec::new(), ..outgoing("::", 0) }));
        assert!(!block.meets(&PacketScope { incoming: true, ..outgoing("10.0.0.0", 24) }));
    }
}
