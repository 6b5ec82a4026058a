//! Reads and resolves the `listen` and `upstream` settings.

use std::io;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};

use http::HeaderValue;
use http::uri::PathAndQuery;
use rustls::pki_types::ServerName;

use crate::error::AddressError;
use crate::intercepted::{Intercepted, Kubelet, Reading};
use crate::limits;
use crate::shortage::{self, Shortage};

/// A host and a port. The host is a name, an address without brackets, or empty for every interface.
#[derive(Debug)]
pub(crate) struct Endpoint {
    host: String,
    port: u16,
}

impl Endpoint {
    pub(crate) fn parse(text: &str, default_port: Option<u16>) -> Result<Self, AddressError> {
        let (host, port) = match text.rsplit_once(':') {
            Some((host, port)) if !text.ends_with(']') => {
                (host, port.parse().map_err(|_| AddressError::PortNumber)?)
            }
            _ => (text, default_port.ok_or(AddressError::NoPort)?),
        };
        let host = match host.strip_prefix('[').and_then(|rest| rest.strip_suffix(']')) {
            Some(inner) if inner.parse::<Ipv6Addr>().is_ok() => inner,
            None if host.contains(':') => return Err(AddressError::NoBrackets),
            None if host.bytes().all(|byte| byte.is_ascii_alphanumeric() || b".-_".contains(&byte)) => host,
            _ => return Err(AddressError::Host),
        };
        Ok(Self { host: host.to_owned(), port })
    }

    /// Whether this is certainly the given listener, so that one request would loop without end.
    pub(crate) fn leads_to(&self, listener: SocketAddr) -> bool {
        self.fixed_addresses().unwrap_or_default().into_iter().any(|target| {
            let covered = listener.ip().is_unspecified()
                && target.ip().is_loopback()
                && target.is_ipv4() == listener.is_ipv4();
            target == listener || (covered && target.port() == listener.port())
        })
    }

    /// Whether this is loopback, whatever a resolver says.
    pub(crate) fn is_loopback(&self) -> bool {
        self.fixed_addresses()
            .is_some_and(|all| all.iter().all(|address| address.ip().to_canonical().is_loopback()))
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
            return Err(shortage::exhaustion().unwrap_or_else(unknown));
        }
        Ok(addresses)
    }
}

/// The upstream that a connection is forwarded to.
#[derive(Debug)]
pub struct Destination {
    pub(crate) endpoint: Endpoint,
    /// The host and port as the user wrote them.
    pub(crate) host_header: HeaderValue,
    /// Empty, or a path with no slash at its end.
    pub(crate) prefix: String,
    /// The name that an `https` upstream is asked for, and must prove.
    pub(crate) tls_name: Option<ServerName<'static>>,
    /// Set if this is the destination of one intercepted connection.
    pub(crate) intercepted: Option<Intercepted>,
}

impl Destination {
    /// Whether the connection is known to carry a probe of the kubelet.
    pub(crate) fn is_for_the_kubelet(&self) -> bool {
        self.intercepted.as_ref().is_some_and(|connection| connection.kubelet == Kubelet::IsCalling)
    }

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

    /// Reads `HOST:PORT` or `http[s]://HOST[:PORT][/prefix]`.
    pub fn parse(text: &str) -> Result<Self, AddressError> {
        let (rest, default_port, is_https) = match text.split_once("://") {
            None => (text, None, false),
            Some((scheme, rest)) if scheme.eq_ignore_ascii_case("http") => (rest, Some(80), false),
            Some((scheme, rest)) if scheme.eq_ignore_ascii_case("https") => (rest, Some(443), true),
            Some(_) => return Err(AddressError::Scheme),
        };
        let (authority, path) = rest.split_at(rest.find('/').unwrap_or(rest.len()));
        if authority.contains('@') {
            return Err(AddressError::Credentials);
        }
        if rest.contains(['?', '#']) {
            return Err(AddressError::Query);
        }
        let endpoint = Endpoint::parse(authority, default_port)?;
        if endpoint.host.is_empty() {
            return Err(AddressError::NoHost);
        }
        if endpoint.port == 0 {
            return Err(AddressError::PortZero);
        }
        let prefix = path.trim_end_matches('/');
        if !prefix.is_empty() {
            prefix.parse::<PathAndQuery>().map_err(|_| AddressError::Path)?;
        }
        let tls_name = is_https.then(|| ServerName::try_from(endpoint.host.clone())).transpose();
        let tls_name = tls_name.map_err(|_| AddressError::CertificateName)?;
        let host_header = authority.parse().map_err(|_| AddressError::Host)?;
        Ok(Self { endpoint, host_header, prefix: prefix.to_owned(), tls_name, intercepted: None })
    }

    /// The destination of an intercepted connection. If it is decrypted, the upstream must prove to be `host`, or
    /// else to have this address.
    pub fn intercepted(
        address: SocketAddr,
        host: Option<&str>,
        connection: Intercepted,
    ) -> Result<Self, AddressError> {
        let endpoint = Endpoint::from(address);
        let is_decrypted = matches!(&connection.reading, Reading::Http(tls) if tls.listener.is_some());
        let tls_name = is_decrypted.then(|| ServerName::try_from(host.unwrap_or(&endpoint.host).to_owned()));
        Ok(Self {
            tls_name: tls_name.transpose().map_err(|_| AddressError::CertificateName)?,
            host_header: address.to_string().parse().map_err(|_| AddressError::Host)?,
            endpoint,
            prefix: String::new(),
            intercepted: Some(connection),
        })
    }

    /// The same destination at another address.
    pub(crate) fn moved_to(&self, address: SocketAddr) -> Self {
        Self {
            endpoint: address.into(),
            host_header: self.host_header.clone(),
            prefix: self.prefix.clone(),
            tls_name: self.tls_name.clone(),
            intercepted: self.intercepted.as_ref().map(Intercepted::undialled),
        }
    }
}

impl From<SocketAddr> for Endpoint {
    fn from(address: SocketAddr) -> Self {
        Self { host: address.ip().to_string(), port: address.port() }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_url_gives_the_port_the_prefix_and_the_name_to_verify() {
        let destination = Destination::parse("https://shop.test/v1/").unwrap();
        assert_eq!((destination.endpoint.port, destination.tls_name.is_some()), (443, true));
        assert_eq!(destination.target_for("/cart?id=1").as_deref(), Some("/v1/cart?id=1"));
        assert_eq!(destination.target_for("*"), None);
    }

    #[test]
    fn each_unusable_address_has_its_own_error() {
        for (text, error) in [
            ("shop", AddressError::NoPort),
            (":80", AddressError::NoHost),
            ("::1:80", AddressError::NoBrackets),
            ("ftp://shop", AddressError::Scheme),
            ("http://me:secret@shop", AddressError::Credentials),
        ] {
            assert_eq!(Destination::parse(text).unwrap_err(), error, "{text}");
        }
    }

    #[test]
    fn a_loopback_address_leads_to_a_listener_on_every_interface() {
        let destination = Destination::parse("localhost:80").unwrap().endpoint;
        assert!(destination.leads_to("0.0.0.0:80".parse().unwrap()));
        assert!(!destination.leads_to("0.0.0.0:81".parse().unwrap()));
    }
}
