//! What the proxy is told about a connection that a program meant to make straight to its dependency.

use std::fmt::{Debug, Display};
use std::io::{self, ErrorKind};
use std::net::{SocketAddr, TcpStream};
use std::pin::Pin;
use std::sync::{Arc, Mutex, PoisonError};
use std::time::Instant;

use crate::protocol::database::{DatabaseTls, Dialect};
use crate::protocol::http::Tls;

/// Is told of the requests on one connection, and is dropped when that connection has ended.
pub trait Observer: Debug + Send + Sync {
    /// `path` has no query.
    fn request(&self, method: &str, path: &str, is_grpc: bool);

    /// Whether it is worth reading each statement of a database for [`Self::statement`].
    fn wants_statements(&self) -> bool {
        false
    }

    /// Is given a statement without its values.
    fn statement(&self, _shape: &str) {}

    /// The proxy decrypts this connection, and could not set up TLS with the upstream.
    fn cannot_encrypt(&self, why: &dyn Display);
}

/// Makes connections from the network namespace that a connection came from.
pub trait Dialer: Debug + Send + Sync {
    fn dial(&self, address: SocketAddr) -> Dialling;
}

pub type Dialling = Pin<Box<dyn Future<Output = io::Result<TcpStream>> + Send>>;

/// Whether a connection carries the kubelet's probes. If a fault failed those, Kubernetes would restart the container
/// or take it out of its Service, which is another experiment. So only a rule that names their path touches them.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Kubelet {
    #[default]
    Absent,
    /// The connection leads into a pod, and each request shows for itself whether it is a probe.
    MayCall,
    /// Its first request is a probe, so no rule on connections applies to it either.
    IsCalling,
}

impl Kubelet {
    /// Whether a request with this `User-Agent` is a probe.
    pub fn sends(user_agent: &[u8]) -> bool {
        user_agent.starts_with(b"kube-probe/")
    }
}

/// How much of one connection the proxy reads.
#[derive(Clone, Debug)]
pub enum Reading {
    /// The bytes are passed on unread.
    Nothing,
    /// The bytes are passed on as they are, and the HTTP requests in a copy of them are counted.
    CopyOfHttp,
    /// HTTP is read and written again, so that faults on calls apply. `Tls` is empty unless the proxy is to decrypt.
    Http(Box<Tls>),
    /// The conversation with a database is followed, so that faults on statements apply.
    Statements(Dialect, DatabaseTls),
}

/// A connection that was intercepted, and whose destination has already been dialled.
#[derive(Debug)]
pub struct Intercepted {
    /// The connection to the destination, until the protocol takes it.
    upstream: Mutex<Option<TcpStream>>,
    pub(crate) reading: Reading,
    /// Whether [`crate::Proxy::screen`] has already let the connection in.
    pub(crate) was_screened: bool,
    /// When the program connected, which may be long before its first bytes.
    pub(crate) opened: Instant,
    pub(crate) observer: Arc<dyn Observer>,
    /// Makes any further connections to the destination. With `None`, the proxy makes them itself.
    pub(crate) dialer: Option<Arc<dyn Dialer>>,
    pub(crate) kubelet: Kubelet,
}

impl Intercepted {
    pub fn new(
        upstream: TcpStream,
        reading: Reading,
        was_screened: bool,
        opened: Instant,
        observer: Arc<dyn Observer>,
    ) -> Self {
        let upstream = Mutex::new(Some(upstream));
        Self { upstream, reading, was_screened, opened, observer, dialer: None, kubelet: Kubelet::Absent }
    }

    /// The same connection, which was made in the network namespace of a container or a pod.
    pub fn redirected(self, dialer: Arc<dyn Dialer>, kubelet: Kubelet) -> Self {
        Self { dialer: Some(dialer), kubelet, ..self }
    }

    /// The same connection, with no upstream dialled for it.
    pub(crate) fn undialled(&self) -> Self {
        Self {
            upstream: Mutex::new(None),
            reading: self.reading.clone(),
            observer: self.observer.clone(),
            dialer: self.dialer.clone(),
            ..*self
        }
    }

    /// Forgets the connection to the destination if the server has closed it, so that a new one is made.
    pub(crate) fn discard_closed_upstream(&self) {
        let is_closed = |upstream: &mut TcpStream| match upstream
            .set_nonblocking(true)
            .and_then(|()| upstream.peek(&mut [0]))
        {
            Ok(length) => length == 0,
            Err(error) => error.kind() != ErrorKind::WouldBlock,
        };
        self.upstream.lock().unwrap_or_else(PoisonError::into_inner).take_if(is_closed);
    }

    pub(crate) fn take_upstream(&self) -> Option<TcpStream> {
        self.upstream.lock().unwrap_or_else(PoisonError::into_inner).take()
    }
}
