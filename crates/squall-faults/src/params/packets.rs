//! The parameters that choose a network fault's packets.

use std::fmt;

use schemars::JsonSchema;
use serde::Deserialize;
use squall_core::diagnostic::Problem;
use squall_core::document::OneOrMany;
use squall_core::fault::Declaration;
use squall_core::policy::Need;

use super::address::{Exclusion, Network, Ports};
use super::peer::Peer;

/// The most entries of each list, since all of a fault's rules go to the kernel in one message.
const MOST_ENTRIES: usize = 32;
/// The most bytes that the kernel can look for in a packet.
pub(crate) const LONGEST_TEXT: usize = 128;

#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Packets {
    /// Affect only the packets to or from these peers: addresses, blocks such as `10.0.0.0/24`, names of containers or Compose services, and in pods `{service: NAME}` or `{pods: SELECTOR}`. Default: any peer.
    pub(crate) peers: Option<OneOrMany<Peer>>,
    /// Affect only the TCP and UDP packets that have one of these ports at either end, such as `5432` or `8000-8100`. Default: any packet.
    pub(crate) ports: Option<OneOrMany<Ports>>,
    /// Affect only the packets of these protocols: `tcp`, `udp` or `icmp`, which includes ICMPv6. Default: any protocol.
    pub(crate) protocol: Option<OneOrMany<Protocol>>,
    /// Affect only the packets whose source is one of these addresses or blocks, whichever way they go. Default: any source.
    pub(crate) sources: Option<OneOrMany<Network>>,
    /// Affect only the packets whose destination is one of these addresses or blocks, whichever way they go. Default: any destination.
    pub(crate) destinations: Option<OneOrMany<Network>>,
    /// Affect only the TCP and UDP packets that come from one of these ports or ranges. Default: any packet.
    pub(crate) source_ports: Option<OneOrMany<Ports>>,
    /// Affect only the TCP and UDP packets that go to one of these ports or ranges. Default: any packet.
    pub(crate) destination_ports: Option<OneOrMany<Ports>>,
    /// Let a packet match `sourcePorts` or `destinationPorts`, instead of both.
    #[serde(default)]
    pub(crate) either_port: bool,
    /// The peers and ports to leave alone. The SSH port is always left alone, unless a list of ports names it.
    pub(crate) exclude: Option<OneOrMany<Exclusion>>,
    /// Affect only this network interface. Default: all interfaces. Loopback is then included only if `peers` has a loopback address, or if packets are chosen by port, source or destination without `peers`.
    pub(crate) interface: Option<String>,
    /// The direction of the packets to affect: `in`, `out` or `both`. Default: `both` for `net.partition`, and `out` for the other kinds.
    pub(crate) direction: Option<Direction>,
}

#[derive(Clone, Copy, PartialEq, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub(crate) enum Direction {
    In,
    Out,
    Both,
}

#[derive(Clone, Copy, PartialEq, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
#[schemars(rename = "IpProtocol")]
pub(crate) enum Protocol {
    Tcp,
    Udp,
    Icmp,
}

impl fmt::Display for Protocol {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Tcp => "TCP",
            Self::Udp => "UDP",
            Self::Icmp => "ICMP",
        })
    }
}

pub(crate) fn each<T>(list: &Option<OneOrMany<T>>) -> &[T] {
    list.as_ref().map_or(&[], |list| &list.0)
}

pub(crate) fn listed(items: &[impl ToString]) -> Option<String> {
    (!items.is_empty()).then(|| items.iter().map(ToString::to_string).collect::<Vec<_>>().join(", "))
}

impl Packets {
    pub(crate) fn check(&self) -> Vec<Problem> {
        let lengths = [
            ("peers", each(&self.peers).len()),
            ("ports", each(&self.ports).len()),
            ("protocol", each(&self.protocol).len()),
            ("sources", each(&self.sources).len()),
            ("destinations", each(&self.destinations).len()),
            ("sourcePorts", each(&self.source_ports).len()),
            ("destinationPorts", each(&self.destination_ports).len()),
            ("exclude", each(&self.exclude).len()),
        ];
        let help = format!("the limit is {MOST_ENTRIES}; use blocks and ranges");
        let too_long = lengths.into_iter().filter(|(_, length)| *length > MOST_ENTRIES);
        let mut problems: Vec<_> = too_long
            .map(|(key, _)| Problem::new(key, format!("`{key}` has too many entries"), &help))
            .collect();
        if self.has_ports() && each(&self.protocol).contains(&Protocol::Icmp) {
            let help = "leave out the ports, or choose `tcp` or `udp`";
            problems.push(Problem::new("protocol", "ICMP has no ports, so none of it would be chosen", help));
        }
        if self.either_port && (self.source_ports.is_none() || self.destination_ports.is_none()) {
            let message = "`eitherPort` needs both `sourcePorts` and `destinationPorts`";
            problems.push(Problem::new("eitherPort", message, "give both, or remove it"));
        }
        problems
    }

    pub(crate) fn has_ports(&self) -> bool {
        self.ports.is_some() || self.source_ports.is_some() || self.destination_ports.is_some()
    }

    /// The chosen packets in words, such as `packets to 10.0.0.1 on port 5432`.
    pub(crate) fn describe(&self, default: Direction) -> String {
        let (alone, before_peers) = match self.direction.unwrap_or(default) {
            Direction::In => ("incoming packets", "packets from"),
            Direction::Out => ("outgoing packets", "packets to"),
            Direction::Both => ("packets both ways", "packets to and from"),
        };
        let words = [
            Some(
                listed(each(&self.peers)).map_or(alone.to_owned(), |peers| format!("{before_peers} {peers}")),
            ),
            listed(each(&self.ports)).map(|ports| format!("on port {ports}")),
            listed(each(&self.sources)).map(|sources| format!("from {sources}")),
            listed(each(&self.destinations)).map(|destinations| format!("to {destinations}")),
            listed(each(&self.source_ports)).map(|ports| format!("from port {ports}")),
            self.either_port.then(|| "or".to_owned()),
            listed(each(&self.destination_ports)).map(|ports| format!("to port {ports}")),
            listed(each(&self.protocol)).map(|protocols| format!("over {protocols}")),
            self.interface.as_ref().map(|name| format!("through {name}")),
        ];
        words.into_iter().flatten().collect::<Vec<_>>().join(" ")
    }

    /// Like `declare`, and also lists the peers that are in a cluster and those that cannot be used in a pod.
    pub(crate) fn declaration(&self, summary: String, intensity: f64) -> Declaration {
        let spared = each(&self.exclude).iter().filter_map(|exclusion| match exclusion {
            Exclusion::Peer(peer) => Some(("exclude", peer)),
            Exclusion::Ports(_) => None,
        });
        let peers = each(&self.peers).iter().map(|peer| ("peers", peer)).chain(spared);
        let problems = peers.filter_map(|(key, peer)| {
            let help = match key {
                "peers" => "write `{service: NAME}` or `{pods: SELECTOR}`",
                _ => "give an address, a block or a port",
            };
            let message = format!("a fault in pods cannot look up {peer}");
            matches!(peer, Peer::Named(_) | Peer::Compose(_)).then(|| Problem::new(key, message, help))
        });
        let cluster_peers = each(&self.peers).iter().filter_map(|peer| match peer {
            Peer::Cluster(peer) => Some(peer.clone()),
            _ => None,
        });
        Declaration {
            problems_in_pods: problems.collect(),
            cluster_peers: cluster_peers.collect(),
            ..Self::declare(summary, intensity)
        }
    }

    pub(crate) fn declare(summary: String, intensity: f64) -> Declaration {
        Declaration { summary, intensity, needs_on_host: vec![consent()], ..Declaration::default() }
    }
}

/// The consent needed to change the network of the machine itself.
pub(crate) fn consent() -> Need {
    Need::Consent("change a whole machine's network".to_owned())
}
