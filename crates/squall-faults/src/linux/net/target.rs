//! Resolves a network fault's parameters to the packets of one network namespace.

use std::time::Duration;

use squall_core::fault::{Plan, Site};
use squall_core::words::{quote, suggest};
use squall_core::{Error, ErrorKind, failed};

use super::filter::{Filter, Flow};
use super::namespace::NetNamespace;
use crate::docker_api::Engine;
use crate::linux::container::Container;
use crate::params::address::{Exclusion, Network, Peer, Ports};
use crate::params::packets::{Direction, Packets, each, listed};

pub(crate) const SSH: u16 = 22;

/// How long after its time the kernel ends a fault by itself, in case its runner is frozen.
pub(crate) const GRACE: Duration = Duration::from_secs(5);

/// The chosen packets of one network namespace.
pub(crate) struct PacketTarget {
    pub(crate) netns: NetNamespace,
    pub(crate) filter: Filter,
}

impl Packets {
    pub(crate) async fn plan(&self, default: Direction, site: &Site) -> Result<Plan<PacketTarget>, Error> {
        let mut netns = NetNamespace::of(site).await?;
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
            netns.peers.extend(container);
        }
        let ports = each(&self.ports).to_vec();
        let means_loopback =
            peers.iter().any(|peer| peer.address.is_loopback()) || (peers.is_empty() && !ports.is_empty());
        let mut interfaces = netns.interfaces().map_err(|error| netns.explain("netlink", &error))?;
        if let Some(name) =
            self.interface.as_ref().filter(|name| interfaces.iter().all(|each| each.name != **name))
        {
            let help = suggest(name, interfaces.iter().map(|each| each.name.as_str()));
            return Err(failed!("{} has no interface {}", netns.describe(), quote(name)).with_help(help));
        }
        interfaces.retain(|each| {
            self.interface.as_ref().map_or(means_loopback || !each.is_loopback, |name| each.name == *name)
        });
        netns.only_interface = self.interface.as_ref().and(interfaces.first()).map(|only| only.index);
        let flows = match self.direction.unwrap_or(default) {
            Direction::In => vec![Flow::In],
            Direction::Out => vec![Flow::Out],
            Direction::Both => vec![Flow::In, Flow::Out],
        };
        let spared = listed(&spared_ports).map(|ports| format!(", sparing port {ports}"));
        let resolved = listed(&peers).map(|peers| format!(", with {peers}"));
        let description = format!(
            "the network of {}{}{}",
            netns.describe(),
            resolved.unwrap_or_default(),
            spared.unwrap_or_default()
        );
        let filter = Filter {
            flows,
            interfaces,
            is_one_interface: self.interface.is_some(),
            peers,
            ports,
            spared_peers,
            spared_ports,
            term: site.duration.map(|duration| duration + GRACE),
        };
        Ok(Plan { needs: netns.needs(), ..Plan::new(PacketTarget { netns, filter }, description) })
    }

    /// The SSH ports to spare: 22, and the port of the operator's own session. Only naming one exactly in `ports`
    /// includes it.
    fn ssh_ports(&self) -> Vec<Ports> {
        let session =
            std::env::var("SSH_CONNECTION").ok().and_then(|ends| ends.rsplit(' ').next()?.parse().ok());
        let ports = [SSH].into_iter().chain(session.filter(|port| *port != SSH)).map(|port| Ports([port; 2]));
        ports.filter(|port| !each(&self.ports).contains(port)).collect()
    }
}

/// A peer's addresses, of which there is at least one, and its container if that can be watched from here.
///
/// A container has an address of each version on each of its networks.
async fn networks_of(peer: &Peer) -> Result<(Vec<Network>, Option<Container>), Error> {
    let name = match peer {
        Peer::Network(network) => return Ok((vec![*network], None)),
        Peer::Container(name) => name,
    };
    let not_a_host = "a peer is an address, a block or a container, never a host name";
    let engine =
        Engine::connect().await.map_err(|why| failed!("{}", why.one_line()).with_help(not_a_host))?;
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
    Ok((found, Container::from_inspection(&container)))
}
