//! PostgreSQL, MySQL and Redis.
//!
//! Each protocol is a [`Conversation`], which looks at the head of every message and does no I/O. `session` moves the
//! bytes, and `wire` holds what the two share. With no rule armed, every byte is passed on as it came.
//!
//! An error is never just made up. The server gets a statement that fails in place of the client's, and only the
//! wording of its answer is replaced, so the session is left as a real error leaves it.

mod failure;
#[cfg(any(test, feature = "fuzzing"))]
pub(crate) mod fuzz;
mod mysql;
mod outbox;
mod postgres;
mod prepared;
mod redis;
mod session;
mod sql;
mod statement;
mod tls;
mod wire;

use std::fmt;
use std::sync::{Arc, OnceLock};

use serde::{Deserialize, Serialize};
use tokio::net::TcpStream;

pub use self::failure::DatabaseError;
pub use self::tls::DatabaseTls;
use self::tls::TlsHistory;
use self::wire::Conversation;
use super::handler::{Handler, Serving, Shared};
use super::http::Tls;
use super::opaque::Opaque;
use crate::address::Destination;
use crate::connection::Client;
use crate::descriptors::Purpose;
use crate::error::{AddressError, RuleError};
use crate::rule::{CallAction, CallCheck, RequestMatch};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Dialect {
    Postgres,
    Mysql,
    Redis,
}

impl Dialect {
    fn conversation(self) -> Box<dyn Conversation> {
        match self {
            Self::Postgres => Box::<postgres::Postgres>::default(),
            Self::Mysql => Box::<mysql::Mysql>::default(),
            Self::Redis => Box::<redis::Redis>::default(),
        }
    }
}

impl fmt::Display for Dialect {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Postgres => "PostgreSQL",
            Self::Mysql => "MySQL",
            Self::Redis => "Redis",
        })
    }
}

/// What a proxy has learnt about its database from earlier sessions.
#[derive(Debug, Default)]
pub(crate) struct KnownDatabase {
    dialect: OnceLock<Dialect>,
    tls: TlsHistory,
}

impl KnownDatabase {
    pub(crate) fn dialect(&self) -> Option<Dialect> {
        self.dialect.get().copied()
    }

    pub(crate) fn note_dialect(&self, dialect: Dialect) {
        self.dialect.get_or_init(|| dialect);
    }

    /// Fails if the action is an error that the database is known to lack.
    pub(crate) fn check(&self, action: &CallAction) -> Result<(), RuleError> {
        check_error(self.dialect(), action)
    }
}

fn check_error(dialect: Option<Dialect>, action: &CallAction) -> Result<(), RuleError> {
    match (dialect, action) {
        (Some(dialect), CallAction::Fail(error)) if !error.exists_in(dialect) => {
            Err(RuleError::NoSuchError(dialect))
        }
        _ => Ok(()),
    }
}

pub(super) fn check_rule(
    dialect: Option<Dialect>,
    matcher: &RequestMatch,
    action: &CallAction,
) -> Result<(), RuleError> {
    let is_possible =
        matches!(action, CallAction::DelayResponse { .. } | CallAction::Fail(_) | CallAction::LoseResponse);
    if matcher.statements.is_some() && is_possible {
        check_error(dialect, action)
    } else {
        Err(RuleError::NotHttp)
    }
}

#[derive(Clone, Debug)]
pub(super) struct Database {
    dialect: Dialect,
    tls: Option<DatabaseTls>,
}

impl Database {
    pub(super) fn new(dialect: Dialect, Tls { listener, database, .. }: Tls) -> Self {
        let with_own_certificate =
            |usual: DatabaseTls| DatabaseTls { listener: listener.map_or(usual.listener, Arc::new), ..usual };
        Self { dialect, tls: database.map(with_own_certificate) }
    }

    /// Serves one client. `upstream` is a connection that has already been made for it.
    pub(super) async fn converse(
        self,
        client: Client,
        upstream: Option<TcpStream>,
        destination: Arc<Destination>,
        shared: Arc<Shared>,
    ) {
        let upstream = match upstream {
            Some(upstream) => Ok(upstream),
            None => Box::pin(shared.quota.connect(&destination)).await,
        };
        match upstream {
            Ok(upstream) => {
                let quota = shared.quota.clone();
                client.serve(quota, |client| session::run(self, client, upstream, destination, shared)).await;
            }
            Err(error) => {
                tracing::debug!(%error, "reset a client, because its database cannot be reached");
                client.reset();
            }
        }
    }
}

impl Handler for Database {
    fn admission(&self) -> Purpose {
        Purpose::Pair
    }

    fn check_destination(&self, destination: &Destination) -> Result<(), AddressError> {
        // Elsewhere, TLS is passed on unread. An intercepted connection is open already, so it gets only a warning.
        let has_certificate = self.tls.as_ref().is_some_and(DatabaseTls::has_client_certificate);
        if has_certificate && !destination.endpoint.is_loopback() {
            if destination.intercepted.is_none() {
                return Err(AddressError::RemoteClientCertificate);
            }
            tracing::warn!("{}", AddressError::RemoteClientCertificate);
        }
        Opaque.check_destination(destination)
    }

    fn call_check(&self) -> Option<CallCheck> {
        Some(match self.dialect {
            Dialect::Postgres => |matcher, action| check_rule(Some(Dialect::Postgres), matcher, action),
            Dialect::Mysql => |matcher, action| check_rule(Some(Dialect::Mysql), matcher, action),
            Dialect::Redis => |matcher, action| check_rule(Some(Dialect::Redis), matcher, action),
        })
    }

    fn serve(self: Arc<Self>, client: Client, destination: Arc<Destination>, shared: Arc<Shared>) -> Serving {
        Box::pin(Arc::unwrap_or_clone(self).converse(client, None, destination, shared))
    }
}
