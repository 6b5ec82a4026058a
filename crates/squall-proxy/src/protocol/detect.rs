//! Chooses between HTTP and the protocols of databases by a connection's first bytes, until the upstream has
//! answered in one of them.

use std::future::pending;
use std::sync::Arc;
use std::sync::atomic::Ordering;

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
}

impl Detect {
    pub(super) fn new(tls: Tls, preserve_host: bool) -> Self {
        Self { http: Arc::new(Http::new(tls.clone(), preserve_host)), tls }
    }
}

/// The database that the client's first bytes are meant for, if they are meant for one.
async fn listen_to(client: &Client) -> Option<Dialect> {
    let mut bytes = [0; 5];
    let length = client.peek(&mut bytes).await.ok()?;
    bytes.make_ascii_uppercase();
    match &bytes[..length] {
        [0, ..] => Some(Dialect::Postgres),
        [b'*', ..] | b"PING\r" | b"PING\n" => Some(Dialect::Redis),
        _ => None,
    }
}

/// Gives a connection to the upstream if that speaks first, as MySQL does. Otherwise it never returns.
async fn await_server_first(destination: &Destination, shared: &Shared) -> TcpStream {
    sleep(limits::CLIENTS_TURN).await;
    let asking = async {
        let _permit = shared.quota.permit_upstream().await;
        let upstream = shared.quota.connect(destination).await.ok()?;
        let mut head = [0; 4];
        let length = upstream.peek(&mut head).await.ok()?;
        // An HTTP server may turn a silent client away, and one of HTTP/2 may send its settings at once.
        (!matches!(&head[..length], [] | b"HTTP" | [0, 0, _, 4])).then_some(upstream)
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
        if self.tls.listener.is_some() || shared.speaks_http.load(Ordering::Relaxed) {
            return self.http.clone().serve(client, destination, shared);
        }
        Box::pin(async move {
            let (dialect, upstream) = match shared.database.dialect() {
                Some(known) => (Some(known), None),
                None => tokio::select! {
                    biased;
                    dialect = listen_to(&client) => (dialect, None),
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
