//! The environment of a scenario: the proxies and services that stay up for as long as its experiments run.

use std::collections::BTreeMap;
use std::time::Duration;

use schemars::JsonSchema;
use serde::Deserialize;

use super::folders::Folder;
use super::placement::{Caller, Placement};
use super::ready::Ready;
use super::tls::ProxyTls;
use crate::address::{HostPort, Protocol, Upstream};
use crate::fault::Scope;
use crate::secrets::Text;

/// What Squall starts before an experiment and stops after it. A search starts it once for all its trials.
#[derive(Clone, Default)]
pub struct Environment {
    /// The entries of `proxies`, followed by the proxies that faults describe in their own parameters.
    pub proxies: Vec<Proxy>,
    pub services: Vec<Service>,
    /// Set if every destination that no proxy lists is to be mapped, and to get a proxy of its own.
    pub discovery: Option<Discovery>,
    /// The containers and pods whose calls are mapped in the same way.
    pub callers: Vec<Caller>,
}

/// How the destinations that no proxy lists are treated.
#[derive(Clone, Copy, Debug, Default)]
pub struct Discovery {
    /// Whether HTTP is read so that faults on calls can apply. Otherwise only a copy of it is looked at.
    pub reads_calls: bool,
    pub decrypts: bool,
    /// Whether addresses are rewritten in the environment even where seccomp works.
    pub rewrites: bool,
    /// Whether the caller reports the gaps of the map, so that each run need not doubt itself because of them.
    pub reports_gaps: bool,
}

impl Environment {
    /// Whether the connections of the services and the command are intercepted.
    pub fn intercepts(&self) -> bool {
        self.discovery.is_some() || self.proxies.iter().any(Proxy::intercepts)
    }

    /// The containers and pods that proxies move into. A place may come several times.
    pub fn places(&self) -> impl Iterator<Item = &Scope> {
        self.proxies.iter().filter_map(Proxy::place).chain(self.callers.iter().map(|caller| &caller.place))
    }
}

/// A proxy between the service under test and one of its dependencies.
#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Proxy {
    /// The name by which faults refer to it.
    pub name: String,
    /// Where it listens, as HOST:PORT. Without it, `from` or `into`, the proxy takes the connections that the
    /// scenario's services and command make to `upstream`.
    pub listen: Option<HostPort>,
    /// The real dependency, as HOST:PORT or an http or https URL. Only a proxy with `into` has none.
    #[schemars(with = "Option<Upstream>")]
    pub upstream: Upstream,
    #[serde(rename = "..placement")]
    #[schemars(flatten)]
    pub placement: Placement,
    /// `http` sees each request; `postgres`, `mysql` and `redis` see each statement; `tcp` passes bytes on. Default:
    /// detected.
    pub protocol: Option<Protocol>,
    /// Without `listen`: read HTTPS, with a CA that the services and the command are told to trust for this run.
    #[serde(default)]
    pub decrypt: bool,
    /// Send the client's own Host header upstream.
    #[serde(default)]
    pub preserve_host: bool,
    /// Its caller is started outside this scenario, so do not warn that nothing calls it.
    #[serde(default)]
    pub called_from_outside: bool,
    #[serde(rename = "..tls")]
    #[schemars(flatten)]
    pub tls: ProxyTls,
    /// Whether a fault acts on its statements.
    #[serde(skip)]
    #[schemars(skip)]
    pub reads_statements: bool,
    /// Whether a search will choose its faults once it has seen which protocol the proxy's callers speak.
    #[serde(skip)]
    #[schemars(skip)]
    pub is_explored: bool,
    #[serde(skip)]
    #[schemars(skip)]
    pub folder: Folder,
}

impl Proxy {
    /// Whether it listens on this address.
    pub fn listens_on(&self, address: &HostPort) -> bool {
        self.listen.as_ref().is_some_and(|listen| listen.key() == address.key())
    }

    /// Whether dialling this address may arrive at its port.
    pub fn is_reached_by(&self, address: &HostPort) -> bool {
        self.listen.as_ref().is_some_and(|listen| address.may_reach(listen))
    }

    /// The names by which faults may refer to it.
    pub fn keys(&self) -> Vec<String> {
        [self.name.clone()].into_iter().chain(self.listen.as_ref().map(HostPort::key)).collect()
    }
}

/// The command with which a search puts the system's data back before each trial.
#[derive(Clone)]
pub struct Reset {
    pub command: Text,
    pub folder: Folder,
}

/// A program that is started before the run and stopped after it.
#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Service {
    /// The name by which faults and messages refer to it.
    pub name: String,
    /// A shell command that stays in the foreground. It runs in the scenario's folder.
    pub command: Text,
    /// Variables to add to its environment.
    #[serde(default)]
    #[schemars(skip_serializing)]
    pub env: BTreeMap<String, Text>,
    /// What shows that it is ready: a URL that answers with a status below 400, a HOST:PORT that accepts connections,
    /// `{command: …}` or `{log: PATTERN}`.
    pub ready: Option<Ready>,
    /// How long to wait for `ready`. Default: 30s.
    ready_timeout: Option<crate::units::Dur>,
    /// Start it again whenever it exits.
    #[serde(default)]
    pub restart: bool,
    #[serde(skip)]
    #[schemars(skip)]
    pub folder: Folder,
}

impl Service {
    /// The URL or address at which the service answers once it is ready, if `ready` is one.
    pub fn ready_address(&self) -> Option<&Upstream> {
        match &self.ready {
            Some(Ready::Answers(address)) => Some(address),
            _ => None,
        }
    }

    pub fn ready_timeout(&self) -> Duration {
        self.ready_timeout.map_or(Duration::from_secs(30), |timeout| timeout.0)
    }
}
