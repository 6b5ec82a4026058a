//! Takes part in the TLS of a database session, which it does only if the server is on loopback.

use std::io;
use std::net::SocketAddr;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, OnceLock};

use rustls::pki_types::ServerName;
use rustls::{ClientConfig, ServerConfig};
use tokio_rustls::{TlsAcceptor, TlsConnector};

use crate::protocol::http::stream::Stream;
use crate::rule::Obstacle;

#[derive(Clone, Debug)]
pub struct DatabaseTls {
    /// The certificate that clients are shown.
    pub listener: Arc<ServerConfig>,
    /// The settings for a server on loopback, whose certificate is not checked.
    pub upstream: Arc<ClientConfig>,
}

/// What the connection to the server does when the client's turns to TLS.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum UpstreamLeg {
    StaysPlain,
    /// It has been promised TLS, so a plain one takes its place.
    IsReplaced,
    TurnsToo,
}

/// What earlier sessions have shown about TLS.
#[derive(Debug, Default)]
pub(super) struct TlsHistory {
    pub(super) is_offered: AtomicBool,
    has_worked: AtomicBool,
    /// Why sessions with TLS are now passed on unread.
    pub(super) obstacle: OnceLock<Obstacle>,
}

impl TlsHistory {
    /// Why a session with this server cannot be read inside TLS.
    pub(super) fn obstacle_for(&self, server: io::Result<SocketAddr>) -> Option<Obstacle> {
        let is_local = server.is_ok_and(|server| server.ip().to_canonical().is_loopback());
        if is_local { self.obstacle.get().copied() } else { Some(Obstacle::RemoteTls) }
    }

    pub(super) fn note_success(&self) {
        self.has_worked.store(true, Ordering::Relaxed);
    }

    /// Notes a client that left during or just after its handshake. Some refuse a certificate without an alert.
    pub(super) fn note_refusal(&self, has_sent_alert: bool) {
        if has_sent_alert || !self.has_worked.load(Ordering::Relaxed) {
            let _ = self.obstacle.set(Obstacle::CertificateRefused);
        }
    }
}

impl DatabaseTls {
    pub(super) fn has_client_certificate(&self) -> bool {
        self.upstream.client_auth_cert_resolver.has_certs()
    }

    /// Does the handshake with the client. `early` is what has already been read of it.
    pub(super) async fn accept(&self, client: Stream, mut early: &[u8]) -> io::Result<Stream> {
        let accepting =
            TlsAcceptor::from(self.listener.clone()).accept_with(client.into_transport(), |session| {
                // An error here shows again in the handshake.
                while !early.is_empty()
                    && session.read_tls(&mut early).is_ok()
                    && session.process_new_packets().is_ok()
                {}
            });
        Ok(Stream::Tls(Box::new(accepting.await?.into())))
    }

    pub(super) async fn connect(&self, server: Stream) -> io::Result<Stream> {
        let name = ServerName::from(std::net::Ipv4Addr::LOCALHOST);
        let connecting = TlsConnector::from(self.upstream.clone()).connect(name, server.into_transport());
        Ok(Stream::Tls(Box::new(connecting.await?.into())))
    }
}

pub(super) fn is_alert(error: &io::Error) -> bool {
    matches!(error.get_ref().and_then(|inner| inner.downcast_ref()), Some(rustls::Error::AlertReceived(_)))
}
