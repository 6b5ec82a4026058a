//! Network addresses in a scenario, parsed so that policy sees the host that will be dialled.

use std::fmt;
use std::net::IpAddr;

use schemars::JsonSchema;
use serde::{Deserialize, Deserializer};
use url::{Host, Url};

use crate::diagnostic::Invalid;
use crate::secrets::{Text, public_url};
use crate::words::quote;

/// `HOST:PORT`. An empty host, as in `:9001`, is every interface.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct HostPort {
    /// In lower case, and without brackets.
    pub host: String,
    pub port: u16,
    shown: String,
}

impl HostPort {
    pub fn parse(text: &Text) -> Result<Self, Invalid> {
        let invalid = || {
            let message = format!("{} is not an address", quote(&public_url(text.written())));
            Invalid::new(message, "write `HOST:PORT` with a port from 1 to 65535, as in `127.0.0.1:9001`")
        };
        let (host, port) = text.expose().trim().rsplit_once(':').ok_or_else(invalid)?;
        let port = port.parse().ok().filter(|port| *port != 0).ok_or_else(invalid)?;
        let host = if host.is_empty() {
            "0.0.0.0".to_owned()
        } else {
            bare(&Host::parse(host).map_err(|_| invalid())?)
        };
        Ok(Self { host, port, shown: text.written().trim().to_owned() })
    }

    pub fn is_loopback(&self) -> bool {
        is_loopback(&self.host)
    }

    /// The address to dial or bind.
    pub fn authority(&self) -> String {
        if self.host.contains(':') {
            format!("[{}]:{}", self.host, self.port)
        } else {
            format!("{}:{}", self.host, self.port)
        }
    }

    /// A key for comparing addresses, under which `localhost` and `127.0.0.1` are equal.
    pub fn key(&self) -> String {
        match self.host.as_str() {
            "localhost" => format!("127.0.0.1:{}", self.port),
            _ => self.authority(),
        }
    }

    /// Whether a program that calls either address may be calling the other.
    pub fn is_same_place(&self, other: &HostPort) -> bool {
        self.may_reach(other) && other.may_reach(self)
    }

    /// Whether dialling this address may arrive at a socket that listens on `listen`.
    pub fn may_reach(&self, listen: &HostPort) -> bool {
        let is_local = |host: &str| matches!(host, "localhost" | "127.0.0.1" | "::1");
        let listens_everywhere = matches!(listen.host.as_str(), "0.0.0.0" | "::");
        self.port == listen.port
            && (self.host == listen.host
                || listens_everywhere
                || (is_local(&self.host) && is_local(&listen.host)))
    }
}

fn bare<S: AsRef<str>>(host: &Host<S>) -> String {
    host.to_string().trim_matches(['[', ']']).to_owned()
}

pub fn is_loopback(host: &str) -> bool {
    host == "localhost" || host.parse::<IpAddr>().is_ok_and(|address| address.to_canonical().is_loopback())
}

/// An `http` or `https` URL.
#[derive(Clone, PartialEq, Eq)]
pub struct WebUrl {
    url: Url,
    address: HostPort,
}

impl WebUrl {
    pub fn parse(text: &Text) -> Result<Self, Invalid> {
        let shown = public_url(text.written().trim());
        let invalid = |why: &str| {
            let help = "write it in full, as in `http://127.0.0.1:8080/healthz`";
            Invalid::new(format!("this is not an HTTP URL: {why}"), help)
        };
        if !text.expose().contains("://") {
            return Err(invalid("it does not begin with `http://` or `https://`"));
        }
        let url = Url::parse(text.expose().trim()).map_err(|error| invalid(&error.to_string()))?;
        Self::from_url(url, shown).ok_or_else(|| invalid("its scheme is not `http` or `https`"))
    }

    /// Wraps a parsed URL, or returns `None` unless it is an HTTP URL with a host. Messages print `shown` in its place.
    pub fn from_url(url: Url, shown: String) -> Option<Self> {
        let address = HostPort { host: bare(&url.host()?), port: url.port_or_known_default()?, shown };
        matches!(url.scheme(), "http" | "https").then_some(Self { url, address })
    }

    /// The full URL, with its credentials and query. Use it to send requests, and never print it.
    pub fn expose(&self) -> &Url {
        &self.url
    }

    pub fn address(&self) -> &HostPort {
        &self.address
    }
}

/// `HOST:PORT` or a URL: what a proxy forwards to, or where a service answers.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Upstream {
    Address(HostPort),
    Url(WebUrl),
}

impl Upstream {
    pub fn parse(text: &Text) -> Result<Self, Invalid> {
        match text.expose().trim().split_once("://") {
            Some((scheme, _)) if !scheme.to_ascii_lowercase().starts_with("http") => Err(Invalid::new(
                "this is not an HTTP URL: its scheme is not `http` or `https`",
                "for another protocol write only `HOST:PORT`, as in `127.0.0.1:6379`",
            )),
            Some(_) => WebUrl::parse(text).map(Self::Url),
            None => HostPort::parse(text).map(Self::Address),
        }
    }

    pub fn address(&self) -> &HostPort {
        match self {
            Self::Address(address) => address,
            Self::Url(url) => url.address(),
        }
    }

    pub fn is_https(&self) -> bool {
        matches!(self, Self::Url(url) if url.expose().scheme() == "https")
    }

    /// A key for comparing upstreams, which is equal for two spellings of the same destination.
    pub fn key(&self) -> (bool, String, &str) {
        let prefix = match self {
            Self::Address(_) => "",
            Self::Url(url) => url.expose().path().trim_end_matches('/'),
        };
        (self.is_https(), self.address().key(), prefix)
    }

    /// What to dial, without credentials or query.
    pub fn target(&self) -> String {
        match self {
            Self::Address(address) => address.authority(),
            Self::Url(url) => public_url(url.expose().as_str()),
        }
    }
}

impl fmt::Display for HostPort {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.shown)
    }
}

impl fmt::Display for WebUrl {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.address.fmt(f)
    }
}

impl fmt::Debug for WebUrl {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

impl fmt::Display for Upstream {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.address().fmt(f)
    }
}

macro_rules! read_from_text {
    ($type:ty, $value:literal) => {
        impl<'de> Deserialize<'de> for $type {
            fn deserialize<D: Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
                Self::parse(&Text::deserialize(from)?).map_err(serde::de::Error::custom)
            }
        }
        crate::schema_of!($type, { "type": "string", "x-value": $value });
    };
}

read_from_text!(HostPort, "host:port");
read_from_text!(WebUrl, "url");
read_from_text!(Upstream, "host:port or url");

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Protocol {
    Http,
    Tcp,
    Postgres,
    Mysql,
    Redis,
}

impl Protocol {
    pub const DATABASES: [Self; 3] = [Self::Postgres, Self::Mysql, Self::Redis];

    pub fn name(self) -> &'static str {
        match self {
            Self::Http => "http",
            Self::Tcp => "tcp",
            Self::Postgres => "postgres",
            Self::Mysql => "mysql",
            Self::Redis => "redis",
        }
    }
}
