//! What the proxy is told about a connection that a program meant to make straight to its dependency.

use std::fmt::{Debug, Display};
use std::io::ErrorKind;
use std::net::TcpStream;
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
}

impl Intercepted {
    pub fn new(
        upstream: TcpStream,
        reading: Reading,
        was_screened: bool,
        opened: Instant,
        observer: Arc<dyn Observer>,
    ) -> Self {
        Self { upstream: Mutex::new(Some(upstream)), reading, was_screened, opened, observer }
    }

    /// The same connection, with no upstream dialled for it.
    pub(crate) fn undialled(&self) -> Self {
        Self {
            upstream: Mutex::new(None),
            reading: self.reading.clone(),
            observer: self.observer.clone(),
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
