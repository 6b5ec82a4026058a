//! Resolves a network fault's parameters to the packets of one network namespace.

use std::time::Duration;

use squall_core::fault::{Effect, Plan, Site};
use squall_core::words::{quote, suggest};
use squall_core::{Error, failed};

use super::filter::{Filter, Flow};
use super::kubelet::KubeletWatch;
use super::namespace::NetNamespace;
use super::nft::{End, Family, Tables};
use super::peers::{Peers, Source};
use super::session::SshSession;
use crate::params::address::{Exclusion, Ports};
use crate::params::packets::{Direction, Packets, each, listed};

pub(crate) const SSH: u16 = 22;

/// How long after its time the kernel ends a fault by itself, in case its runner is frozen.
pub(crate) const GRACE: Duration = Duration::from_secs(5);

/// The chosen packets of one network namespace.
pub(crate) struct PacketTarget {
    pub(crate) netns: NetNamespace,
    pub(crate) filter: Filter,
    /// Where `filter.followed` comes from.
    source: Option<Source>,
}

impl PacketTarget {
    /// Keeps the peers in the installed rules up to date. Returns the reason why the fault no longer meets the packets
    /// that were meant, if that has happened.
    pub(crate) async fn keep_up(&mut self, tables: Option<&Tables>) -> Option<String> {
        if let Some(loss) = self.netns.loss() {
            return Some(loss);
        }
        let error = self.follow_peers(tables?).await.err()?;
        Some(format!("its peers could not be followed: {}", error.message))
    }

    /// Notes whose packets the fault has met. `family` says in which table the chosen packets of each way are.
    pub(crate) fn note_callers(&mut self, tables: Option<&Tables>, family: fn(Flow) -> Family) {
        if let Some(tables) = tables {
            self.filter.kubelet.measure(tables, &self.filter.flows, family);
        }
    }

    /// The effect of a fault on these packets, which has not landed if it met only probes or lost its target.
    pub(crate) fn qualify(&self, effect: Effect, loss: Option<&str>) -> Effect {
        self.filter.kubelet.unless_only_probes(effect).unless_lost(loss)
    }

    async fn follow_peers(&mut self, tables: &Tables) -> Result<(), Error> {
        let Some(source) = &mut self.source else { return Ok(()) };
        if let Some(now) = source.poll().await?.filter(|now| Some(now) != self.filter.followed.as_ref()) {
            tables.replace_addresses(&now).map_err(|error| self.netns.explain("nftables sets", &error))?;
            self.filter.followed = Some(now);
        }
        Ok(())
    }
}

impl Packets {
    pub(crate) async fn plan(&self, default: Direction, site: &Site) -> Result<Plan<PacketTarget>, Error> {
        self.plan_with_text(default, None, site).await
    }

    /// Like `plan`, for the packets that also contain `text`. Only a fault that chooses packets at a hook can use it.
    pub(crate) async fn plan_with_text(
        &self,
        default: Direction,
        text: Option<&str>,
        site: &Site,
    ) -> Result<Plan<PacketTarget>, Error> {
        let mut netns = NetNamespace::of(site).await?;
        let mut spared = Vec::new();
        let (session, ports) = (SshSession::own(), self.port_lists());
        let mut spared_ports = ssh_ports(session, &ports.concat());
        spared_ports.extend(site.resources.link_port.iter().flat_map(|port| at_both_ends(Ports([*port; 2]))));
        for exclusion in each(&self.exclude) {
            match exclusion {
                Exclusion::Ports(ports) => spared_ports.extend(at_both_ends(*ports)),
                Exclusion::Peer(peer) => spared.push(peer.clone()),
            }
        }
        let spared_peers = Peers::find(&spared, netns.container.as_ref(), site).await?.networks();
        let found = Peers::find(each(&self.peers), netns.container.as_ref(), site).await?;
        let peers = found.networks();
        netns.peers = found.containers;
        let (followed, source) = found.followed.unzip();
        let is_narrowed =
            self.has_ports() || self.sources.is_some() || self.destinations.is_some() || text.is_some();
        let means_loopback =
            peers.iter().any(|peer| peer.address.is_loopback()) || (self.peers.is_none() && is_narrowed);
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
        let mut spared: Vec<Ports> = spared_ports.iter().map(|(_, ports)| *ports).collect();
        spared.dedup();
        let spared = listed(&spared).map(|ports| format!(", sparing port {ports}"));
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
            peers: found.fixed,
            followed,
            sources: each(&self.sources).to_vec(),
            destinations: each(&self.destinations).to_vec(),
            protocols: each(&self.protocol).to_vec(),
            ports,
            text: text.map(str::to_owned),
            spared_peers,
            spared_ports,
            session,
            term: site.duration.map(|duration| duration + GRACE),
            kubelet: KubeletWatch::of(site),
        };
        Ok(Plan { needs: netns.needs(), ..Plan::new(PacketTarget { netns, filter, source }, description) })
    }

    fn port_lists(&self) -> Vec<Vec<(End, Ports)>> {
        let at = |end, list: &[Ports]| list.iter().map(|ports| (end, *ports)).collect::<Vec<_>>();
        let anywhere = each(&self.ports).iter().copied().flat_map(at_both_ends).collect();
        let from = at(End::Source, each(&self.source_ports));
        let to = at(End::Destination, each(&self.destination_ports));
        if self.either_port { vec![anywhere, [from, to].concat()] } else { vec![anywhere, from, to] }
    }
}

fn at_both_ends(ports: Ports) -> [(End, Ports); 2] {
    [(End::Source, ports), (End::Destination, ports)]
}

/// The SSH ports to spare: 22, and the port of the operator's own session. Only naming one exactly includes it, and the
/// session itself is spared even then.
fn ssh_ports(session: Option<SshSession>, named: &[(End, Ports)]) -> Vec<(End, Ports)> {
    let other = session.map(|session| session.server_port).filter(|port| *port != SSH);
    let ports = [SSH].into_iter().chain(other).flat_map(|port| at_both_ends(Ports([port; 2])));
    ports.filter(|port| !named.contains(port)).collect()
}
