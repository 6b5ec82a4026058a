//! The kernel sends a packet through only one ifb device, so two faults may not choose the same one.
//!
//! Each device's alias says what its fault chooses. A fault sets its own before it reads the others'.

use std::net::IpAddr;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use squall_os::wait_until;

use super::device::aliases;
use crate::linux::net::filter::{Filter, LOOPBACK, Way};
use crate::linux::net::packets::Chosen;
use squall_core::Error;

const TAG: &str = "squall ";
pub(super) const ENDED: &str = "squall (ended)";
const LONGEST_ALIAS: usize = 255;
/// For a fault that ends just as this one starts.
const PATIENCE: Duration = Duration::from_secs(1);

/// An empty list means any. Ports tell nothing apart, since a packet has two.
#[derive(Serialize, Deserialize)]
struct Reach {
    incoming: bool,
    loopback: bool,
    interface: Option<u32>,
    peers: Vec<(IpAddr, u8)>,
}

impl Reach {
    fn of(filter: &Filter, way: Way) -> Self {
        Self {
            incoming: way == Way::In,
            loopback: filter.interfaces.iter().any(|each| each.index == LOOPBACK),
            interface: filter.interfaces.first().filter(|_| filter.is_one_interface).map(|only| only.index),
            peers: filter.peers.iter().map(|peer| (peer.address, peer.bits)).collect(),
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

/// With more peers than an alias holds, it stands for any peer.
pub(super) fn alias(filter: &Filter, way: Way) -> String {
    let write = |reach: &Reach| format!("{TAG}{}", serde_json::json!(reach));
    let reach = Reach::of(filter, way);
    Some(write(&reach))
        .filter(|alias| alias.len() <= LONGEST_ALIAS)
        .unwrap_or_else(|| write(&Reach { peers: Vec::new(), ..reach }))
}

/// Fails if a device other than `ours` may be getting the same packets.
pub(super) async fn wait_out(Chosen { stack, filter }: &Chosen, ours: &[String]) -> Result<(), Error> {
    let is_in_the_way = |alias: &str| {
        let theirs = alias.strip_prefix(TAG).and_then(|reach| serde_json::from_str::<Reach>(reach).ok());
        theirs.is_some_and(|theirs| filter.ways.iter().any(|way| Reach::of(filter, *way).meets(&theirs)))
    };
    let mut rival = None;
    let is_free = || {
        rival =
            aliases(stack)?.into_iter().find(|(name, alias)| !ours.contains(name) && is_in_the_way(alias));
        Ok(rival.is_none())
    };
    wait_until(PATIENCE, is_free).await.map_err(|error| stack.explain("netlink", &error))?;
    let Some((name, _)) = rival else { return Ok(()) };
    Err(Error::refused(format!(
        "another fault already shapes these packets of {}, through the device `{name}`\n\
         help: give the two different peers, interfaces or directions; if that fault's run has died, run `squall recover`",
        stack.describe()
    )))
}
