//! Serves one HTTP/1 client connection, or hands it over if it turns out to be HTTP/2.
//!
//! A single task drives both legs, so dropping it releases both sockets and every buffer.
//!
//! Heads are read with httparse and written out again line by line. hyper's HTTP/1 server and client
//! are not used here: they invent `100 Continue`, drop other 1xx responses and some trailers, miss a
//! client that leaves behind an unread body, and cost a third more CPU.

mod body;
mod caller;
mod exchange;
mod fields;
mod request;
mod response;
mod tunnel;
mod wire;

use std::cell::Cell;
use std::future::poll_fn;
use std::pin::pin;
use std::rc::Rc;
use std::sync::Arc;
use std::task::Poll;
use std::time::Duration;

use bytes::Bytes;
use http::{Method, StatusCode, Version};
use tokio::net::TcpStream;
use tokio_util::sync::CancellationToken;

use self::body::Stage;
pub use self::caller::{Answered, CallError, Callee, Line};
use self::request::Request;
use self::wire::{End, Unreadable, Wire};
use crate::proxy::Shared;
use crate::room::Idler;
use crate::shortage::Resource;
use crate::{http2, limits, socket};

/// What the requests of one client connection share.
struct Session {
    shared: Arc<Shared>,
    client: Rc<Wire>,
    /// Checking a token takes its lock, so each connection has its own.
    draining: CancellationToken,
    /// A request is with the rules, so silence is our doing.
    held: Cell<bool>,
}

/// What follows an exchange on its connection.
#[derive(Clone, Copy, PartialEq)]
enum Next {
    Request,
    Close,
    /// An idle client is closed without lingering, because another needs its descriptor.
    MakeRoom,
    Tunnel,
    Http2,
}

pub(crate) async fn serve(client: TcpStream, shared: Arc<Shared>) {
    let draining = shared.draining.child_token();
    let Some(Some(client)) = draining.run_until_cancelled(shared.legs.accept(client)).await else { return };
    if client.has_agreed_on_http2() {
        return Box::pin(http2::serve(client, Bytes::new(), shared)).await;
    }
    let session = Session { shared, client: Rc::new(Wire::new(client)), draining, held: Cell::new(false) };
    let mut link = None;
    let next = tokio::select! {
        biased;
        next = session.speak_http(&mut link) => next,
        () = socket::silence(|| session.allowed_silence()) => return,
    };
    Box::pin(session.hand_over(next, link)).await;
}

impl Session {
    async fn speak_http(&self, link: &mut Option<Rc<Wire>>) -> Next {
        let mut draining = pin!(self.draining.cancelled());
        let mut is_first = true;
        let mut idler = Idler::default();
        loop {
            let ending = poll_fn(|cx| {
                // An idle upstream that speaks or closes is out of step.
                link.take_if(|idle| idle.poll_input(cx).is_ready());
                if self.client.poll_input(cx).is_ready() {
                    return Poll::Ready(None);
                }
                if idler.hears_appeal(cx) {
                    *link = None;
                    if idler.must_leave(if is_first { limits::LONG_IDLE_GRACE } else { limits::IDLE_GRACE }) {
                        self.shared.room.record(Resource::descriptors());
                        return Poll::Ready(Some(Next::MakeRoom));
                    }
                }
                draining.as_mut().poll(cx).map(|()| Some(Next::Close))
            });
            if let Some(ending) = ending.await {
                return ending;
            }
            idler.note_use();
            let next = match Request::read(&self.client).await {
                Ok(request) => exchange::handle(self, &request, link).await,
                Err(_) if is_first && self.client.input_starts_with(b"PRI * HTTP/2") => Next::Http2,
                Err(error) => Box::pin(self.refuse(error)).await,
            };
            if next != Next::Request {
                return next;
            }
            is_first = false;
            // Pipelined requests that a rule answers never wait for a read.
            tokio::task::coop::consume_budget().await;
        }
    }

    async fn refuse(&self, error: Unreadable) -> Next {
        let reply = match error {
            Unreadable::Ended => return Next::Close,
            Unreadable::Malformed => {
                exchange::failure(StatusCode::BAD_REQUEST, "the request is not valid HTTP/1.1")
            }
            Unreadable::TooLarge => exchange::failure(
                StatusCode::REQUEST_HEADER_FIELDS_TOO_LARGE,
                "the request's head is too large",
            ),
        };
        let _ = self.client.send(&response::own(&reply, &Method::GET, Version::HTTP_11, true)).await;
        Next::Close
    }

    /// Ends the connection, or gives it to the protocol that follows.
    async fn hand_over(self, next: Next, link: Option<Rc<Wire>>) {
        let Some(client) = Rc::into_inner(self.client) else { return };
        if let Some(upstream) = link.filter(|_| next == Next::Tunnel).and_then(Rc::into_inner) {
            return tunnel::run(client.release(), upstream.release()).await;
        }
        if next == Next::Http2 {
            let client = client.release();
            return Box::pin(http2::serve(client.stream, client.already_read, self.shared)).await;
        }
        if next == Next::MakeRoom || client.end() == Some(End::Reset) {
            return;
        }
        let may_be_uploading = client.body.get() != Stage::Done;
        let _ = tokio::time::timeout(limits::LINGER_SILENCE, client.half_close()).await;
        let linger = socket::linger(client.release().stream.into_tcp());
        if may_be_uploading {
            linger.await;
        } else {
            // An idle client may take long to notice the close, and must not hold up a shutdown.
            self.draining.run_until_cancelled(linger).await;
        }
    }

    /// Runs a wait that is the rules' doing, and so does not count as silence.
    async fn holding<T>(&self, wait: impl Future<Output = T>) -> T {
        self.held.set(true);
        let outcome = wait.await;
        self.held.set(false);
        outcome
    }

    fn allowed_silence(&self) -> Option<Duration> {
        if self.client.take_activity() || self.held.get() {
            None
        } else if self.client.end().is_some() {
            Some(limits::HALF_CLOSED_SILENCE)
        } else {
            Some(limits::HTTP_SILENCE)
        }
    }
}
