//! The redirect in one network namespace. It has a thread of its own, which lives in that namespace.

mod attempts;
mod dialer;
mod resolver;
mod routing;

use std::fs::File;
use std::io;
use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr};
use std::os::fd::AsFd;
use std::sync::Arc;
use std::time::{Duration, Instant};

use rustix::thread::{LinkNameSpaceType, move_into_link_name_space};
use socket2::{Domain, Socket, Type};
use squall_core::{Error, failed};
use squall_faults::{Diversion, OpenConnection, Ports};
use squall_k8s::KubeletProbes;
use squall_os::error_text;
use tokio::io::Interest;
use tokio::io::unix::AsyncFd;
use tokio::net::TcpListener;
use tokio::sync::{mpsc, oneshot};
use tokio::time::{interval, timeout};

use self::attempts::Attempts;
use self::dialer::MarkedDialer;
use self::resolver::Resolver;
use self::routing::{Router, Routing};
use crate::lines::{Lines, Tally};

const BACKLOG: i32 = 4096;
const RENEW_EVERY: Duration = Duration::from_secs(1);
const REACH_LIMIT: Duration = Duration::from_secs(2);

/// Where a redirect is to be made.
pub(crate) struct Namespace {
    /// `None` means the network namespace of this process.
    pub(crate) network: Option<File>,
    /// The folder under which the target has its `/etc/hosts` and `/etc/resolv.conf`.
    pub(crate) root: File,
    pub(crate) kubelet: KubeletProbes,
    /// Whether an upstream whose name is not known there is an error. A target that comes late may be early for it.
    pub(crate) checks_names: bool,
}

/// A redirect in force. Dropping this ends it.
pub(crate) struct Redirect {
    requests: mpsc::Sender<Request>,
    /// Its sender is dropped once nothing is left in the namespace.
    ended: oneshot::Receiver<()>,
}

enum Request {
    Reach(String, u16, oneshot::Sender<SocketAddr>),
    StopTaking(oneshot::Sender<()>),
}

impl Redirect {
    /// Returns once new connections reach the proxies, and those that were open have been reset.
    pub(crate) async fn start(mut namespace: Namespace, lines: Arc<Lines>) -> Result<Self, Error> {
        let (requests, received) = mpsc::channel(1);
        let (report, started) = oneshot::channel();
        let (alive, ended) = oneshot::channel();
        let work = move || {
            let _alive: oneshot::Sender<()> = alive;
            let network = namespace.network.take();
            let entered = network.map_or(Ok(()), |network| {
                move_into_link_name_space(network.as_fd(), Some(LinkNameSpaceType::Network))
            });
            let build = |()| tokio::runtime::Builder::new_current_thread().enable_all().build();
            match entered.map_err(io::Error::from).and_then(build) {
                Err(error) => drop(report.send(Err(cannot_redirect(&error)))),
                Ok(runtime) => runtime.block_on(async {
                    match install(namespace, lines).await {
                        Err(error) => drop(report.send(Err(error))),
                        Ok(attempts) if report.send(Ok(())).is_ok() => serve(attempts, received).await,
                        Ok(_) => {}
                    }
                }),
            }
        };
        let thread = std::thread::Builder::new().name("squall-redirect".to_owned());
        thread.spawn(work).map_err(|error| cannot_redirect(&error))?;
        started.await.map_err(|_| failed!("its redirect crashed"))??;
        Ok(Self { requests, ended })
    }

    /// The address at which a server accepts a connection from the namespace.
    pub(crate) async fn reach(&self, (host, port): (String, u16)) -> Option<SocketAddr> {
        let (answer, reached) = oneshot::channel();
        self.requests.send(Request::Reach(host, port, answer)).await.ok()?;
        timeout(REACH_LIMIT, reached).await.ok()?.ok()
    }

    /// Lets new connections go straight to their destinations. Those that were taken go on working.
    pub(crate) async fn stop_taking(&self) {
        let (answer, stopped) = oneshot::channel();
        if self.requests.send(Request::StopTaking(answer)).await.is_ok() {
            let _ = stopped.await;
        }
    }

    pub(crate) fn has_crashed(&self) -> bool {
        self.requests.is_closed()
    }

    /// Returns once nothing is left in the namespace.
    pub(crate) async fn end(self) {
        drop(self.requests);
        let _ = self.ended.await;
    }
}

fn cannot_redirect(error: &io::Error) -> Error {
    let help = match error.kind() {
        io::ErrorKind::PermissionDenied => "it takes root, or CAP_NET_ADMIN and CAP_SYS_ADMIN".to_owned(),
        _ => format!("it takes a kernel with {}", Diversion::FEATURE),
    };
    failed!("cannot redirect its connections: {}", error_text(error)).with_help(help)
}

/// Listens on every address, and takes connections that are meant for other ports.
fn listen() -> io::Result<TcpListener> {
    let both = Socket::new(Domain::IPV6, Type::STREAM, None).and_then(|socket| {
        socket.set_only_v6(false)?;
        socket.bind(&SocketAddr::from((Ipv6Addr::UNSPECIFIED, 0)).into()).map(|()| socket)
    });
    let socket = both.or_else(|_| {
        let socket = Socket::new(Domain::IPV4, Type::STREAM, None)?;
        socket.bind(&SocketAddr::from((Ipv4Addr::UNSPECIFIED, 0)).into()).map(|()| socket)
    })?;
    socket.set_ip_transparent_v4(true)?;
    // An incoming connection has the server's port, which a server that restarts must be able to bind again.
    socket.set_reuse_address(true)?;
    socket.listen(BACKLOG)?;
    socket.set_nonblocking(true)?;
    TcpListener::from_std(socket.into())
}

async fn install(namespace: Namespace, lines: Arc<Lines>) -> Result<Arc<Attempts>, Error> {
    let router = Router::new(lines.clone(), Resolver::new(namespace.root));
    if namespace.checks_names {
        router.check_names().await?;
    }
    let ports_of = |is_incoming: bool| {
        lines
            .routes
            .listed
            .iter()
            .filter(|route| route.host.is_none() == is_incoming)
            .map(|route| route.port)
            .collect()
    };
    let ports =
        Ports { outgoing: ports_of(false), incoming: ports_of(true), all_outgoing: lines.routes.discovers };
    let installed = listen().and_then(|listener| {
        let diversion = Diversion::install(&ports, listener.local_addr()?.port())?;
        // SAFETY: a diversion owns its queue's socket, always gives that descriptor, and closes it only when dropped.
        Ok((listener, unsafe { AsyncFd::register_with_interest(diversion, Interest::READABLE) }?))
    });
    let (listener, diversion) = installed.map_err(|error| cannot_redirect(&error))?;
    rehearse(&ports, &listener).await?;
    // New attempts wait in the queue meanwhile, so every connection that is open now has gone past the proxies.
    reset_open_connections(&router).await.map_err(|error| {
        failed!("cannot reset its open connections, which would go past the faults: {}", error_text(&error))
            .with_help("it takes a kernel with CONFIG_INET_DIAG_DESTROY")
    })?;
    let dialer = MarkedDialer::new(diversion.get_ref().mark());
    Ok(Attempts::new(diversion, listener, router, dialer, namespace.kubelet))
}

/// Fails if the target's own firewall would keep its connections from the listener.
async fn rehearse(ports: &Ports, listener: &TcpListener) -> Result<(), Error> {
    let own_port = listener.local_addr().map_err(|error| cannot_redirect(&error))?.port();
    // The address for an outgoing connection is one for documentation. No packet to it leaves the namespace.
    let address = match ports.outgoing.first().copied().or(ports.all_outgoing.then_some(own_port)) {
        Some(port) => SocketAddr::from(([192, 0, 2, 1], port)),
        None => SocketAddr::from((Ipv4Addr::LOCALHOST, own_port)),
    };
    match timeout(REACH_LIMIT, MarkedDialer::new(Diversion::REHEARSAL_MARK).connect(address)).await {
        Ok(Ok(_)) => Ok(()),
        // A namespace with no default route cannot be tried in this way.
        Ok(Err(error)) if error.kind() == io::ErrorKind::NetworkUnreachable => Ok(()),
        _ => Err(failed!("its own firewall keeps its connections from a proxy")
            .with_help("let it accept all packets to and from 127.0.0.1, or put the proxy at the other end")),
    }
}

async fn reset_open_connections(router: &Router) -> io::Result<()> {
    for open in OpenConnection::all()? {
        let ends = if open.is_incoming { [open.peer, open.local] } else { [open.local, open.peer] };
        if open.is_incoming && open.peer.ip().is_loopback() {
            continue;
        }
        if let Some(Routing { line, .. }) = router.route(ends, open.is_incoming).await
            && open.reset()?
        {
            line.add(Tally { resets: 1, ..Tally::default() });
        }
    }
    Ok(())
}

async fn serve(attempts: Arc<Attempts>, mut requests: mpsc::Receiver<Request>) {
    let mut renewals = interval(RENEW_EVERY);
    let mut renewed = Some(Instant::now());
    let upkeep = async {
        loop {
            tokio::select! {
                _ = renewals.tick() => {
                    attempts.forget_the_unclaimed();
                    let Some(last) = &mut renewed else { continue };
                    let is_late = std::mem::replace(last, Instant::now()).elapsed() >= Diversion::TERM;
                    if attempts.diversion().renew().is_err() || is_late {
                        attempts.note_breakage("it stood still, and new connections waited or went past it meanwhile");
                    }
                }
                request = requests.recv() => match request {
                    Some(Request::Reach(host, port, answer)) => {
                        let attempts = attempts.clone();
                        tokio::spawn(async move { attempts.reach(&host, port).await.map(|address| answer.send(address)) });
                    }
                    Some(Request::StopTaking(answer)) => {
                        renewed = None;
                        // If this fails, the connections that still come are served until the redirect ends.
                        let _ = attempts.diversion().stop_holding();
                        let _ = answer.send(());
                    }
                    None => return,
                },
            }
        }
    };
    tokio::select! {
        () = upkeep => {}
        () = attempts.clone().decide_all() => {}
        () = attempts.clone().accept_all() => {}
    }
}
