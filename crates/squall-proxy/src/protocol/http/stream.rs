//! A connection on either leg of an HTTP proxy, with or without TLS.

use std::io::{self, ErrorKind, IoSlice};
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio::net::TcpStream;
use tokio_rustls::TlsStream;
use tokio_util::either::Either;

use crate::connection::ClientStream;
use crate::socket;

/// The name of HTTP/2 in a TLS handshake.
pub(crate) const HTTP2: &[u8] = b"h2";

/// What lies under TLS: a client's connection with its faults, or an upstream's socket.
pub(crate) type Transport = Either<ClientStream, TcpStream>;

pub(crate) enum Stream {
    Plain(Transport),
    Tls(Box<TlsStream<Transport>>),
}

impl Stream {
    fn transport(&self) -> &Transport {
        match self {
            Self::Plain(transport) => transport,
            Self::Tls(tls) => tls.get_ref().0,
        }
    }

    pub(crate) fn into_transport(self) -> Transport {
        match self {
            Self::Plain(transport) => transport,
            Self::Tls(tls) => match *tls {
                TlsStream::Client(tls) => tls.into_inner().0,
                TlsStream::Server(tls) => tls.into_inner().0,
            },
        }
    }

    pub(crate) fn has_agreed_on_http2(&self) -> bool {
        matches!(self, Self::Tls(tls) if tls.get_ref().1.alpn_protocol() == Some(HTTP2))
    }

    /// Whether the peer is connected and has sent nothing.
    pub(crate) fn is_open_and_quiet(&self) -> bool {
        self.inspect(socket::is_open_and_quiet).unwrap_or(false)
    }

    /// Whether the connection has been reset. Unlike a read, this sees past unread bytes.
    pub(crate) fn was_reset(&self) -> bool {
        self.inspect(|socket| matches!(socket.take_error(), Ok(Some(_)))).unwrap_or(true)
    }

    /// Makes the close a reset.
    pub(crate) fn abort(&self) {
        match self.transport() {
            Either::Left(client) => client.abort(),
            Either::Right(upstream) => drop(upstream.set_zero_linger()),
        }
    }

    fn inspect<T>(&self, ask: impl FnOnce(&TcpStream) -> T) -> Option<T> {
        match self.transport() {
            Either::Left(client) => client.inspect(ask),
            Either::Right(upstream) => Some(ask(upstream)),
        }
    }
}

impl AsyncRead for Stream {
    fn poll_read(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        match self.get_mut() {
            Self::Plain(plain) => Pin::new(plain).poll_read(cx, buffer),
            Self::Tls(tls) => Poll::Ready(match ready!(Pin::new(tls).poll_read(cx, buffer)) {
                // Many peers close without saying so in TLS. HTTP's framing shows what is missing.
                Err(error) if error.kind() == ErrorKind::UnexpectedEof => Ok(()),
                result => result,
            }),
        }
    }
}

impl AsyncWrite for Stream {
    fn poll_write(self: Pin<&mut Self>, cx: &mut Context<'_>, bytes: &[u8]) -> Poll<io::Result<usize>> {
        match self.get_mut() {
            Self::Plain(plain) => Pin::new(plain).poll_write(cx, bytes),
            Self::Tls(tls) => Pin::new(tls).poll_write(cx, bytes),
        }
    }

    fn poll_write_vectored(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        slices: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        match self.get_mut() {
            Self::Plain(plain) => Pin::new(plain).poll_write_vectored(cx, slices),
            Self::Tls(tls) => Pin::new(tls).poll_write_vectored(cx, slices),
        }
    }

    fn is_write_vectored(&self) -> bool {
        true
    }

    fn poll_flush(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        match self.get_mut() {
            Self::Plain(_) => Poll::Ready(Ok(())),
            Self::Tls(tls) => Pin::new(tls).poll_flush(cx),
        }
    }

    fn poll_shutdown(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        match self.get_mut() {
            Self::Plain(plain) => Pin::new(plain).poll_shutdown(cx),
            Self::Tls(tls) => Pin::new(tls).poll_shutdown(cx),
        }
    }
}
