//! Turns a choice of packets into chains. What is spared comes first, and all of it takes effect at once.
//!
//! Packets are chosen at the input and output hooks, where they have the addresses that programs see.
//! Those that are only forwarded never come there.

use std::time::{Duration, SystemTime};

use squall_core::fault::Addresses;

use super::diversion::ADDED_BY_A_PROXY;
use super::kubelet::KubeletWatch;
use super::namespace::Interface;
use super::nft::{Cmp, End, Family, Hook, Meta, Rule, Ruleset};
use crate::params::address::{Network, Ports};

/// The ICMPv6 types of router and neighbour discovery, without which IPv6 would lose peers that were not chosen.
const DISCOVERY: [u8; 2] = [133, 137];
/// The hooks' priority, which is outside address translation: that is at -100 on the way out and 100 on the way in.
const PRIORITY: i32 = 300;

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Flow {
    In,
    Out,
}

impl Flow {
    /// The chain that gets the chosen packets.
    pub(crate) fn chain(self) -> &'static str {
        match self {
            Self::In => "chosen-in",
            Self::Out => "chosen-out",
        }
    }
}

/// Where a fault acts on the packets that were chosen.
#[derive(Clone, Copy)]
pub(crate) enum Stage {
    Hook,
    Device,
}

pub(crate) struct Filter {
    pub(crate) flows: Vec<Flow>,
    /// The affected interfaces, as they were when the fault was planned.
    pub(crate) interfaces: Vec<Interface>,
    pub(crate) is_one_interface: bool,
    /// The peers to affect whose addresses are fixed. With none, and no `followed`, any peer is affected.
    pub(crate) peers: Vec<Network>,
    /// The present addresses of the peers whose addresses change. An empty set matches no packet.
    pub(crate) followed: Option<Addresses>,
    /// The ports to affect. An empty list means any packet.
    pub(crate) ports: Vec<Ports>,
    pub(crate) spared_peers: Vec<Network>,
    pub(crate) spared_ports: Vec<Ports>,
    /// The time after which the kernel stops matching packets by itself.
    pub(crate) term: Option<Duration>,
    pub(crate) kubelet: KubeletWatch,
}

/// Linux gives loopback this index in every namespace.
pub(crate) const LOOPBACK: u32 = 1;

impl Filter {
    /// Adds the chains that lead the chosen packets of one way to `actions`, in the chain `way.chain()`.
    ///
    /// In a device's family the first chain, `in` or `out`, has no hook: the caller sends packets to it.
    pub(crate) fn add_chains(
        &self,
        ruleset: &mut Ruleset,
        family: Family,
        flow: Flow,
        stage: Stage,
        actions: Vec<Rule>,
    ) {
        let (name, hook, interface, far_end) = match flow {
            Flow::In => ("in", Hook::Input(PRIORITY), Meta::InInterface, End::Source),
            Flow::Out => ("out", Hook::Output(-PRIORITY), Meta::OutInterface, End::Destination),
        };
        let with_peer = |peer: &Network| Rule::default().address(far_end, peer.address, peer.bits);
        let other_interfaces = match self.interfaces.as_slice() {
            [only] if self.is_one_interface => {
                Some(Rule::default().meta(interface, Cmp::Unequal, only.index))
            }
            all if all.iter().any(|each| each.is_loopback) => None,
            _ => Some(Rule::default().meta(interface, Cmp::Equal, LOOPBACK)),
        };
        // A hook has already had the packets of a proxy's client. Those never get to a real device, and the proxy's do.
        let of_a_proxy = match stage {
            Stage::Hook => Rule::default(),
            Stage::Device => Rule::default().meta(interface, Cmp::Equal, LOOPBACK),
        };
        let spared = (self.term.map(|term| Rule::default().after(SystemTime::now() + term)).into_iter())
            .chain(other_interfaces)
            .chain([of_a_proxy.mark_in(ADDED_BY_A_PROXY)])
            .chain([Rule::default().icmp_type(libc::IPPROTO_ICMPV6, DISCOVERY)])
            .chain(with_ports(&self.spared_ports))
            .chain(self.spared_peers.iter().map(with_peer));
        let by_port = format!("ports-{name}");
        if self.flows.first() == Some(&flow) {
            self.kubelet.watch_arrivals(ruleset);
        }
        let tally = self.kubelet.add_chains(ruleset, family, flow);
        ruleset.chain(family, flow.chain(), None, tally.into_iter().chain(actions));
        ruleset.chain(family, &by_port, None, any_of(with_ports(&self.ports).collect(), flow.chain()));
        let mut peers: Vec<Rule> = self.peers.iter().map(with_peer).collect();
        if let Some(addresses) = &self.followed {
            peers.extend(ruleset.address_tests(family, far_end, addresses));
        }
        let by_peer = any_of(peers, &by_port);
        ruleset.chain(
            family,
            name,
            (family == Family::Inet).then_some(hook),
            spared.map(Rule::pass).chain(by_peer),
        );
    }
}

fn with_ports(list: &[Ports]) -> impl Iterator<Item = Rule> {
    let places = [libc::IPPROTO_TCP, libc::IPPROTO_UDP]
        .map(|protocol| [(protocol, End::Source), (protocol, End::Destination)]);
    list.iter().flat_map(move |ports| {
        places
            .into_iter()
            .flatten()
            .map(|(protocol, end)| Rule::default().transport(protocol).port(end, ports.0))
    })
}

/// Rules that send a packet to `chain` if it passes any of the tests. With no test, every packet goes there.
fn any_of(tests: Vec<Rule>, chain: &str) -> impl Iterator<Item = Rule> {
    let tests = if tests.is_empty() { vec![Rule::default()] } else { tests };
    tests.into_iter().map(|test| test.go_to(chain))
}
