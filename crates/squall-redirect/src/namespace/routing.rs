//! Finds the proxy that a connection is meant for.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use std::sync::Arc;

use squall_core::address::Upstream;
use squall_core::policy::{Grants, Need};
use squall_core::words::quote;
use squall_core::{Error, failed};

use super::resolver::Resolver;
use crate::lines::{Key, Line, Lines, Tally};

const DNS_PORT: u16 = 53;

pub(super) struct Router {
    pub(super) lines: Arc<Lines>,
    resolver: Resolver,
    grants: Grants,
    /// The hosts that the grants name.
    granted: Vec<String>,
}

/// The proxy that a connection is meant for.
pub(super) struct Routing {
    pub(super) line: Arc<Line>,
    /// If this is false, only the name in the connection's first bytes can tell. See [`Router::settle`].
    pub(super) is_certain: bool,
}

impl Router {
    pub(super) fn new(lines: Arc<Lines>, resolver: Resolver) -> Self {
        let grants = Grants { targets: lines.routes.granted.clone(), ..Grants::default() };
        let host_of = |grant: &String| match Upstream::parse(&grant.as_str().into()) {
            Ok(target) => target.address().host.clone(),
            Err(_) => grant.trim().trim_matches(['[', ']']).to_ascii_lowercase(),
        };
        Self { granted: grants.targets.iter().map(host_of).collect(), lines, resolver, grants }
    }

    /// Fails if an upstream has a name that the target does not know.
    pub(super) async fn check_names(&self) -> Result<(), Error> {
        for host in self.lines.routes.listed.iter().filter_map(|route| route.host.as_deref()) {
            if self.addresses_of(host).await.is_empty() {
                return Err(failed!("the name {} is not known there", quote(host)).with_help(
                    "write the upstream as the container itself calls it, and make sure that it runs",
                ));
            }
        }
        Ok(())
    }

    pub(super) async fn addresses_of(&self, host: &str) -> Vec<IpAddr> {
        match (host.parse(), self.lines.server_named(host)) {
            _ if host == "localhost" => vec![Ipv4Addr::LOCALHOST.into(), Ipv6Addr::LOCALHOST.into()],
            (Ok(address), _) => vec![address],
            (_, server) => match self.resolver.look_up(host).await {
                found if found.is_empty() => {
                    server.map(|server| server.addresses.clone()).unwrap_or_default()
                }
                found => found,
            },
        }
    }

    async fn leads_to(&self, host: &str, address: IpAddr) -> bool {
        match host.parse::<IpAddr>() {
            _ if host == "localhost" => address.is_loopback(),
            Ok(own) => own.to_canonical() == address,
            // Docker gives the address of a container that has gone to the next one, so the server at it decides first.
            Err(_) => match self.lines.server_at(address) {
                Some(server) if server.is(host) => true,
                server => self.resolver.has(host, address, server.is_some()).await,
            },
        }
    }

    /// `None` means that the connection is to go straight to its destination.
    pub(super) async fn route(
        &self,
        ends @ [_, destination]: [SocketAddr; 2],
        is_incoming: bool,
    ) -> Option<Routing> {
        let (address, port) = (destination.ip(), destination.port());
        let server = self.lines.server_at(address);
        let mut routes: Vec<_> = self
            .lines
            .routes
            .listed
            .iter()
            .filter(|route| route.port == port && route.host.is_none() == is_incoming)
            .collect();
        // A route that names the known server at this address saves the lookups for the others.
        routes.sort_by_key(|route| {
            !server.as_ref().zip(route.host.as_ref()).is_some_and(|(server, host)| server.is(host))
        });
        let to = |name: &String, is_certain| {
            Some(Routing { line: self.lines.get(&Key::Listed(name.clone()))?, is_certain })
        };
        for route in &routes {
            if is_incoming || self.leads_to(route.host.as_deref()?, address).await {
                return to(&route.name, true);
            }
        }
        let may_be_anywhere =
            |host: &String| self.lines.server_named(host).is_none() && self.resolver.is_unsteady(host);
        match routes.iter().find(|route| route.host.as_ref().is_some_and(may_be_anywhere)) {
            Some(route) if server.is_none() => to(&route.name, false),
            _ if is_incoming => None,
            _ => Some(Routing { line: self.discover(ends).await?, is_certain: true }),
        }
    }

    /// The proxy for a connection whose routing was not certain, by the name that its client has asked for.
    pub(super) async fn settle(
        &self,
        ends @ [_, destination]: [SocketAddr; 2],
        asked: Option<&str>,
    ) -> Option<Arc<Line>> {
        let is_asked =
            |host: &str| asked.is_some_and(|asked| asked.eq_ignore_ascii_case(host.trim_end_matches('.')));
        let mut listed = self.lines.routes.listed.iter().filter(|route| route.port == destination.port());
        if let Some(route) = listed.find(|route| route.host.as_deref().is_some_and(is_asked)) {
            return self.lines.get(&Key::Listed(route.name.clone()));
        }
        if asked.is_none() {
            self.lines.mirrors.note_gap(format!(
                "an upstream's addresses keep changing, and a connection to {destination} did not say which server it was for"
            ));
        }
        self.discover(ends).await
    }

    /// The proxy for a destination that none lists, if such destinations get one.
    async fn discover(&self, [source, destination]: [SocketAddr; 2]) -> Option<Arc<Line>> {
        let (address, port) = (destination.ip(), destination.port());
        let stays_inside = address.is_loopback() || address == source.ip();
        if !self.lines.routes.discovers || stays_inside || port == DNS_PORT {
            return None;
        }
        let name = match self.lines.server_at(address) {
            Some(server) => Some(server.name.clone()),
            None => self.granted_name(destination).await,
        };
        let is_granted = name.is_some();
        let line =
            self.lines.get(&Key::Found { host: name.unwrap_or(address.to_string()), port, is_granted })?;
        if !is_granted {
            line.add(Tally { connections: 1, ..Tally::default() });
        }
        is_granted.then_some(line)
    }

    /// The name under which a destination outside the stack or the cluster is granted.
    async fn granted_name(&self, destination: SocketAddr) -> Option<String> {
        for host in &self.granted {
            let need = Need::Target { host: host.clone(), port: destination.port() };
            if self.grants.allow(&need) && self.leads_to(host, destination.ip()).await {
                return Some(host.clone());
            }
        }
        None
    }
}
