//! The map of a command's dependencies: who calls whom, and what could not be seen.
//!
//! The field names of [`Map`] are a public format.

mod atlas;
mod blind;
mod names;
mod rate;
mod route;
mod server;
mod source;

use std::cmp::Reverse;
use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::time::Duration;

pub use atlas::{Atlas, Listener};
pub use blind::{Blind, Unseen};
pub use names::{command_name, make_unique, program_name};
pub use rate::{Counted, Rate};
pub use route::route_of;
use serde::{Deserialize, Serialize};
pub use server::{Edge, Server};
pub use source::Source;

const SHOWN_ROUTES: usize = 10;
const SHOWN_STATEMENTS: usize = 50;

/// What a command was seen to call.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Map {
    pub interception: Method,
    /// True only if nothing is known or likely to be missing.
    pub complete: bool,
    pub dependencies: Vec<Dependency>,
    pub unseen: Vec<Unseen>,
    /// How many trapped calls a signal interrupted. `unseen` says so too.
    #[serde(skip)]
    pub interrupted_calls: u64,
}

impl Map {
    /// Gives each dependency its rate, for a map that took this long to make, with no fault.
    pub fn measure_rates(&mut self, watched: Duration) {
        for each in &mut self.dependencies {
            each.rate = Rate::measure(each.requests.unwrap_or(0), each.connections, watched);
        }
    }
}

/// How a command's connections are brought to the proxy.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Method {
    Seccomp,
    /// The addresses in its environment are rewritten, so any that it gets from elsewhere are missed.
    Environment,
    /// The connections of containers or pods are redirected in their own network namespaces.
    Redirect,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Dependency {
    pub name: String,
    /// `HOST:PORT`, with the host's name if it is known and is not loopback.
    pub address: String,
    pub protocol: WireProtocol,
    pub connections: u64,
    /// The attempts to connect that the dependency refused or left unanswered.
    pub failed_connections: u64,
    /// The number of requests or statements. `None` unless Squall has read them.
    pub requests: Option<u64>,
    /// `None` if nothing reached it while the map was made, as when it was first called under a fault.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub rate: Option<Rate>,
    /// The commonest routes first.
    pub routes: Vec<Route>,
    /// The commonest statements first.
    pub statements: Vec<Statement>,
    /// The programs that call it, or their names on this map if they are dependencies themselves.
    pub callers: Vec<String>,
    /// The callers again, with what their names do not tell.
    pub sources: Vec<Source>,
    /// The program that serves it, if the command itself started that.
    pub served_by: Option<String>,
    /// Whether its requests were read inside TLS.
    pub decrypted: bool,
    /// Why it gets no fault.
    pub spared: Option<Spared>,
    /// Its place in the [`Atlas`].
    #[serde(skip)]
    pub index: usize,
    /// The address that was dialled first.
    #[serde(skip, default = "unknown_address")]
    pub dialled: SocketAddr,
    /// Whether it was called while the command was probed.
    #[serde(skip)]
    pub is_reached: bool,
    /// Set if its caller is a container or a pod.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub edge: Option<Edge>,
}

impl Dependency {
    /// Adds the callers that a later map shows for the same dependency.
    pub fn add_callers_of(&mut self, later: &Self) {
        // A program is known as a server only once something has called it.
        let has_become_a_server = |old: &Source| {
            let mut same = later.sources.iter().filter(|new| new.program == old.program).peekable();
            same.peek().is_some() && same.all(|new| new.serves.is_some() && !new.first_under_fault)
        };
        self.sources.retain(|old| old.serves.is_some() || !has_become_a_server(old));
        for new in &later.sources {
            if !self.sources.iter().any(|old| old.is_same_as(new)) {
                self.sources.push(new.clone());
            }
        }
        self.callers.extend(later.callers.iter().cloned());
        self.callers.sort();
        self.callers.dedup();
    }
}

/// What stands for `dialled` in a map that was read back from a report.
fn unknown_address() -> SocketAddr {
    (Ipv4Addr::UNSPECIFIED, 0).into()
}

/// Requests with the same method and path. Each part of the path that varies or may be secret is `{id}`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Route {
    pub method: String,
    pub path: String,
    pub requests: u64,
}

/// The statements of a database that differ only in their values.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Statement {
    pub shape: String,
    pub calls: u64,
}

impl Route {
    /// Those that a map shows, in its order.
    pub fn commonest(all: impl Iterator<Item = Self>) -> Vec<Self> {
        let mut routes: Vec<Self> = all.collect();
        routes.sort_by_key(|route| Reverse(route.requests));
        routes.truncate(SHOWN_ROUTES);
        routes
    }
}

impl Statement {
    /// Those that a map shows, in its order.
    pub fn commonest(all: impl Iterator<Item = Self>) -> Vec<Self> {
        let mut statements: Vec<Self> = all.collect();
        statements.sort_by_key(|statement| Reverse(statement.calls));
        statements.truncate(SHOWN_STATEMENTS);
        statements
    }
}

/// Why a dependency gets no fault.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Spared {
    UnderTest,
    BuildTool,
    NeverUsed,
    RandomPort,
    NotAllowed,
    Outside,
}

impl Spared {
    pub fn reason(self) -> &'static str {
        match self {
            Self::UnderTest => "it is the command's own server, called by its tests",
            Self::BuildTool => "only a build tool calls it",
            Self::NeverUsed => "no connection to it carried anything",
            Self::RandomPort => "its port changes from run to run",
            Self::NotAllowed => "it is not loopback, and has no `--allow-target`",
            Self::Outside => "it is no known container or Service, and has no `--allow-target`",
        }
    }

    /// Whether a search that leaves it out has left out a real dependency.
    pub fn leaves_a_gap(self) -> bool {
        matches!(self, Self::RandomPort | Self::NotAllowed | Self::Outside)
    }
}

/// A protocol, as far as the first bytes of a connection show it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum WireProtocol {
    Http,
    Grpc,
    Tls,
    Postgres,
    Mysql,
    Redis,
    Kafka,
    Amqp,
    Mongodb,
    Tcp,
}

impl WireProtocol {
    pub fn name(self) -> &'static str {
        match self {
            Self::Http => "http",
            Self::Grpc => "grpc",
            Self::Tls => "tls",
            Self::Postgres => "postgres",
            Self::Mysql => "mysql",
            Self::Redis => "redis",
            Self::Kafka => "kafka",
            Self::Amqp => "amqp",
            Self::Mongodb => "mongodb",
            Self::Tcp => "tcp",
        }
    }

    pub fn is_http(self) -> bool {
        matches!(self, Self::Http | Self::Grpc)
    }

    /// Whether it says what kind of server speaks it, as the protocol of a database or a broker does.
    fn names_its_server(self) -> bool {
        !matches!(self, Self::Http | Self::Grpc | Self::Tls | Self::Tcp)
    }
}

/// A process that made a call.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Process {
    pub pid: i32,
    pub parent: i32,
    /// What [`program_name`] makes of its command line.
    pub program: String,
}

/// The address with `::ffff:a.b.c.d` as plain IPv4.
pub fn unmapped(address: SocketAddr) -> SocketAddr {
    match address.ip().to_canonical() {
        ip @ IpAddr::V4(_) => (ip, address.port()).into(),
        IpAddr::V6(_) => address,
    }
}

/// A key for comparing addresses, under which all that `localhost` may mean are equal.
pub fn place_of(address: SocketAddr) -> SocketAddr {
    let ip = address.ip().to_canonical();
    let is_localhost = ip.is_unspecified() || (ip.is_ipv6() && ip.is_loopback());
    (if is_localhost { Ipv4Addr::LOCALHOST.into() } else { ip }, address.port()).into()
}
