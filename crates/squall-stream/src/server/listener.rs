//! Takes connections, and bounds their number, their size and their silence.

use std::convert::Infallible;
use std::io;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use hyper::service::Service;
use hyper_util::service::TowerToHyperService;
use squall_http::server::HttpServer;
use tokio::net::TcpListener;
use tokio::sync::Semaphore;
use tokio::task::JoinSet;

use super::guard::{self, Access};
use super::{MOST_FOLLOWERS, Shared, Site, router};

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

pub struct Listener {
    socket: TcpListener,
    address: SocketAddr,
    access: Access,
}

/// Why an address cannot be served on.
pub enum Unfit {
    NeedsToken,
    Io(io::Error),
}

/// The server stops when this is dropped.
pub struct Serving {
    followers: Arc<Semaphore>,
    _task: JoinSet<Infallible>,
}

impl Listener {
    /// `address` is `HOST:PORT`, or `:PORT` for every interface.
    pub async fn bind(address: &str, access: Access) -> Result<Self, Unfit> {
        let address = if address.starts_with(':') { format!("0.0.0.0{address}") } else { address.to_owned() };
        let places: Vec<SocketAddr> = tokio::net::lookup_host(address).await.map_err(Unfit::Io)?.collect();
        if access.token.is_none() && !places.iter().all(|place| place.ip().is_loopback()) {
            return Err(Unfit::NeedsToken);
        }
        let socket = TcpListener::bind(places.as_slice()).await.map_err(Unfit::Io)?;
        Ok(Self { address: socket.local_addr().map_err(Unfit::Io)?, socket, access })
    }

    pub fn address(&self) -> SocketAddr {
        self.address
    }

    pub fn serve(self, site: Site) -> Serving {
        let followers = Arc::new(Semaphore::new(MOST_FOLLOWERS));
        let shared = Arc::new(Shared { site, followers: followers.clone(), trends: Default::default() });
        let routes = guard::around(router(shared), self.access, self.address.ip().is_loopback());
        let mut task = JoinSet::new();
        let routes = TowerToHyperService::new(routes);
        task.spawn(SERVER.serve(self.socket, move |request| {
            let response = routes.call(request);
            async { response.await.unwrap_or_else(|never| match never {}) }
        }));
        Serving { followers, _task: task }
    }
}

impl Serving {
    /// Waits until nobody follows a run.
    pub async fn unwatched(&self) {
        while self.followers.available_permits() < MOST_FOLLOWERS {
            tokio::time::sleep(FOLLOWER_POLL).await;
        }
    }
}
