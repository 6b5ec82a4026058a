//! Opens both legs of an HTTP proxy, with a TLS handshake where one is configured.

use std::io;
use std::sync::Arc;

use rustls::pki_types::ServerName;
use rustls::{CertificateError, ClientConfig, ServerConfig};
use tokio::net::TcpStream;
use tokio::time::timeout;
use tokio_rustls::{TlsAcceptor, TlsConnector};

use crate::address::Upstream;
use crate::error::plain_words;
use crate::limits;
use crate::stream::Stream;

const HTTP1: &[u8] = b"http/1.1";
pub(crate) const HTTP2: &[u8] = b"h2";

/// The versions of HTTP that an upstream may choose from.
pub(crate) enum Offer {
    Http1,
    Both,
}

/// The keys and the trust of one proxy. It sets the application protocols itself.
#[derive(Clone, Debug, Default)]
pub struct Tls {
    /// Makes the listener speak TLS, and nothing else.
    pub listener: Option<ServerConfig>,
    /// How to verify an `https` upstream, which cannot do without.
    pub upstream: Option<ClientConfig>,
}

/// [`Tls`], ready for handshakes.
#[derive(Debug)]
pub(crate) struct Legs {
    listener: Option<Arc<ServerConfig>>,
    upstream: Option<Verifier>,
}

#[derive(Debug)]
struct Verifier {
    name: ServerName<'static>,
    http1: Arc<ClientConfig>,
    both: Arc<ClientConfig>,
}

impl Legs {
    pub(crate) fn new(tls: Tls, upstream: &Upstream) -> Result<Self, &'static str> {
        let listener = tls.listener.map(|mut config| {
            config.alpn_protocols = vec![HTTP2.into(), HTTP1.into(), b"http/1.0".into()];
            Arc::new(config)
        });
        let Some(name) = upstream.tls_name.clone() else { return Ok(Self { listener, upstream: None }) };
        let config = tls.upstream.ok_or("no certificates are given to verify it with")?;
        let offering = |protocols: &[&[u8]]| {
            let mut config = config.clone();
            config.alpn_protocols = protocols.iter().map(|protocol| protocol.to_vec()).collect();
            Arc::new(config)
        };
        Ok(Self {
            listener,
            upstream: Some(Verifier { name, http1: offering(&[HTTP1]), both: offering(&[HTTP2, HTTP1]) }),
        })
    }

    /// Gives nothing if the client fails its handshake, which only that client needs to know.
    pub(crate) async fn accept(&self, client: TcpStream) -> Option<Stream> {
        let Some(config) = &self.listener else { return Some(Stream::Plain(client)) };
        let handshake = Box::pin(TlsAcceptor::from(config.clone()).accept(client));
        let tls = timeout(limits::HANDSHAKE, handshake).await.ok()?.ok()?;
        Some(Stream::Tls(Box::new(tls.into())))
    }

    /// Does the handshake on a new connection, if the upstream needs one. The error is the cause in words.
    pub(crate) async fn secure(&self, tcp: TcpStream, offer: Offer) -> Result<Stream, String> {
        let Some(verifier) = &self.upstream else { return Ok(Stream::Plain(tcp)) };
        let config = match offer {
            Offer::Http1 => &verifier.http1,
            Offer::Both => &verifier.both,
        };
        let handshake = Box::pin(TlsConnector::from(config.clone()).connect(verifier.name.clone(), tcp));
        match timeout(limits::HANDSHAKE, handshake).await {
            Ok(Ok(tls)) => Ok(Stream::Tls(Box::new(tls.into()))),
            Ok(Err(error)) => Err(explain(&error)),
            Err(_) => Err("the TLS handshake timed out".to_owned()),
        }
    }
}

fn explain(error: &io::Error) -> String {
    match error.get_ref().and_then(|inner| inner.downcast_ref()) {
        Some(rustls::Error::InvalidCertificate(CertificateError::UnknownIssuer)) => {
            "its certificate is from an unknown CA; give the proxy a CA file".to_owned()
        }
        Some(rustls::Error::InvalidMessage(_)) => "it does not speak TLS; try `http://`".to_owned(),
        _ => format!("the TLS handshake failed: {}", plain_words(error)),
    }
}
