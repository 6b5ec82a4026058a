//! Opens both legs of an HTTP proxy, with a TLS handshake where one is configured.

use std::io;
use std::sync::Arc;

use rustls::{AlertDescription, CertificateError, ClientConfig, ServerConfig};
use tokio::net::TcpStream;
use tokio::time::timeout;
use tokio_rustls::{TlsAcceptor, TlsConnector};

use super::stream::{HTTP2, Stream, Transport};
use crate::address::Destination;
use crate::connection::ClientStream;
use crate::error::{AddressError, ConnectError};
use crate::limits;
use crate::protocol::database::DatabaseTls;

const HTTP1: &[u8] = b"http/1.1";

/// The versions of HTTP that an upstream may choose from.
pub(super) enum Alpn {
    Http1,
    Both,
}

/// The keys and the trust of one proxy. The proxy sets the application protocols itself.
#[derive(Clone, Debug, Default)]
pub struct Tls {
    /// Makes the listener speak TLS, and nothing else.
    pub listener: Option<ServerConfig>,
    /// How to verify an `https` upstream, which cannot do without.
    pub upstream: Option<ClientConfig>,
    /// What it takes to read a database session that turns to TLS.
    pub database: Option<DatabaseTls>,
}

/// [`Tls`], ready for handshakes.
#[derive(Debug)]
pub(super) struct TlsSetup {
    listener: Option<Arc<ServerConfig>>,
    /// The upstream's settings for [`Alpn::Http1`] and for [`Alpn::Both`].
    upstream: Option<[Arc<ClientConfig>; 2]>,
}

impl TlsSetup {
    pub(super) fn new(tls: Tls) -> Self {
        let listener = tls.listener.map(|mut config| {
            config.alpn_protocols = vec![HTTP2.into(), HTTP1.into(), b"http/1.0".into()];
            Arc::new(config)
        });
        let upstream = tls.upstream.map(|config| {
            [vec![HTTP1.into()], vec![HTTP2.into(), HTTP1.into()]].map(|protocols| {
                let mut config = config.clone();
                config.alpn_protocols = protocols;
                Arc::new(config)
            })
        });
        Self { listener, upstream }
    }

    /// Checks that an `https` destination can be verified.
    pub(super) fn check(&self, destination: &Destination) -> Result<(), AddressError> {
        if destination.tls_name.is_some() && self.upstream.is_none() {
            Err(AddressError::NoTrust)
        } else {
            Ok(())
        }
    }

    /// Does the handshake with a client, if the proxy serves TLS. Gives `None` if that fails, which only the
    /// client needs to know.
    pub(super) async fn accept(&self, client: ClientStream) -> Option<Stream> {
        let Some(config) = &self.listener else { return Some(Stream::Plain(Transport::Left(client))) };
        let faults = client.watch();
        let handshake = Box::pin(TlsAcceptor::from(config.clone()).accept(Transport::Left(client)));
        let tls = faults.timeout(limits::HANDSHAKE, handshake).await?.ok()?;
        Some(Stream::Tls(Box::new(tls.into())))
    }

    /// Does the handshake on a new connection to `destination`, if that needs one.
    pub(super) async fn connect(
        &self,
        tcp: TcpStream,
        destination: &Destination,
        alpn: Alpn,
    ) -> Result<Stream, ConnectError> {
        let transport = Transport::Right(tcp);
        let Some(name) = destination.tls_name.clone() else { return Ok(Stream::Plain(transport)) };
        let [http1, both] = self.upstream.as_ref().ok_or(AddressError::NoTrust)?;
        let config = match alpn {
            Alpn::Http1 => http1,
            Alpn::Both => both,
        };
        let handshake = Box::pin(TlsConnector::from(config.clone()).connect(name, transport));
        let tls = timeout(limits::HANDSHAKE, handshake).await.map_err(|_| ConnectError::HandshakeTimeout)?;
        Ok(Stream::Tls(Box::new(tls.map_err(explain)?.into())))
    }
}

/// Whether a server has turned down our certificate, or the lack of one. In TLS 1.3 only the first read shows that.
pub(super) fn refuses_certificate(error: &io::Error) -> bool {
    use AlertDescription as Alert;
    matches!(
        error.get_ref().and_then(|inner| inner.downcast_ref()),
        Some(rustls::Error::AlertReceived(
            Alert::CertificateRequired
                | Alert::BadCertificate
                | Alert::UnsupportedCertificate
                | Alert::CertificateRevoked
                | Alert::CertificateExpired
                | Alert::CertificateUnknown
                | Alert::UnknownCA
        ))
    )
}

fn explain(error: io::Error) -> ConnectError {
    match error.get_ref().and_then(|inner| inner.downcast_ref()) {
        _ if refuses_certificate(&error) => ConnectError::ClientCertificate,
        Some(rustls::Error::InvalidCertificate(CertificateError::UnknownIssuer)) => ConnectError::UnknownCa,
        Some(rustls::Error::InvalidMessage(_)) => ConnectError::NotTls,
        _ => ConnectError::Handshake(error),
    }
}
