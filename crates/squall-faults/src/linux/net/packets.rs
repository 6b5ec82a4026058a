//! The parameters that choose a network fault's packets, and what they come to where it acts.

use std::time::Duration;

use schemars::JsonSchema;
use serde::Deserialize;
use squall_core::diagnostic::Problem;
use squall_core::document::OneOrMany;
use squall_core::fault::{Declaration, Plan, Site};
use squall_core::words::{quote, suggest};
use squall_core::{Error, ErrorKind};

use super::address::{Exclusion, Network, Peer, Ports};
use super::filter::{Filter, Way};
use super::stack::{Stack, consent};
use crate::docker::engine::Engine;
use crate::linux::container::Container;

/// All of a fault's rules go to the kernel in one message.
const MOST_ENTRIES: usize = 32;
const SSH: u16 = 22;
/// How long after its time the kernel ends a fault by itself, in case its runner is frozen.
pub(super) const GRACE: Duration = Duration::from_secs(5);

#[derive(Deserialize, JsonSchema)]
pub(super) struct Packets {
    /// Only packets to or from these: addresses, blocks such as `10.0.0.0/24`, or containers. Default: any.
    peers: Option<OneOrMany<Peer>>,
    /// Only TCP and UDP packets with one of these ports at either end, such as `5432` or `8000-8100`. Default: any packet.
    ports: Option<OneOrMany<Ports>>,
    /// Peers and ports to leave alone. SSH is left alone unless `ports` names it.
    exclude: Option<OneOrMany<Exclusion>>,
    /// Only this interface. Default: all, but loopback only if `peers` or `ports` may mean it.
    interface: Option<String>,
    /// Packets that come `in`, go `out`, or `both`. Default: both for a partition, and otherwise out.
    direction: Option<Direction>,
}

#[derive(Clone, Copy, PartialEq, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub(super) enum Direction {
    In,
    Out,
    Both,
}

/// The chosen packets of one network namespace.
pub(crate) struct Chosen {
    pub(super) stack: Stack,
    pub(super) filter: Filter,
}

fn each<T>(list: &Option<OneOrMany<T>>) -> &[T] {
    list.as_ref().map_or(&[], |list| &list.0)
}

fn listed(items: &[impl ToString]) -> Option<String> {
    (!items.is_empty()).then(|| items.iter().map(ToString::to_string).collect::<Vec<_>>().join(", "))
}

impl Packets {
    pub(super) fn check(&self) -> Vec<Problem> {
        let lengths = [
            ("peers", each(&self.peers).len()),
            ("ports", each(&self.ports).len()),
            ("exclude", each(&self.exclude).len()),
        ];
        let help = format!("the limit is {MOST_ENTRIES}; use blocks and ranges");
        let too_long = lengths.into_iter().filter(|(_, length)| *length > MOST_ENTRIES);
        too_long.map(|(key, _)| Problem::new(key, format!("`{key}` has too many entries"), &help)).collect()
    }

    /// Such as `packets to 10.0.0.1 on port 5432`.
    pub(super) fn describe(&self, default: Direction) -> String {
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
            self.interface.as_ref().map(|name| format!("through {name}")),
        ];
        words.into_iter().flatten().collect::<Vec<_>>().join(" ")
    }

    /// As `declare`, for a fault that has these parameters.
    pub(super) fn declaration(&self, summary: String, intensity: f64) -> Declaration {
        let spared = each(&self.exclude).iter().filter_map(|exclusion| match exclusion {
            Exclusion::Peer(peer) => Some(("exclude", peer)),
            Exclusion::Ports(_) => None,
        });
        let peers = each(&self.peers).iter().map(|peer| ("peers", peer)).chain(spared);
        let problems = peers.filter_map(|(key, peer)| {
            let Peer::Container(name) = peer else { return None };
            let message = format!("in a pod a peer is an address or a block, and {} is neither", quote(name));
            Some(Problem::new(key, message, "give the address of the Service or pod, or choose by `ports`"))
        });
        Declaration { problems_in_pods: problems.collect(), ..Self::declare(summary, intensity) }
    }

    pub(super) fn declare(summary: String, intensity: f64) -> Declaration {
        Declaration { summary, intensity, needs_on_host: vec![consent()], ..Declaration::default() }
    }

    pub(super) async fn plan(&self, default: Direction, site: &Site) -> Result<Plan<Chosen>, Error> {
        let mut stack = Stack::of(site).await?;
        let mut spared_peers = Vec::new();
        let mut spared_ports = self.ssh_ports();
        for exclusion in each(&self.exclude) {
            match exclusion {
                Exclusion::Ports(ports) => spared_ports.push(*ports),
                Exclusion::Peer(peer) => spared_peers.extend(networks_of(peer).await?.0),
            }
        }
        let mut peers = Vec::new();
        for peer in each(&self.peers) {
            let (networks, container) = networks_of(peer).await?;
            peers.extend(networks);
            stack.peers.extend(container);
        }
        let ports = each(&self.ports).to_vec();
        let means_loopback =
            peers.iter().any(|peer| peer.address.is_loopback()) || (peers.is_empty() && !ports.is_empty());
        let mut interfaces = stack.interfaces().map_err(|error| stack.explain("netlink", &error))?;
        if let Some(name) =
            self.interface.as_ref().filter(|name| interfaces.iter().all(|each| each.name != **name))
        {
            let help = suggest(name, interfaces.iter().map(|each| each.name.as_str()));
            return Err(Error::failed(format!(
                "{} has no interface {}\nhelp: {help}",
                stack.describe(),
                quote(name)
            )));
        }
        interfaces.retain(|each| {
            self.interface.as_ref().map_or(means_loopback || !each.is_loopback, |name| each.name == *name)
        });
        stack.only_interface = self.interface.as_ref().and(interfaces.first()).map(|only| only.index);
        let ways = match self.direction.unwrap_or(default) {
            Direction::In => vec![Way::In],
            Direction::Out => vec![Way::Out],
            Direction::Both => vec![Way::In, Way::Out],
        };
        let spared = listed(&spared_ports).map(|ports| format!(", sparing port {ports}"));
        let resolved = listed(&peers).map(|peers| format!(", with {peers}"));
        let description = format!(
            "the network of {}{}{}",
            stack.describe(),
            resolved.unwrap_or_default(),
            spared.unwrap_or_default()
        );
        let filter = Filter {
            ways,
            interfaces,
            is_one_interface: self.interface.is_some(),
            peers,
            ports,
            spared_peers,
            spared_ports,
            term: site.duration.map(|duration| duration + GRACE),
        };
        Ok(Plan { needs: stack.needs(), ..Plan::new(Chosen { stack, filter }, description) })
    }

    /// The usual port, and the one through which the operator's SSH connection came. A range does not name them.
    fn ssh_ports(&self) -> Vec<Ports> {
        let session =
            std::env::var("SSH_CONNECTION").ok().and_then(|ends| ends.rsplit(' ').next()?.parse().ok());
        let ports = [SSH].into_iter().chain(session.filter(|port| *port != SSH)).map(|port| Ports([port; 2]));
        ports.filter(|port| !each(&self.ports).contains(port)).collect()
    }
}

/// At least one, and the container itself if it can be watched from here.
///
/// A container has an address of each version on each of its networks.
async fn networks_of(peer: &Peer) -> Result<(Vec<Network>, Option<Container>), Error> {
    let name = match peer {
        Peer::Network(network) => return Ok((vec![*network], None)),
        Peer::Container(name) => name,
    };
    let not_a_host = "a peer is an address, a block or a container, never a host name";
    let engine = Engine::connect().await.map_err(|why| Error::failed(why).with_help(not_a_host))?;
    let container = engine.inspect(name).await.map_err(|error| match error.kind {
        ErrorKind::NoMatch => error.with_help(not_a_host),
        _ => error,
    })?;
    let networks =
        container["NetworkSettings"]["Networks"].as_object().into_iter().flat_map(|all| all.values());
    let addresses = networks.flat_map(|network| [&network["IPAddress"], &network["GlobalIPv6Address"]]);
    let found: Vec<Network> = addresses
        .filter_map(|address| Some(address.as_str()?.parse::<std::net::IpAddr>().ok()?.into()))
        .collect();
    if found.is_empty() {
        return Err(Error::no_match(format!("{peer} has no address of its own")));
    }
    Ok((found, Container::proven(&container)))
}
