//! The handle that starts, controls and stops one proxy.

use std::io;
use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use tokio::net::TcpStream;
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

use crate::address::{Endpoint, Upstream, upstream_error};
use crate::error::{plain_words, why_unreachable};
use crate::listener::Listener;
use crate::room::{Permit, Room, Use};
use crate::rules::RuleList;
use crate::stream::Stream;
use crate::tcp::{self, ArmedTcp, TcpControl, TcpRule, Traffic};
use crate::tls::{Legs, Offer, Tls};
use crate::workers::Workers;
use crate::{Armed, Rule, RuleError, Shortage, StartError, http1, socket};

/// What a proxy understands of its traffic.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Protocol {
    /// HTTP/1.0, HTTP/1.1 and HTTP/2.
    #[default]
    Http,
    /// Bytes, passed on unread.
    Tcp,
}

/// The settings of one proxy.
#[derive(Clone, Debug, Default)]
pub struct Config {
    /// `HOST:PORT`, or `:PORT` for every interface. Port 0 picks a free one.
    pub listen: String,
    /// `HOST:PORT` or `http[s]://HOST[:PORT][/prefix]`.
    pub upstream: String,
    pub protocol: Protocol,
    /// Pass on the client's `Host` header in place of the upstream's name.
    pub preserve_host: bool,
    /// Only an HTTP proxy reads this.
    pub tls: Tls,
}

/// A listening proxy. Dropping it closes the listener and every connection.
#[derive(Debug)]
pub struct Proxy {
    shared: Arc<Shared>,
    listeners: Vec<Arc<Listener>>,
}

/// What the handle and all connections of one proxy have in common.
#[derive(Debug)]
pub(crate) struct Shared {
    pub(crate) upstream: Upstream,
    pub(crate) preserve_host: bool,
    pub(crate) legs: Legs,
    pub(crate) rules: Arc<RuleList>,
    /// How many requests have come, whatever became of them.
    pub(crate) requests: AtomicU64,
    pub(crate) room: Arc<Room>,
    tcp: Arc<TcpControl>,
    /// Asks connections to end after the request in flight.
    pub(crate) draining: CancellationToken,
    /// Ends connections wherever they are.
    closed: CancellationToken,
    protocol: Protocol,
    tasks: TaskTracker,
    workers: Arc<Workers>,
}

impl Shared {
    /// Opens an upstream connection for an HTTP client, once there is room. The error is the cause in words.
    pub(crate) async fn connect(&self, offer: Offer) -> Result<(Stream, Permit), String> {
        let permit = self.room.permit_upstream().await;
        let tcp =
            self.room.connect(&self.upstream.endpoint).await.map_err(|error| why_unreachable(&error))?;
        Ok((self.legs.secure(tcp, offer).await?, permit))
    }
}

impl Proxy {
    /// Starts a proxy, which is listening on return. The upstream need not be up yet.
    pub async fn start(config: Config) -> Result<Proxy, StartError> {
        Self::start_with(config, Arc::default()).await
    }

    /// Like [`Self::start`], with TCP rules that are in place before the first client is accepted.
    pub async fn start_with(config: Config, tcp: Arc<TcpControl>) -> Result<Proxy, StartError> {
        let cannot_listen = |cause: String| StartError::Listen { address: config.listen.clone(), cause };
        let upstream = Upstream::parse(&config.upstream, config.protocol)?;
        let legs =
            Legs::new(config.tls, &upstream).map_err(|cause| upstream_error(&config.upstream, cause))?;
        let endpoint = Endpoint::parse(&config.listen, None).map_err(|cause| cannot_listen(cause.into()))?;
        let (workers, listeners) = listen(endpoint).await.map_err(|e| cannot_listen(plain_words(&e)))?;
        if listeners.iter().any(|listener| upstream.leads_to(listener.address)) {
            return Err(upstream_error(&config.upstream, "that is the proxy's own address"));
        }

        let shared = Arc::new(Shared {
            upstream,
            preserve_host: config.preserve_host,
            legs,
            rules: Arc::default(),
            requests: AtomicU64::new(0),
            room: Room::new(listeners.len()),
            tcp,
            draining: CancellationToken::new(),
            closed: CancellationToken::new(),
            protocol: config.protocol,
            tasks: TaskTracker::new(),
            workers,
        });
        let listeners: Vec<_> = listeners.into_iter().map(Arc::new).collect();
        for listener in &listeners {
            shared.tasks.spawn_on(accept_clients(listener.clone(), shared.clone()), shared.workers.next());
        }
        Ok(Proxy { shared, listeners })
    }

    /// The address that clients connect to. Where there are several, the first IPv4 one.
    pub fn local_addr(&self) -> SocketAddr {
        self.listeners[0].address
    }

    /// How many requests it has had. A TCP proxy cannot tell.
    pub fn requests(&self) -> Option<u64> {
        (self.shared.protocol == Protocol::Http).then(|| self.shared.requests.load(Ordering::Relaxed))
    }

    /// What its connections have lacked so far, if anything. Traffic in a time during which the count
    /// grew says nothing about the system under test. This takes one brief lock.
    pub fn shortage(&self) -> Option<Shortage> {
        self.shared.room.shortage()
    }

    /// Applies `rule` to every request that arrives from now on, on open connections too, after the
    /// rules armed before it. Never waits on a connection.
    pub fn arm(&self, rule: Rule) -> Result<Armed, RuleError> {
        match self.shared.protocol {
            Protocol::Http => self.shared.rules.arm(rule),
            Protocol::Tcp => Err(RuleError::NotHttp),
        }
    }

    /// Applies `rule` to every byte sent from now on, on open connections too. Never waits on a connection.
    pub fn arm_tcp(&self, rule: TcpRule) -> Result<ArmedTcp, RuleError> {
        match self.shared.protocol {
            Protocol::Tcp => self.shared.tcp.arm(rule),
            Protocol::Http => Err(RuleError::NotTcp),
        }
    }

    /// What a TCP proxy has carried so far: upstream, then downstream.
    pub fn traffic(&self) -> [Traffic; 2] {
        self.shared.tcp.traffic()
    }

    /// Frees the port, lets requests in flight finish for at most `grace`, and closes the rest.
    ///
    /// A TCP or upgraded connection counts as in flight for as long as it is open.
    pub async fn shutdown(&self, grace: Duration) {
        self.stop_accepting();
        let shared = self.shared.clone();
        shared.tasks.close();
        // Timed on a worker, because the caller's clock may be paused.
        let closing = self.shared.workers.next().spawn(async move {
            let _ = tokio::time::timeout(grace, shared.tasks.wait()).await;
            shared.closed.cancel();
            shared.tasks.wait().await;
        });
        let _ = closing.await;
    }

    fn stop_accepting(&self) {
        self.shared.draining.cancel();
        for listener in &self.listeners {
            listener.close();
        }
    }
}

impl Drop for Proxy {
    fn drop(&mut self) {
        self.shared.closed.cancel();
        self.stop_accepting();
    }
}

/// Binds on a worker, so that the sockets do not depend on the caller's runtime.
async fn listen(endpoint: Endpoint) -> io::Result<(Arc<Workers>, Vec<Listener>)> {
    let workers = Workers::shared()?;
    let binding = workers.next().spawn(async move { Listener::bind_all(endpoint.resolve().await?) });
    Ok((workers, binding.await??))
}

async fn accept_clients(listener: Arc<Listener>, shared: Arc<Shared>) {
    let purpose = match shared.protocol {
        Protocol::Http => Use::HttpClient,
        Protocol::Tcp => Use::TcpPair,
    };
    // While one client waits for room, those behind it wait in the kernel's queue and hold no descriptor.
    let next = || async { (listener.accept(&shared.room).await, shared.room.admit(purpose).await) };
    while let Some((client, permit)) = shared.draining.run_until_cancelled(next()).await {
        let tracked = shared.tasks.token();
        let for_client = shared.clone();
        shared.workers.spawn(move || async move {
            // Checking a token takes its lock, so each connection gets its own.
            let closed = for_client.closed.child_token();
            closed.run_until_cancelled(serve(client, for_client)).await;
            drop((permit, tracked));
        });
    }
}

async fn serve(client: std::net::TcpStream, shared: Arc<Shared>) {
    let Ok(client) = TcpStream::from_std(client).inspect_err(|error| _ = shared.room.record_error(error))
    else {
        return;
    };
    socket::tune(&client);
    match shared.protocol {
        // Boxed, so that a TCP connection does not pay for HTTP's larger state.
        Protocol::Http => Box::pin(http1::serve(client, shared)).await,
        Protocol::Tcp => tcp::serve(client, &shared.upstream.endpoint, &shared.tcp, &shared.room).await,
    }
}
