//! Binds a server's address and serves a site there, with bounds on the number, size and silence of connections.

use std::convert::Infallible;
use std::io;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use axum::http::StatusCode;
use hyper::service::Service;
use hyper_util::service::TowerToHyperService;
use squall_core::address::HostPort;
use squall_core::policy::{Grants, Need};
use squall_core::words::quote;
use squall_core::{Error, ErrorKind};
use squall_http::server::HttpServer;
use tokio::net::TcpListener;
use tokio::task::JoinSet;

use crate::error::ApiError;
use crate::guard::{self, Access};
use crate::site::Site;
use crate::state::AppState;
use crate::{api, ingest, page};

const SERVER: HttpServer = HttpServer {
    // Callers must not use up the descriptors that a rollback needs.
    max_connections: Some(128),
    max_head_size: Some(64 << 10),
    head_timeout: Some(Duration::from_secs(10)),
    // A follower that has stopped reading gives up its place.
    unread_timeout: Some(Duration::from_secs(60)),
    ..HttpServer::UNLIMITED
};
const FOLLOWER_POLL: Duration = Duration::from_millis(100);

/// An address that is bound but not yet served.
pub struct Listener {
    socket: TcpListener,
    address: SocketAddr,
    access: Access,
}

/// A server that stops when this is dropped.
pub struct RunningServer {
    state: Arc<AppState>,
    _task: JoinSet<Infallible>,
}

impl Listener {
    /// Binds `HOST:PORT`, or `:PORT` for every interface.
    ///
    /// The error is a refusal if the address itself is at fault, and a failure if it may pass, as a busy port does.
    pub async fn bind(address: &str, access: Access) -> Result<Self, Error> {
        let cannot_listen = |error: io::Error| {
            let kind = if error.kind() == io::ErrorKind::InvalidInput {
                ErrorKind::Refused
            } else {
                ErrorKind::Failed
            };
            Error::new(
                kind,
                format!("cannot listen on {}: {}", quote(address), squall_os::error_text(&error)),
            )
            .with_help("give a free HOST:PORT; port 0 picks one")
        };
        let with_host =
            if address.starts_with(':') { format!("0.0.0.0{address}") } else { address.to_owned() };
        let resolved: Vec<SocketAddr> =
            tokio::net::lookup_host(with_host).await.map_err(cannot_listen)?.collect();
        if access.token.is_none() && !resolved.iter().all(|each| each.ip().is_loopback()) {
            return Err(Error::refused(format!("{} is not loopback, so it needs a token", quote(address)))
                .with_help(
                    "set SQUALL_STREAM_TOKEN to a long random text, here and wherever runs are sent from",
                ));
        }
        let socket = TcpListener::bind(resolved.as_slice()).await.map_err(cannot_listen)?;
        Ok(Self { address: socket.local_addr().map_err(cannot_listen)?, socket, access })
    }

    /// The URL at which this machine reaches the server.
    pub fn url(&self) -> String {
        if self.address.ip().is_unspecified() {
            format!("http://localhost:{}", self.address.port())
        } else {
            format!("http://{}", self.address)
        }
    }

    pub fn serve(self, site: Site) -> RunningServer {
        let state = Arc::new(AppState::new(site));
        let routes = (api::routes().merge(ingest::routes()).merge(page::routes()))
            .fallback(async || ApiError::new(StatusCode::NOT_FOUND, "there is no such page"))
            .with_state(state.clone());
        let routes =
            TowerToHyperService::new(guard::around(routes, self.access, self.address.ip().is_loopback()));
        let mut task = JoinSet::new();
        task.spawn(SERVER.serve(self.socket, move |request| {
            let response = routes.call(request);
            async { response.await.unwrap_or_else(|never| match never {}) }
        }));
        RunningServer { state, _task: task }
    }
}

impl RunningServer {
    /// Waits until nobody follows a run or a page.
    pub async fn followers_gone(&self) {
        while self.state.has_followers() {
            tokio::time::sleep(FOLLOWER_POLL).await;
        }
    }
}

/// Refuses to serve a run's events on a host that an untrusted caller has no grant for.
pub fn check_pull_address(address: &str, grants: &Grants) -> Result<(), Error> {
    if !grants.untrusted {
        return Ok(());
    }
    // Only the host matters, and `HostPort` would refuse port 0.
    let host = address.rsplit_once(':').map_or(address, |(host, _)| host);
    let place = HostPort::parse(&format!("{host}:1").as_str().into())?;
    grants.check(&Need::for_address(&place)).map_err(Error::refused)
}

/// The URL at which the server at `base`, which has no slash at its end, takes pushes.
pub fn ingest_url(base: &str) -> Result<String, Error> {
    if base.contains(['?', '#']) {
        return Err(Error::refused("the live URL has a query or a fragment")
            .with_help("give the address that `squall serve` prints"));
    }
    Ok(format!("{base}/v1/ingest"))
}
