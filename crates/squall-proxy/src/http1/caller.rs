//! The upstream leg on its own: a lean HTTP/1.1 client for generated load. It never repeats a request.

use std::rc::Rc;

use http::Method;
use rustls::ClientConfig;

use super::body::Reader;
use super::response::Response;
use super::wire::{Unreadable, Wire};
use crate::address::Upstream;
use crate::tls::{Legs, Offer};
use crate::{Protocol, Tls};

/// A server to call.
pub struct Callee {
    upstream: Upstream,
    legs: Legs,
}

/// A connection between two requests.
pub struct Line(Rc<Wire>);

impl Callee {
    /// `origin` is `http[s]://HOST[:PORT]`. `tls` verifies an `https` one.
    pub fn new(origin: &str, tls: Option<ClientConfig>) -> Result<Self, String> {
        let upstream = Upstream::parse(origin, Protocol::Http).map_err(|error| error.to_string())?;
        let legs = Legs::new(Tls { listener: None, upstream: tls }, &upstream)?;
        Ok(Self { upstream, legs })
    }

    /// The error is the cause in words.
    pub async fn connect(&self) -> Result<Line, String> {
        Ok(Line(Rc::new(Wire::new(self.legs.connect(&self.upstream, Offer::Http1).await?))))
    }
}

impl Line {
    pub fn is_open(&self) -> bool {
        self.0.is_open_and_quiet()
    }

    /// Sends a whole request and reads the whole answer. Gives its status, and the line if that can take another.
    pub async fn call(self, request: &[u8], method: &Method) -> Result<(u16, Option<Self>), &'static str> {
        // A server that has stopped reading may still have answered.
        let is_sent = self.0.send(request).await.is_ok();
        let response = loop {
            match Response::read(&self.0, method).await {
                Ok(response) if response.status.is_informational() && !response.switches(method) => {}
                Ok(response) => break response,
                Err(Unreadable::Ended) => return Err("the connection ended without an answer"),
                Err(Unreadable::Malformed | Unreadable::TooLarge) => {
                    return Err("the answer is not valid HTTP/1.1");
                }
            }
        };
        if !Reader::new(&self.0).discard().await {
            return Err("the answer's body is cut short");
        }
        let is_spent = response.announces_close() || response.switches(method) || self.0.has_input();
        Ok((response.status.as_u16(), (is_sent && !is_spent).then_some(self)))
    }
}
