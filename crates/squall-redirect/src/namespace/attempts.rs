//! Decides on each attempt to connect, and hands the connections that it takes to their proxies.
//!
//! The destination is dialled while the client's SYN waits. Otherwise a dead dependency would look connected.

use std::collections::HashMap;
use std::fmt::Display;
use std::io::{self, ErrorKind};
use std::net::SocketAddr;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use socket2::SockRef;
use squall_core::map::{WireProtocol, unmapped};
use squall_faults::{Attempt, Decision, Diversion};
use squall_intercept::{Greeting, await_greeting, tls_for_databases};
use squall_k8s::KubeletProbes;
use squall_proxy::{Destination, Intercepted, Kubelet, Observer, Reading, Screening, Shortage};
use tokio::io::Interest;
use tokio::io::unix::AsyncFd;
use tokio::net::{TcpListener, TcpStream};
use tokio::time::{sleep, timeout};

use super::dialer::MarkedDialer;
use super::routing::{Router, Routing};
use crate::lines::{Tally, lock};

/// How long one dial may take. A client that still waits then sends its SYN again, which starts another.
const DIAL_LIMIT: Duration = Duration::from_secs(4);
/// How long a dialled connection waits for a client that may have given up meanwhile. One that comes later gets another.
const CLAIM_LIMIT: Duration = Duration::from_secs(2);
/// How long Linux goes on sending an unanswered SYN.
const SYN_LIFETIME: Duration = Duration::from_secs(130);
const MOST_PENDING: usize = 16_384;
const ACCEPT_PAUSE: Duration = Duration::from_millis(50);

/// The source and the destination of a connection.
type Ends = [SocketAddr; 2];

pub(super) struct Attempts {
    diversion: AsyncFd<Diversion>,
    listener: TcpListener,
    router: Router,
    dialer: Arc<MarkedDialer>,
    kubelet: KubeletProbes,
    /// The attempts whose SYN has come. `None` until the destination has answered, or while a rule ignores them.
    pending: Mutex<HashMap<Ends, Option<Dialled>>>,
}

struct Dialled {
    routing: Routing,
    /// `None` once it has waited too long.
    upstream: Option<TcpStream>,
    attempt: Attempt,
    at: Instant,
}

/// The proxies' own census counts the calls, so nobody else need be told of them.
#[derive(Debug)]
struct Unobserved;

impl Observer for Unobserved {
    fn request(&self, _: &str, _: &str, _: bool) {}

    fn cannot_encrypt(&self, _: &dyn Display) {}
}

impl Attempts {
    pub(super) fn new(
        diversion: AsyncFd<Diversion>,
        listener: TcpListener,
        router: Router,
        dialer: Arc<MarkedDialer>,
        kubelet: KubeletProbes,
    ) -> Arc<Self> {
        Arc::new(Self { diversion, listener, router, dialer, kubelet, pending: Mutex::default() })
    }

    pub(super) fn diversion(&self) -> &Diversion {
        self.diversion.get_ref()
    }

    pub(super) fn note_breakage(&self, why: &str) {
        self.router.lines.mirrors.note_breakage(why.to_owned());
    }

    fn note_gap(&self, why: &str) {
        self.router.lines.mirrors.note_gap(why.to_owned());
    }

    pub(super) fn forget_the_unclaimed(&self) {
        lock(&self.pending).retain(|_, dialled| {
            let Some(Dialled { upstream, at, .. }) = dialled else { return true };
            upstream.take_if(|_| at.elapsed() >= CLAIM_LIMIT);
            at.elapsed() < SYN_LIFETIME
        });
    }

    pub(super) async fn reach(&self, host: &str, port: u16) -> Option<SocketAddr> {
        for address in self.router.addresses_of(host).await.into_iter().map(|ip| SocketAddr::new(ip, port)) {
            if self.dialer.connect(address).await.is_ok() {
                return Some(address);
            }
        }
        None
    }

    /// Returns only if the queue can no longer be read.
    pub(super) async fn decide_all(self: Arc<Self>) {
        while let Ok(attempt) = self.diversion.async_io(Interest::READABLE, Diversion::next).await {
            let ends = [attempt.source, attempt.destination];
            let mut pending = lock(&self.pending);
            match pending.get(&ends) {
                // The client has sent its SYN again.
                Some(Some(Dialled { upstream: Some(_), .. })) => {
                    self.diversion().decide(&attempt, Decision::Take)
                }
                Some(None) => self.diversion().decide(&attempt, Decision::Drop),
                None if pending.len() >= MOST_PENDING => {
                    self.note_gap("more attempts to connect came at once than a redirect can hold");
                    self.diversion().decide(&attempt, Decision::Pass);
                }
                None | Some(Some(_)) => {
                    pending.insert(ends, None);
                    tokio::spawn(self.clone().decide(attempt));
                }
            }
        }
    }

    async fn decide(self: Arc<Self>, attempt: Attempt) {
        let ends = [attempt.source, attempt.destination];
        let decision = match self.router.route(ends, attempt.is_incoming).await {
            None => Decision::Pass,
            Some(routing) => {
                match if self.can_screen(&attempt, &routing) {
                    routing.line.proxy.screen()
                } else {
                    Screening::Admit
                } {
                    Screening::Admit => self.dial(routing, attempt).await,
                    Screening::Refuse => Decision::Refuse,
                    Screening::Ignore(released) => {
                        self.diversion().decide(&attempt, Decision::Drop);
                        let _ = timeout(SYN_LIFETIME, released).await;
                        lock(&self.pending).remove(&ends);
                        return;
                    }
                }
            }
        };
        if !matches!(decision, Decision::Take) {
            lock(&self.pending).remove(&ends);
        }
        self.diversion().decide(&attempt, decision);
    }

    /// A dial that fails never lets the attempt pass, since the client might then get a connection that no fault reaches.
    async fn dial(&self, routing: Routing, attempt: Attempt) -> Decision {
        let line = routing.line.clone();
        let decision = match timeout(DIAL_LIMIT, self.dialer.connect(attempt.destination)).await {
            Ok(Ok(upstream)) => {
                let dialled = Dialled { routing, upstream: Some(upstream), attempt, at: Instant::now() };
                lock(&self.pending).insert([attempt.source, attempt.destination], Some(dialled));
                return Decision::Take;
            }
            Ok(Err(error)) if Shortage::of(&error).is_some() => {
                line.proxy.note_error(&error);
                return Decision::Drop;
            }
            Ok(Err(error)) if error.kind() == ErrorKind::ConnectionRefused => Decision::Refuse,
            Ok(Err(_)) => Decision::Unreachable,
            Err(_) => Decision::Drop,
        };
        line.add(Tally { failed: routing.is_certain.into(), ..Tally::default() });
        decision
    }

    /// Whether its SYN is enough to tell that a connection is one for the proxy's faults.
    fn can_screen(&self, attempt: &Attempt, routing: &Routing) -> bool {
        routing.is_certain && !self.may_be_a_probe(attempt)
    }

    /// Whether it comes from the node to a port that the kubelet probes. Only its first bytes can then tell.
    fn may_be_a_probe(&self, Attempt { source, destination, is_incoming, .. }: &Attempt) -> bool {
        *is_incoming
            && self.kubelet.node.contains(&source.ip())
            && self.kubelet.ports.contains(&destination.port())
    }

    pub(super) async fn accept_all(self: Arc<Self>) {
        loop {
            match self.listener.accept().await {
                Ok((client, source)) => {
                    // A connection that nobody has decided on was made straight to the listener, and is closed.
                    if let Some(dialled) = self.claim(&client, unmapped(source)) {
                        let (attempts, line) = (self.clone(), dialled.routing.line.clone());
                        tokio::spawn(async move {
                            attempts
                                .hand_over(client, dialled)
                                .await
                                .inspect_err(|error| line.proxy.note_error(error))
                        });
                    }
                }
                Err(error) => {
                    self.router.lines.all().iter().for_each(|(_, line)| line.proxy.note_error(&error));
                    sleep(ACCEPT_PAUSE).await;
                }
            }
        }
    }

    /// The connection that was dialled for a client.
    fn claim(&self, client: &TcpStream, source: SocketAddr) -> Option<Dialled> {
        let (socket, local) = (SockRef::from(client), unmapped(client.local_addr().ok()?));
        let meant = match source {
            _ if local.port() != self.listener.local_addr().ok()?.port() => local,
            SocketAddr::V4(_) => socket.original_dst_v4().ok()?.as_socket()?,
            SocketAddr::V6(_) => socket.original_dst_v6().ok()?.as_socket()?,
        };
        let bare = |address: SocketAddr| SocketAddr::new(address.ip(), address.port());
        let ends = [source, meant].map(bare);
        let mut pending = lock(&self.pending);
        // NAT gives a connection another source port if its own would clash with that of an earlier one.
        let is_alike = |(other, dialled): &(&Ends, &Option<Dialled>)| {
            dialled.is_some() && other[0].ip() == ends[0].ip() && other[1] == ends[1]
        };
        let key = match pending.get(&ends) {
            Some(Some(_)) => ends,
            _ => *pending.iter().find(is_alike)?.0,
        };
        pending.remove(&key)?
    }

    async fn hand_over(
        &self,
        mut client: TcpStream,
        Dialled { routing, upstream, attempt, at }: Dialled,
    ) -> io::Result<()> {
        let mut upstream = match upstream {
            Some(upstream) => upstream,
            None => self
                .dialer
                .connect(attempt.destination)
                .await
                .inspect_err(|_| _ = client.set_zero_linger())?,
        };
        let greeting = await_greeting(&client, &upstream).await;
        let kubelet = self.kubelet_of(&attempt, &greeting);
        let was_screened = self.can_screen(&attempt, &routing);
        // Looking at a socket takes its error away. Only a reset leaves it without a peer this early.
        if greeting.protocol.is_none() && [&client, &upstream].iter().any(|half| half.peer_addr().is_err()) {
            return client.set_zero_linger().and(upstream.set_zero_linger());
        }
        let line = if routing.is_certain {
            Some(routing.line)
        } else {
            self.router.settle([attempt.source, attempt.destination], greeting.host.as_deref()).await
        };
        let Some(line) = line else {
            // The connection is for another server, so its failures are nothing to a proxy.
            let _ = tokio::io::copy_bidirectional(&mut client, &mut upstream).await;
            return Ok(());
        };
        if greeting.protocol.is_some()
            && !was_screened
            && kubelet != Kubelet::IsCalling
            && line.proxy.ignores_attempts()
        {
            self.note_gap("a connection was let in, since only its first bytes could tell that it was meant for the fault");
        }
        line.add(Tally { connections: 1, protocol: greeting.protocol, ..Tally::default() });
        let reading = match line.interest.dialect_for(&greeting, self.router.lines.routes.discovers) {
            Some(dialect) => Reading::Statements(dialect, tls_for_databases().map_err(io::Error::other)?),
            None if line.interest.reads_calls && greeting.protocol == Some(WireProtocol::Http) => {
                Reading::Http(Box::default())
            }
            None => Reading::Nothing,
        };
        let connection =
            Intercepted::new(upstream.into_std()?, reading, was_screened, at, Arc::new(Unobserved));
        let connection = connection.redirected(self.dialer.clone(), kubelet);
        let destination =
            Destination::intercepted(attempt.destination, None, connection).map_err(io::Error::other)?;
        // The only other failure is that the run is over.
        let _ = line.proxy.adopt(client.into_std()?, destination).await;
        Ok(())
    }

    fn kubelet_of(&self, attempt: &Attempt, greeting: &Greeting) -> Kubelet {
        // A probe of a bare port sends nothing. One with TLS names no server, since it calls the pod's address.
        let looks_like_a_probe = match greeting.protocol {
            None => true,
            Some(WireProtocol::Tls) => {
                greeting.host.is_none() && self.kubelet.tls_ports.contains(&attempt.destination.port())
            }
            Some(_) => false,
        };
        if !attempt.is_incoming || !self.kubelet.ports.contains(&attempt.destination.port()) {
            Kubelet::Absent
        } else if greeting.is_from_the_kubelet || (looks_like_a_probe && self.may_be_a_probe(attempt)) {
            Kubelet::IsCalling
        } else {
            Kubelet::MayCall
        }
    }
}
