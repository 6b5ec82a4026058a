//! Turns a choice of packets into chains. What is spared comes first, and all of it takes effect at once.
//!
//! Packets are chosen at the input and output hooks, where they have the addresses that programs see.
//! Those that are only forwarded never come there.

use std::time::{Duration, SystemTime};

use squall_core::fault::Addresses;

use super::delaying::{RANKS, RESCUED, sent_on};
use super::diversion::ADDED_BY_A_PROXY;
use super::kubelet::KubeletWatch;
use super::namespace::Interface;
use super::nft::{Cmp, End, Family, Hook, Meta, Rule, Ruleset};
use super::session::SshSession;
use crate::params::address::{Network, Ports};
use crate::params::packets::Protocol;

/// The ICMPv6 types of router and neighbour discovery, without which IPv6 would lose peers that were not chosen.
const DISCOVERY: [u8; 2] = [133, 137];
/// The hooks' priority, which is outside address translation: that is at -100 on the way out and 100 on the way in.
const PRIORITY: i32 = 300;
/// The priority of the hook that follows the outgoing queues of all ranks.
pub(super) const AFTER_QUEUES: i32 = -PRIORITY - 1;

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
    /// In the packet queue of the delay that has this rank.
    Queue {
        rank: u16,
    },
    Device,
}

impl Stage {
    /// The hook at which the packets are chosen.
    ///
    /// A queue may replace an outgoing packet by a copy, which passes all hooks anew. A fault that drops at the hook acts
    /// before the queues, on the original, and one that marks packets for a device acts after them, on the copy.
    /// Incoming packets get to the queues last.
    fn hook(self, flow: Flow) -> Hook<'static> {
        let first_queue = AFTER_QUEUES - i32::from(RANKS);
        match (flow, self) {
            (Flow::In, Self::Queue { rank }) => Hook::Input(PRIORITY + 1 + i32::from(rank)),
            (Flow::In, _) => Hook::Input(PRIORITY),
            (Flow::Out, Self::Hook) => Hook::Output(first_queue - 1),
            (Flow::Out, Self::Queue { rank }) => Hook::Output(first_queue + i32::from(rank)),
            (Flow::Out, Self::Device) => Hook::Output(-PRIORITY),
        }
    }

    /// The tests for the copies of packets that this stage has had already.
    fn repeats(self, flow: Flow) -> impl Iterator<Item = Rule> {
        let lowest_later_rank = match (flow, self) {
            (Flow::Out, Self::Hook) => Some(0),
            (Flow::Out, Self::Queue { rank }) => Some(rank),
            _ => None,
        };
        let outgoing = lowest_later_rank
            .map(|rank| Rule::default().meta_in(Meta::Priority, sent_on(rank)..sent_on(RANKS)));
        outgoing.into_iter().chain([Rule::default().meta(Meta::Priority, Cmp::Equal, RESCUED)])
    }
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
    pub(crate) sources: Vec<Network>,
    pub(crate) destinations: Vec<Network>,
    pub(crate) protocols: Vec<Protocol>,
    /// Lists of ports, in each of which a packet must match an entry. Here as above, an empty list means any packet.
    pub(crate) ports: Vec<Vec<(End, Ports)>>,
    /// The text that a packet must contain.
    pub(crate) text: Option<String>,
    pub(crate) spared_peers: Vec<Network>,
    pub(crate) spared_ports: Vec<(End, Ports)>,
    pub(crate) session: Option<SshSession>,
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
        let (name, interface, far_end) = match flow {
            Flow::In => ("in", Meta::InInterface, End::Source),
            Flow::Out => ("out", Meta::OutInterface, End::Destination),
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
            Stage::Hook | Stage::Queue { .. } => Rule::default(),
            Stage::Device => Rule::default().meta(interface, Cmp::Equal, LOOPBACK),
        };
        let spared = (self.term.map(|term| Rule::default().after(SystemTime::now() + term)).into_iter())
            .chain(other_interfaces)
            .chain([of_a_proxy.mark_in(ADDED_BY_A_PROXY)])
            .chain([Rule::default().icmp_type(libc::IPPROTO_ICMPV6, DISCOVERY)])
            .chain(stage.repeats(flow))
            .chain(self.session.into_iter().flat_map(SshSession::tests))
            .chain(with_ports(&self.spared_ports))
            .chain(self.spared_peers.iter().map(with_peer));
        if self.flows.first() == Some(&flow) {
            self.kubelet.watch_arrivals(ruleset);
        }
        let tally = self.kubelet.add_chains(ruleset, family, flow);
        ruleset.chain(family, flow.chain(), None, tally.into_iter().chain(actions));
        let mut next = flow.chain().to_owned();
        for (step, tests) in self.conditions().filter(|tests| !tests.is_empty()).enumerate() {
            let chain = format!("{name}-condition-{step}");
            ruleset.chain(family, &chain, None, any_of(tests, &next));
            next = chain;
        }
        let mut peers: Vec<Rule> = self.peers.iter().map(with_peer).collect();
        if let Some(addresses) = &self.followed {
            peers.extend(ruleset.address_tests(family, far_end, addresses));
        }
        let hook = (family == Family::Inet).then(|| stage.hook(flow));
        ruleset.chain(family, name, hook, spared.map(Rule::pass).chain(any_of(peers, &next)));
    }

    /// What a packet must meet besides its peer, each as tests of which one must hold. The kernel tries the last first,
    /// so the search for text is left to the fewest packets.
    fn conditions(&self) -> impl Iterator<Item = Vec<Rule>> {
        let any = Rule::default;
        let at = |end, list: &[Network]| {
            list.iter().map(|each| any().address(end, each.address, each.bits)).collect()
        };
        let numbers = self.protocols.iter().flat_map(|protocol| match protocol {
            Protocol::Tcp => [libc::IPPROTO_TCP].as_slice(),
            Protocol::Udp => &[libc::IPPROTO_UDP],
            Protocol::Icmp => &[libc::IPPROTO_ICMP, libc::IPPROTO_ICMPV6],
        });
        let conditions: [Vec<Rule>; 4] = [
            self.text.iter().map(|text| any().contains(text.as_bytes())).collect(),
            numbers.map(|number| any().transport(*number)).collect(),
            at(End::Source, &self.sources),
            at(End::Destination, &self.destinations),
        ];
        conditions.into_iter().chain(self.ports.iter().map(|list| with_ports(list).collect()))
    }
}

fn with_ports(list: &[(End, Ports)]) -> impl Iterator<Item = Rule> {
    list.iter().flat_map(|(end, ports)| {
        [libc::IPPROTO_TCP, libc::IPPROTO_UDP]
            .map(|protocol| Rule::default().transport(protocol).port(*end, ports.0))
    })
}

/// Rules that send a packet to `chain` if it passes any of the tests. With no test, every packet goes there.
fn any_of(tests: Vec<Rule>, chain: &str) -> impl Iterator<Item = Rule> {
    let tests = if tests.is_empty() { vec![Rule::default()] } else { tests };
    tests.into_iter().map(|test| test.go_to(chain))
}
