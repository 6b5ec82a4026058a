//! How much a proxy with no port reads of its connections.

use std::sync::LazyLock;

use serde::{Deserialize, Serialize};
use squall_core::Error;
use squall_core::address::Upstream;
use squall_core::map::WireProtocol;
use squall_core::scenario;
use squall_http::tls;
use squall_proxy::{DatabaseTls, Dialect, Protocol};

use crate::Greeting;

/// The protocols that a proxy must read, so that its faults can apply.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Interest {
    /// With `Auto`, the proxy reads each database that it recognises.
    pub protocol: Protocol,
    /// Whether it reads HTTP.
    pub reads_calls: bool,
}

impl Interest {
    pub const NONE: Self = Self { protocol: Protocol::Tcp, reads_calls: false };

    pub fn of(proxy: &scenario::Proxy) -> Self {
        let protocol = match proxy.protocol {
            None if proxy.reads_statements => Protocol::Auto,
            None if proxy.decrypt => Protocol::Http,
            None if proxy.is_explored => Protocol::Auto,
            // Passing bytes on can change nothing.
            None => Protocol::Tcp,
            given => wire_protocol(given, &proxy.upstream),
        };
        Self {
            protocol,
            reads_calls: protocol == Protocol::Http || (protocol == Protocol::Auto && proxy.is_explored),
        }
    }

    /// The database that the scenario says the proxy is for.
    fn dialect(self) -> Option<Dialect> {
        let dialects = [Dialect::Postgres, Dialect::Mysql, Dialect::Redis];
        dialects.into_iter().find(|dialect| Protocol::from(*dialect) == self.protocol)
    }

    pub fn reads_statements(self) -> bool {
        self.dialect().is_some() || self.protocol == Protocol::Auto
    }

    /// The database protocol in which to read a connection, if it is to be read in one. `discovers` says that no fault
    /// has asked for statements yet.
    pub fn dialect_for(self, greeting: &Greeting, discovers: bool) -> Option<Dialect> {
        self.dialect().or(match greeting.protocol {
            _ if !self.reads_statements() => None,
            Some(WireProtocol::Postgres) => Some(Dialect::Postgres),
            Some(WireProtocol::Mysql) => Some(Dialect::Mysql),
            Some(WireProtocol::Redis) => Some(Dialect::Redis),
            // A fault on statements must hear of the sessions that it cannot read, whichever protocol tries to.
            _ => (!self.reads_calls && !discovers).then_some(Dialect::Postgres),
        })
    }
}

/// The protocol of a proxy that listens. Only a web server is given as a URL, so there is nothing to detect for one.
pub fn wire_protocol(given: Option<scenario::Protocol>, upstream: &Upstream) -> Protocol {
    match (given, upstream) {
        (None, Upstream::Address(_)) => Protocol::Auto,
        (None | Some(scenario::Protocol::Http), _) => Protocol::Http,
        (Some(scenario::Protocol::Tcp), _) => Protocol::Tcp,
        (Some(scenario::Protocol::Postgres), _) => Protocol::Postgres,
        (Some(scenario::Protocol::Mysql), _) => Protocol::Mysql,
        (Some(scenario::Protocol::Redis), _) => Protocol::Redis,
    }
}

/// What a proxy needs to read the TLS of a database on loopback. The key is made once, and stays in memory.
pub fn tls_for_databases() -> Result<DatabaseTls, Error> {
    static MADE: LazyLock<Result<DatabaseTls, Error>> = LazyLock::new(|| {
        let listener = tls::Authority::new()?.server_for("localhost")?.into();
        Ok(DatabaseTls { listener, upstream: tls::client_for_loopback()?.into() })
    });
    MADE.clone()
}
