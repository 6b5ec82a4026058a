//! A proxy that a scenario lists with no `listen`, and the test of whether a connection is one of its own.

use std::collections::HashSet;
use std::io;
use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use rustls::ClientConfig;
use squall_core::address::HostPort;
use squall_core::map::{WireProtocol, place_of};
use squall_intercept::{Greeting, Interest};
use squall_proxy::{DatabaseTls, Proxy, Tls};
use tokio::time::{Instant, timeout};

/// A connection carries nothing while its destination's name is looked up.
const LOOKUP: Duration = Duration::from_secs(2);
const LOOKUP_PAUSE: Duration = Duration::from_secs(1);

/// A running proxy for intercepted connections.
#[derive(Clone)]
pub(super) struct Line {
    pub(super) proxy: Arc<Proxy>,
    pub(super) interest: Interest,
    /// How it verifies an upstream, if it decrypts.
    pub(super) trust: Option<ClientConfig>,
    /// Takes the place of the usual settings for a database, if the proxy has a client certificate.
    pub(super) database_tls: Option<DatabaseTls>,
}

impl Line {
    pub(super) fn new(interest: Interest, trust: Option<ClientConfig>) -> io::Result<Self> {
        let proxy = Arc::new(Proxy::without_port(interest.protocol, Tls::default())?);
        Ok(Self { proxy, interest, trust, database_tls: None })
    }
}

pub(super) struct Listed {
    pub(super) name: String,
    pub(super) line: Line,
    pub(super) port: u16,
    /// The upstream's name, or `None` if it is an address or `localhost`.
    host: Option<String>,
    /// Every address that the upstream has been known to have.
    places: Mutex<HashSet<SocketAddr>>,
    /// When its name was last looked up. The lock is held during a lookup, so that others wait for its result.
    looked_up: tokio::sync::Mutex<Option<Instant>>,
}

/// The addresses of a name, of which there are none if the lookup fails or takes too long.
pub(super) async fn look_up(host: &str, port: u16) -> Vec<SocketAddr> {
    let found = timeout(LOOKUP, tokio::net::lookup_host((host, port))).await;
    found.into_iter().flatten().flatten().map(place_of).collect()
}

impl Listed {
    pub(super) async fn new(name: &str, upstream: &HostPort, line: Line) -> Self {
        let ip: Option<IpAddr> = if upstream.host == "localhost" {
            Some(Ipv4Addr::LOCALHOST.into())
        } else {
            upstream.host.parse().ok()
        };
        let listed = Self {
            name: name.to_owned(),
            line,
            port: upstream.port,
            host: ip.is_none().then(|| upstream.host.trim_end_matches('.').to_owned()),
            places: Mutex::new(ip.map(|ip| place_of((ip, upstream.port).into())).into_iter().collect()),
            looked_up: tokio::sync::Mutex::default(),
        };
        listed.look_up_again().await;
        listed
    }

    fn places(&self) -> MutexGuard<'_, HashSet<SocketAddr>> {
        self.places.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub(super) fn is_at(&self, address: SocketAddr) -> bool {
        self.places().contains(&place_of(address))
    }

    /// Whether the address is the upstream's, or may turn out to be, since a name can get new addresses.
    pub(super) fn may_be_at(&self, address: SocketAddr) -> bool {
        self.port == address.port() && (self.host.is_some() || self.is_at(address))
    }

    /// Whether the client asks for the upstream by name. Its address is then remembered as one of the upstream's.
    pub(super) fn is_asked_for(&self, address: SocketAddr, host: Option<&str>) -> bool {
        let is_it = self.port == address.port() && host.is_some() && self.host.as_deref() == host;
        self.places().extend(is_it.then(|| place_of(address)));
        is_it
    }

    /// Whether the connection leads to the upstream by its address. Many sites may share one, so a client that
    /// asks for another name is not the upstream's. On loopback, `Host` may well differ from the name that was dialled.
    pub(super) async fn is_reached_by(&self, address: SocketAddr, greeting: &Greeting) -> bool {
        let goes_by_name =
            greeting.protocol == Some(WireProtocol::Tls) || !place_of(address).ip().is_loopback();
        let names_another = goes_by_name && greeting.host.is_some() && self.host.is_some();
        if names_another || !self.may_be_at(address) {
            return false;
        }
        if !self.is_at(address) {
            self.look_up_again().await;
        }
        self.is_at(address)
    }

    async fn look_up_again(&self) {
        let Some(host) = &self.host else { return };
        let mut looked_up = self.looked_up.lock().await;
        if looked_up.is_none_or(|last| last.elapsed() >= LOOKUP_PAUSE) {
            let found = look_up(host, self.port).await;
            self.places().extend(found);
            *looked_up = Some(Instant::now());
        }
    }
}
