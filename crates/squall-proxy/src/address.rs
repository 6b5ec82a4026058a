//! Reads and resolves the `listen` and `upstream` settings.

use std::io;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};

use http::HeaderValue;
use http::uri::PathAndQuery;
use rustls::pki_types::ServerName;

use crate::{Protocol, Shortage, StartError, limits, room};

/// A host and a port. The host is a name, an address without brackets, or empty for every interface.
#[derive(Debug)]
pub(crate) struct Endpoint {
    host: String,
    port: u16,
}

impl Endpoint {
    pub(crate) fn parse(text: &str, default_port: Option<u16>) -> Result<Self, &'static str> {
        let (host, port) = match text.rsplit_once(':') {
            Some((host, port)) if !text.ends_with(']') => {
                (host, port.parse().map_err(|_| "the port must be a number from 0 to 65535")?)
            }
            _ => (text, default_port.ok_or("the port is missing; write HOST:PORT")?),
        };
        let host = match host.strip_prefix('[').and_then(|rest| rest.strip_suffix(']')) {
            Some(inner) if inner.parse::<Ipv6Addr>().is_ok() => inner,
            None if host.contains(':') => return Err("write HOST:PORT, with an IPv6 address in brackets"),
            None if host.bytes().all(|byte| byte.is_ascii_alphanumeric() || b".-_".contains(&byte)) => host,
            _ => return Err("the host is not a valid name or address"),
        };
        Ok(Self { host: host.to_owned(), port })
    }

    /// The addresses that are known without asking a resolver.
    fn fixed_addresses(&self) -> Option<Vec<SocketAddr>> {
        let ips: Vec<IpAddr> = if self.host.is_empty() {
            vec![Ipv4Addr::UNSPECIFIED.into(), Ipv6Addr::UNSPECIFIED.into()]
        } else if self.host.eq_ignore_ascii_case("localhost") {
            // Hosts files disagree on which of the two it means.
            vec![Ipv4Addr::LOCALHOST.into(), Ipv6Addr::LOCALHOST.into()]
        } else {
            vec![self.host.parse().ok()?]
        };
        Some(ips.into_iter().map(|ip| SocketAddr::new(ip, self.port)).collect())
    }

    /// Gives at least one address. Names are looked up each time, since a restarted upstream may move.
    pub(crate) async fn resolve(&self) -> io::Result<Vec<SocketAddr>> {
        if let Some(addresses) = self.fixed_addresses() {
            return Ok(addresses);
        }
        let lookup = tokio::net::lookup_host((self.host.as_str(), self.port));
        let addresses: Vec<_> = match tokio::time::timeout(limits::RESOLVE, lookup).await {
            Ok(Ok(found)) => found.collect(),
            Ok(Err(error)) if Shortage::of(&error).is_some() => return Err(error),
            _ => Vec::new(),
        };
        if addresses.is_empty() {
            // A resolver that cannot open its files or sockets may only say that it found no such name.
            let unknown = || io::Error::other("the host name could not be resolved");
            return Err(room::exhaustion().unwrap_or_else(unknown));
        }
        Ok(addresses)
    }
}

/// Where a proxy sends its traffic.
#[derive(Debug)]
pub(crate) struct Upstream {
    pub(crate) endpoint: Endpoint,
    /// The host and port as the user wrote them.
    pub(crate) host_header: HeaderValue,
    /// Empty, or a path with no slash at its end.
    pub(crate) prefix: String,
    /// The name that an `https` upstream is asked for, and must prove.
    pub(crate) tls_name: Option<ServerName<'static>>,
}

impl Upstream {
    /// The target that the upstream gets for a request, if it is not the client's own.
    pub(crate) fn target_for(&self, target: &str) -> Option<String> {
        if target.starts_with('/') {
            return (!self.prefix.is_empty()).then(|| [&self.prefix, target].concat());
        }
        // `OPTIONS *` and `CONNECT HOST:PORT` have no path.
        let (_, after_scheme) = target.split_once("://")?;
        let path = after_scheme.find(['/', '?']).map_or("", |start| &after_scheme[start..]);
        Some([self.prefix.as_str(), if path.starts_with('/') { "" } else { "/" }, path].concat())
    }

    pub(crate) fn parse(text: &str, protocol: Protocol) -> Result<Self, StartError> {
        Self::read(text, protocol).map_err(|cause| upstream_error(text, cause))
    }

    fn read(text: &str, protocol: Protocol) -> Result<Self, &'static str> {
        let (rest, default_port, is_https) = match text.split_once("://") {
            None => (text, None, false),
            Some((scheme, rest)) if scheme.eq_ignore_ascii_case("http") => (rest, Some(80), false),
            Some((scheme, rest)) if scheme.eq_ignore_ascii_case("https") => (rest, Some(443), true),
            Some(_) => return Err("write HOST:PORT or http[s]://HOST[:PORT][/prefix]"),
        };
        let (authority, path) = rest.split_at(rest.find('/').unwrap_or(rest.len()));
        if authority.contains('@') {
            return Err("the URL cannot hold a user name or password");
        }
        if rest.contains(['?', '#']) {
            return Err("the URL cannot hold a query or a fragment");
        }
        let endpoint = Endpoint::parse(authority, default_port)?;
        if endpoint.host.is_empty() {
            return Err("the host is missing; write HOST:PORT");
        }
        if endpoint.port == 0 {
            return Err("nothing can listen on port 0");
        }
        let prefix = path.trim_end_matches('/');
        if !prefix.is_empty() {
            if protocol == Protocol::Tcp {
                return Err("a TCP upstream cannot have a path");
            }
            prefix.parse::<PathAndQuery>().map_err(|_| "the path holds a character that must be escaped")?;
        }
        if is_https && protocol == Protocol::Tcp {
            return Err("a TCP proxy passes TLS on unread; write HOST:PORT");
        }
        let tls_name = is_https.then(|| ServerName::try_from(endpoint.host.clone())).transpose();
        let tls_name = tls_name.map_err(|_| "the host cannot be the name on a certificate")?;
        let host_header = authority.parse().map_err(|_| "the host is not a valid name or address")?;
        Ok(Self { endpoint, host_header, prefix: prefix.to_owned(), tls_name })
    }

    /// Whether this plainly is the given listener, so that one request would loop without end.
    pub(crate) fn leads_to(&self, listener: SocketAddr) -> bool {
        self.endpoint.fixed_addresses().unwrap_or_default().into_iter().any(|target| {
            let covered = listener.ip().is_unspecified()
                && target.ip().is_loopback()
                && target.is_ipv4() == listener.is_ipv4();
            target == listener || (covered && target.port() == listener.port())
        })
    }
}

/// Names the upstream without the parts of a URL that may be secret.
pub(crate) fn upstream_error(text: &str, cause: &str) -> StartError {
    let shown = text.rsplit('@').next().and_then(|rest| rest.split('?').next()).unwrap_or_default();
    StartError::Upstream { address: shown.to_owned(), cause: cause.to_owned() }
}
