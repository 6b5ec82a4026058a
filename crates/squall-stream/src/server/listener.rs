//! Takes connections, and bounds their number, their size and their silence.

use std::io;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use axum::Router;
use hyper::server::conn::http1;
use hyper_util::rt::{TokioIo, TokioTimer};
use hyper_util::service::TowerToHyperService;
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::Semaphore;
use tokio::task::JoinSet;

use super::guard::{self, Access};
use super::{MOST_FOLLOWERS, Shared, Site, router};

/// Callers must not use up the descriptors that a rollback needs.
const MOST_CONNECTIONS: usize = 128;
const HEAD_LIMIT: Duration = Duration::from_secs(10);
const LARGEST_HEAD: usize = 64 << 10;
const ACCEPT_PAUSE: Duration = Duration::from_millis(100);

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
    _task: JoinSet<()>,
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
        task.spawn(accept(self.socket, routes));
        Serving { followers, _task: task }
    }
}

impl Serving {
    /// Waits until nobody follows a run.
    pub async fn unwatched(&self) {
        while self.followers.available_permits() < MOST_FOLLOWERS {
            tokio::time::sleep(ACCEPT_PAUSE).await;
        }
    }
}

async fn accept(socket: TcpListener, routes: Router) {
    let mut connections = JoinSet::new();
    loop {
        while connections.try_join_next().is_some() {}
        if connections.len() >= MOST_CONNECTIONS {
            connections.join_next().await;
        }
        match socket.accept().await {
            Ok((stream, _)) => _ = connections.spawn(converse(stream, routes.clone())),
            Err(_) => tokio::time::sleep(ACCEPT_PAUSE).await,
        }
    }
}

async fn converse(stream: TcpStream, routes: Router) {
    // A follower that has stopped reading gives up its place.
    #[cfg(target_os = "linux")]
    let _ = socket2::SockRef::from(&stream).set_tcp_user_timeout(Some(Duration::from_secs(60)));
    let mut http = http1::Builder::new();
    http.timer(TokioTimer::new()).header_read_timeout(HEAD_LIMIT).max_buf_size(LARGEST_HEAD);
    // An error concerns only this caller.
    let _ = http.serve_connection(TokioIo::new(stream), TowerToHyperService::new(routes)).await;
}
