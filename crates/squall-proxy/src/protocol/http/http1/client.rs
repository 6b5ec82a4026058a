//! The upstream leg on its own: a lean HTTP/1.1 client for generated load. It never repeats a request.

use std::rc::Rc;

use http::header::LOCATION;
use http::{HeaderValue, Method};
use rustls::ClientConfig;

use super::body::Reader;
use super::buffered::{BufferedStream, ReadError};
use super::response::Response;
use crate::address::Destination;
use crate::error::{ConnectError, StartError};
use crate::protocol::http::tls::{Alpn, TlsSetup};
use crate::{Shortage, Tls, socket};

/// A server to call.
pub struct HttpOrigin {
    destination: Destination,
    tls: TlsSetup,
}

/// A connection between two requests.
pub struct HttpConnection(Rc<BufferedStream>);

/// What the load needs to know of an answer.
pub struct ResponseSummary {
    pub status: u16,
    /// The `Location` header, if the status is 3xx.
    pub location: Option<HeaderValue>,
}

/// Why a call has no answer.
#[derive(Debug, thiserror::Error)]
pub enum CallError {
    #[error("Squall {0}")]
    Shortage(Shortage),
    #[error("{0}")]
    Unreachable(String),
    /// Not one byte of an answer came.
    #[error("the connection ended without an answer")]
    Closed,
    #[error("the answer is cut short")]
    CutShort,
    #[error("the answer is not valid HTTP/1.1")]
    Malformed,
    #[error("the answer's body is cut short")]
    BodyCutShort,
}

impl HttpOrigin {
    /// `origin` is `http[s]://HOST[:PORT]`. `tls` verifies an `https` one.
    pub fn new(origin: &str, tls: Option<ClientConfig>) -> Result<Self, StartError> {
        let tls = TlsSetup::new(Tls { upstream: tls, ..Tls::default() });
        let destination = Destination::parse(origin).and_then(|parsed| tls.check(&parsed).map(|()| parsed));
        Ok(Self { destination: destination.map_err(|cause| StartError::upstream(origin, cause))?, tls })
    }

    /// Dials `address` in place of the origin's host, which a certificate must still prove.
    pub fn at(mut self, address: std::net::SocketAddr) -> Self {
        self.destination.endpoint = address.into();
        self
    }

    pub async fn connect(&self) -> Result<HttpConnection, CallError> {
        let connecting = async {
            let tcp = socket::connect(&self.destination).await?;
            self.tls.connect(tcp, &self.destination, Alpn::Http1).await
        };
        let stream = connecting.await.map_err(|error| match error {
            ConnectError::Shortage(shortage) => CallError::Shortage(shortage),
            error => CallError::Unreachable(error.to_string()),
        })?;
        Ok(HttpConnection(Rc::new(BufferedStream::new(stream))))
    }
}

impl HttpConnection {
    pub fn is_open(&self) -> bool {
        self.0.is_open_and_quiet()
    }

    /// Sends a whole request and reads the whole answer. Also gives the connection, if that can take another.
    pub async fn call(
        self,
        request: &[u8],
        method: &Method,
    ) -> Result<(ResponseSummary, Option<Self>), CallError> {
        // A server that has stopped reading may still have answered.
        let is_sent = self.0.send(request).await.is_ok();
        let response = loop {
            match Response::read(&self.0, method).await {
                Ok(response) if response.status.is_informational() && !response.switches(method) => {}
                Ok(response) => break response,
                Err(ReadError::Ended) if self.0.has_input() => return Err(CallError::CutShort),
                Err(ReadError::Ended) => {
                    return Err(CallError::Closed);
                }
                Err(ReadError::Malformed | ReadError::TooLarge) => return Err(CallError::Malformed),
            }
        };
        if !Reader::new(&self.0).discard().await {
            return Err(CallError::BodyCutShort);
        }
        let is_spent = response.announces_close() || response.switches(method) || self.0.has_input();
        let location = response.status.is_redirection().then(|| response.to_parts().headers.remove(LOCATION));
        Ok((
            ResponseSummary { status: response.status.as_u16(), location: location.flatten() },
            (is_sent && !is_spent).then_some(self),
        ))
    }
}
