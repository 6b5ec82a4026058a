//! The upstream leg on its own: a lean HTTP/1.1 client for generated load. It never repeats a request.

use std::rc::Rc;

use http::header::LOCATION;
use http::{HeaderValue, Method};
use rustls::ClientConfig;

use super::body::Reader;
use super::response::Response;
use super::wire::{Unreadable, Wire};
use crate::address::Upstream;
use crate::error::plain_words;
use crate::tls::{Legs, Offer};
use crate::{Protocol, Shortage, Tls, socket};

/// A server to call.
pub struct Callee {
    upstream: Upstream,
    legs: Legs,
}

/// A connection between two requests.
pub struct Line(Rc<Wire>);

/// What the load needs to know of an answer.
pub struct Answered {
    pub status: u16,
    /// Only for a status of 3xx.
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

impl Callee {
    /// `origin` is `http[s]://HOST[:PORT]`. `tls` verifies an `https` one.
    pub fn new(origin: &str, tls: Option<ClientConfig>) -> Result<Self, String> {
        let upstream = Upstream::parse(origin, Protocol::Http).map_err(|error| error.to_string())?;
        let legs = Legs::new(Tls { listener: None, upstream: tls }, &upstream)?;
        Ok(Self { upstream, legs })
    }

    pub async fn connect(&self) -> Result<Line, CallError> {
        let tcp = socket::connect(&self.upstream.endpoint).await.map_err(|error| {
            Shortage::of(&error)
                .map_or_else(|| CallError::Unreachable(plain_words(&error)), CallError::Shortage)
        })?;
        let stream = self.legs.secure(tcp, Offer::Http1).await.map_err(CallError::Unreachable)?;
        Ok(Line(Rc::new(Wire::new(stream))))
    }
}

impl Line {
    pub fn is_open(&self) -> bool {
        self.0.is_open_and_quiet()
    }

    /// Sends a whole request and reads the whole answer. Also gives the line, if that can take another.
    pub async fn call(self, request: &[u8], method: &Method) -> Result<(Answered, Option<Self>), CallError> {
        // A server that has stopped reading may still have answered.
        let is_sent = self.0.send(request).await.is_ok();
        let response = loop {
            match Response::read(&self.0, method).await {
                Ok(response) if response.status.is_informational() && !response.switches(method) => {}
                Ok(response) => break response,
                Err(Unreadable::Ended) if self.0.has_input() => return Err(CallError::CutShort),
                Err(Unreadable::Ended) => {
                    return Err(CallError::Closed);
                }
                Err(Unreadable::Malformed | Unreadable::TooLarge) => return Err(CallError::Malformed),
            }
        };
        if !Reader::new(&self.0).discard().await {
            return Err(CallError::BodyCutShort);
        }
        let is_spent = response.announces_close() || response.switches(method) || self.0.has_input();
        let location = response.status.is_redirection().then(|| response.to_parts().headers.remove(LOCATION));
        Ok((
            Answered { status: response.status.as_u16(), location: location.flatten() },
            (is_sent && !is_spent).then_some(self),
        ))
    }
}
