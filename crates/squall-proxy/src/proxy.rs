//! The handle that starts, controls and stops one proxy, and the two ways in which a connection arrives.

use std::io;
use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::{Duration, Instant};

use tokio::net::TcpStream;
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

use crate::address::{Destination, Endpoint};
use crate::call::{Activity, Census, RouteOf, WatchedWrites};
use crate::connection::{Client, Screening, Traffic, screen};
use crate::descriptors::Permit;
use crate::error::{AddressError, AdoptError, RuleError, StartError, error_text};
use crate::intercepted::Reading;
use crate::listener::Listener;
use crate::protocol::http::Tls;
use crate::protocol::{Control, Handler, Protocol, Shared};
use crate::rule::{Action, Armed, CallName, ConnectionAction, Rule};
use crate::shortage::Shortage;
use crate::socket;
use crate::workers::Workers;

/// The settings of a proxy that listens on a port.
#[derive(Clone, Debug, Default)]
pub struct Config {
    /// Where it listens: `HOST:PORT`, or `:PORT` for every interface. Port 0 picks a free one.
    pub listen: String,
    /// The destination of the clients of that port: `HOST:PORT` or `http[s]://HOST[:PORT][/prefix]`.
    pub upstream: String,
    pub protocol: Protocol,
    /// Pass on the client's `Host` header in place of the upstream's name.
    pub preserve_host: bool,
    pub tls: Tls,
}

/// A running proxy. Dropping it closes its port and every connection.
#[derive(Debug)]
pub struct Proxy {
    server: Arc<Server>,
    listeners: Vec<Arc<Listener>>,
}

/// Serves a proxy's connections, however they arrived.
#[derive(Debug)]
struct Server {
    handler: Arc<dyn Handler>,
    shared: Arc<Shared>,
    /// Ends connections wherever they are.
    closed: CancellationToken,
    tasks: TaskTracker,
    workers: Arc<Workers>,
}

impl Proxy {
    /// Starts a proxy, which is listening on return. The upstream need not be up yet.
    pub async fn start(config: Config) -> Result<Self, StartError> {
        Self::start_with(config, Arc::default()).await
    }

    /// Like [`Self::start`], with rules that are in place before the first client is accepted.
    pub async fn start_with(config: Config, control: Arc<Control>) -> Result<Self, StartError> {
        let cannot_listen = |cause| StartError::Listen { address: config.listen.clone(), cause };
        let cannot_forward = |cause| StartError::upstream(&config.upstream, cause);
        let handler = config.protocol.handler(config.tls, config.preserve_host);
        let destination = Arc::new(Destination::parse(&config.upstream).map_err(cannot_forward)?);
        handler.check_destination(&destination).map_err(cannot_forward)?;
        let endpoint =
            Endpoint::parse(&config.listen, None).map_err(|cause| cannot_listen(cause.to_string()))?;
        let (workers, listeners) =
            listen(endpoint).await.map_err(|error| cannot_listen(error_text(&error)))?;
        let proxy = Self::new(handler, control, workers, listeners);
        proxy.check_for_loop(&destination.endpoint).map_err(cannot_forward)?;
        for listener in &proxy.listeners {
            let accepting = proxy.server.clone().accept_clients(listener.clone(), destination.clone());
            proxy.server.tasks.spawn_on(accepting, proxy.server.workers.next());
        }
        Ok(proxy)
    }

    /// Starts a proxy that serves only the connections that [`Self::adopt`] gives it. Those clients
    /// addressed their destination themselves, so it keeps their `Host` header.
    pub fn without_port(protocol: Protocol, tls: Tls) -> io::Result<Self> {
        Ok(Self::new(protocol.handler(tls, true), Arc::default(), Workers::shared()?, Vec::new()))
    }

    fn new(
        handler: Arc<dyn Handler>,
        control: Arc<Control>,
        workers: Arc<Workers>,
        listeners: Vec<Listener>,
    ) -> Self {
        let shared = Shared::new(control, listeners.len());
        let server =
            Server { handler, shared, closed: CancellationToken::new(), tasks: TaskTracker::new(), workers };
        Self { server: Arc::new(server), listeners: listeners.into_iter().map(Arc::new).collect() }
    }

    /// Serves a connection that was accepted elsewhere, and forwards it to `destination`.
    ///
    /// This returns once the proxy has the descriptors for it. On an error, the connection is closed.
    pub async fn adopt(
        &self,
        client: std::net::TcpStream,
        destination: Destination,
    ) -> Result<(), AdoptError> {
        let handler = match destination.intercepted.as_ref().map(|connection| connection.reading.clone()) {
            None => self.server.handler.clone(),
            Some(Reading::Http(tls)) => Protocol::Http.handler(*tls, true),
            Some(Reading::Statements(dialect, tls)) => {
                Protocol::from(dialect).handler(Tls { database: Some(tls), ..Tls::default() }, true)
            }
            Some(Reading::Nothing | Reading::CopyOfHttp) => Protocol::Tcp.handler(Tls::default(), true),
        };
        handler.check_destination(&destination)?;
        self.check_for_loop(&destination.endpoint)?;
        client.set_nonblocking(true)?;
        let server = self.server.clone();
        // The wait is timed on a worker, because the caller's clock may be paused.
        let admitting = async move {
            let admission = server.shared.quota.admit(handler.admission());
            let permit = server.shared.draining.run_until_cancelled(admission).await?;
            server.spawn_connection(handler, client, Arc::new(destination), permit);
            Some(())
        };
        let admitted = self.server.tasks.spawn_on(admitting, self.server.workers.next()).await;
        admitted.ok().flatten().ok_or(AdoptError::Stopped)
    }

    /// Asks the rules about an attempt to connect that has been intercepted. This never waits.
    pub fn screen(&self) -> Screening {
        screen(&self.server.shared.control.rules.on_connections)
    }

    /// Whether a rule is armed that can act only on an attempt that [`Self::screen`] has seen.
    pub fn ignores_attempts(&self) -> bool {
        let rules = self.server.shared.control.rules.on_connections.load();
        rules.iter().any(|rule| {
            matches!(rule.settings().action, Action::Connection(_, ConnectionAction::IgnoreAttempt))
        })
    }

    /// Notes an error with which a connection was lost before it reached the proxy, if it shows a shortage.
    pub fn note_error(&self, error: &io::Error) {
        self.server.shared.quota.record_error(error);
    }

    pub(crate) fn shared(&self) -> &Arc<Shared> {
        &self.server.shared
    }

    fn check_for_loop(&self, destination: &Endpoint) -> Result<(), AddressError> {
        let is_loop = self.listeners.iter().any(|listener| destination.leads_to(listener.address));
        if is_loop { Err(AddressError::Loop) } else { Ok(()) }
    }

    /// The address that clients connect to, if the proxy has a port. Of several, it is the first IPv4 one.
    pub fn local_addr(&self) -> Option<SocketAddr> {
        self.listeners.first().map(|listener| listener.address)
    }

    /// How many requests the proxy has had, or `None` if its protocol reads no calls.
    pub fn requests(&self) -> Option<u64> {
        self.server.handler.call_check().map(|_| self.server.shared.calls.load(Ordering::Relaxed))
    }

    /// What the proxy's connections have lacked so far, if anything. Traffic in a time during which the count
    /// grew says nothing about the system under test. This takes one brief lock.
    pub fn shortage(&self) -> Option<Shortage> {
        self.server.shared.quota.shortage()
    }

    /// Applies `rule` to every byte or call from now on, on open connections too, after the rules
    /// that were armed before it. This never waits on a connection.
    pub fn arm(&self, rule: Rule) -> Result<Armed, RuleError> {
        let Server { shared, handler, .. } = &*self.server;
        match &rule.action {
            Action::Connection(_, ConnectionAction::Failover { to }) => {
                self.check_for_loop(&(*to).into()).map_err(|_| RuleError::Loop)?;
            }
            Action::Call(_, action) => shared.database.check(action)?,
            Action::Connection(..) => {}
        }
        shared.control.arm_checked(rule, handler.call_check())
    }

    /// Starts to count the writes that the upstream carries out. `naming` says which calls count together.
    pub fn watch_writes(&self, naming: fn(&CallName) -> String) -> WatchedWrites {
        WatchedWrites::start(self.server.shared.clone(), naming)
    }

    /// Counts the calls by route or statement from now on. Calling it again does nothing.
    pub fn start_census(&self, route_of: RouteOf) {
        self.server.shared.census.get_or_init(|| Census::new(route_of));
    }

    pub fn activity(&self) -> Activity {
        let Shared { calls, connections, census, database, .. } = &*self.server.shared;
        Activity {
            total: calls.load(Ordering::Relaxed)
                + connections.load(Ordering::Relaxed)
                + self.traffic()[0].received,
            connections: connections.load(Ordering::Relaxed),
            calls: census.get().map(Census::read).unwrap_or_default(),
            unnamed_calls: census.get().map_or(0, Census::unnamed),
            dialect: database.dialect(),
        }
    }

    /// What a TCP proxy has carried so far: upstream, then downstream.
    pub fn traffic(&self) -> [Traffic; 2] {
        self.server.shared.control.traffic()
    }

    /// Frees the port, lets requests in flight finish for at most `grace`, and closes the rest.
    ///
    /// A TCP or upgraded connection counts as in flight for as long as it is open.
    pub async fn shutdown(&self, grace: Duration) {
        self.stop_accepting();
        let server = self.server.clone();
        server.tasks.close();
        // Timed on a worker, because the caller's clock may be paused.
        let closing = self.server.workers.next().spawn(async move {
            let _ = tokio::time::timeout(grace, server.tasks.wait()).await;
            server.closed.cancel();
            server.tasks.wait().await;
        });
        let _ = closing.await;
    }

    fn stop_accepting(&self) {
        self.server.shared.draining.cancel();
        for listener in &self.listeners {
            listener.close();
        }
    }
}

impl Drop for Proxy {
    fn drop(&mut self) {
        self.server.closed.cancel();
        self.stop_accepting();
    }
}

/// Binds on a worker, so that the sockets do not depend on the caller's runtime.
async fn listen(endpoint: Endpoint) -> io::Result<(Arc<Workers>, Vec<Listener>)> {
    let workers = Workers::shared()?;
    let binding = workers.next().spawn(async move { Listener::bind_all(endpoint.resolve().await?) });
    Ok((workers, binding.await??))
}

impl Server {
    async fn accept_clients(self: Arc<Self>, listener: Arc<Listener>, destination: Arc<Destination>) {
        let Shared { quota, draining, .. } = &*self.shared;
        // While one client waits for room, those behind it wait in the kernel's queue and hold no descriptor.
        let next = || async { (listener.accept(quota).await, quota.admit(self.handler.admission()).await) };
        while let Some((client, permit)) = draining.run_until_cancelled(next()).await {
            self.spawn_connection(self.handler.clone(), client, destination.clone(), permit);
        }
    }

    /// Takes a connection through the layers, on the next worker.
    fn spawn_connection(
        self: &Arc<Self>,
        handler: Arc<dyn Handler>,
        client: std::net::TcpStream,
        mut destination: Arc<Destination>,
        permit: Permit,
    ) {
        self.shared.connections.fetch_add(u64::from(!destination.is_for_the_kubelet()), Ordering::Relaxed);
        let tracked = self.tasks.token();
        let server = self.clone();
        self.workers.spawn(move || async move {
            if let Some(client) = server.admit(client, &destination) {
                if let Some(address) = client.redirect() {
                    destination = Arc::new(destination.moved_to(address));
                }
                let serving = handler.serve(client, destination.clone(), server.shared.clone());
                // Checking a token takes its lock, so each connection gets its own.
                server.closed.child_token().run_until_cancelled(serving).await;
            }
            drop((destination, permit, tracked));
        });
    }

    /// Gives `None` if the socket cannot be used or a rule refuses it.
    fn admit(&self, client: std::net::TcpStream, destination: &Destination) -> Option<Client> {
        let client = TcpStream::from_std(client)
            .inspect_err(|error| _ = self.shared.quota.record_error(error))
            .ok()?;
        socket::tune(&client);
        let arrival = destination.intercepted.as_ref().map(|client| (client.was_screened, client.opened));
        let (was_screened, opened) = arrival.unwrap_or_else(|| (false, Instant::now()));
        let no_rules = destination.is_for_the_kubelet().then(Arc::default);
        let rules = no_rules.as_ref().unwrap_or(&self.shared.control.rules.on_connections);
        Client::admit(client, rules, was_screened, opened)
    }
}
