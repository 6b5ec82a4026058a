//! Chooses between HTTP and the protocols of databases by a connection's first bytes.

use std::future::pending;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use tokio::net::TcpStream;
use tokio::time::sleep;

use super::database::{self, Database, Dialect};
use super::handler::{Handler, Serving, Shared};
use super::http::{self, Http, Tls};
use crate::address::Destination;
use crate::connection::Client;
use crate::descriptors::Purpose;
use crate::error::AddressError;
use crate::limits;
use crate::rule::CallCheck;

#[derive(Debug)]
pub(super) struct Detect {
    http: Arc<Http>,
    tls: Tls,
    /// A client has spoken HTTP, so no later one is looked at.
    is_http: AtomicBool,
}

impl Detect {
    pub(super) fn new(tls: Tls, preserve_host: bool) -> Self {
        let is_http = AtomicBool::new(tls.listener.is_some());
        Self { http: Arc::new(Http::new(tls.clone(), preserve_host)), tls, is_http }
    }

    /// The database that the client's first bytes are meant for, if they are meant for one.
    async fn listen_to(&self, client: &Client) -> Option<Dialect> {
        let mut bytes = [0; 6];
        let length = client.peek(&mut bytes).await.ok()?;
        match &bytes[..length] {
            [] => None,
            [0, ..] => Some(Dialect::Postgres),
            [b'*', ..] | b"PING\r\n" => Some(Dialect::Redis),
            _ => {
                self.is_http.store(true, Ordering::Relaxed);
                None
            }
        }
    }
}

/// Gives a connection to the upstream if that speaks first, as MySQL does. Otherwise it never returns.
async fn await_server_first(destination: &Destination, shared: &Shared) -> TcpStream {
    sleep(limits::CLIENTS_TURN).await;
    let asking = async {
        let _permit = shared.quota.permit_upstream().await;
        let upstream = shared.quota.connect(destination).await.ok()?;
        upstream.peek(&mut [0]).await.is_ok_and(|length| length > 0).then_some(upstream)
    };
    match tokio::time::timeout(limits::HANDSHAKE, asking).await {
        Ok(Some(upstream)) => upstream,
        _ => pending().await,
    }
}

impl Handler for Detect {
    fn admission(&self) -> Purpose {
        Purpose::Client
    }

    fn check_destination(&self, destination: &Destination) -> Result<(), AddressError> {
        self.http.check_destination(destination)
    }

    fn call_check(&self) -> Option<CallCheck> {
        Some(|matcher, action| match matcher.statements {
            Some(_) => database::check_rule(None, matcher, action),
            None => http::check_rule(matcher, action),
        })
    }

    fn serve(self: Arc<Self>, client: Client, destination: Arc<Destination>, shared: Arc<Shared>) -> Serving {
        if self.is_http.load(Ordering::Relaxed) {
            return self.http.clone().serve(client, destination, shared);
        }
        Box::pin(async move {
            let (dialect, upstream) = match shared.database.dialect() {
                // Its client would wait for ever if the server were down.
                Some(Dialect::Mysql) => (Some(Dialect::Mysql), None),
                _ => tokio::select! {
                    biased;
                    dialect = self.listen_to(&client) => (dialect, None),
                    () = shared.draining.cancelled() => return,
                    upstream = await_server_first(&destination, &shared) => (Some(Dialect::Mysql), Some(upstream)),
                },
            };
            let Some(dialect) = dialect else {
                return self.http.clone().serve(client, destination, shared).await;
            };
            let _permit = shared.quota.permit_upstream().await;
            Database::new(dialect, self.tls.clone()).converse(client, upstream, destination, shared).await;
        })
    }
}
