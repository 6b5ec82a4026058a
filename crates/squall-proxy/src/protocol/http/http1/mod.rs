//! Serves one HTTP/1 client connection, or gives it back if it turns out to be HTTP/2.
//!
//! A single task drives both legs, so dropping it releases both sockets and every buffer.
//!
//! Heads are read with httparse and written out again line by line. hyper's HTTP/1 server and client
//! are not used here: they invent `100 Continue`, drop other 1xx responses and some trailers, miss a
//! client that leaves behind an unread body, and cost a third more CPU.

mod body;
mod buffered;
mod client;
mod exchange;
mod fields;
mod request;
mod response;
mod tunnel;

use std::cell::Cell;
use std::future::poll_fn;
use std::pin::pin;
use std::rc::Rc;
use std::task::Poll;
use std::time::Duration;

use bytes::Bytes;
use http::{Method, StatusCode, Version};
use tokio_util::sync::CancellationToken;

use self::buffered::BodyState;
use self::buffered::{BufferedStream, End, ReadError};
pub use self::client::{CallError, HttpConnection, HttpOrigin, ResponseSummary};
use self::request::Request;
use super::route::Route;
use super::stream::Stream;
use crate::descriptors::ReclaimListener;
use crate::shortage::Resource;
use crate::{limits, socket};

/// What the requests of one client connection share.
struct Session {
    route: Rc<Route>,
    client: Rc<BufferedStream>,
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
    Reclaimed,
    Tunnel,
    Http2,
}

/// Gives the stream back, with the bytes that were read from it, if the client begins HTTP/2.
pub(super) async fn serve(
    client: Stream,
    route: Rc<Route>,
    draining: CancellationToken,
) -> Option<(Stream, Bytes)> {
    let session =
        Session { route, client: Rc::new(BufferedStream::new(client)), draining, held: Cell::new(false) };
    let mut kept_upstream = None;
    let next = tokio::select! {
        biased;
        next = session.speak_http(&mut kept_upstream) => next,
        () = socket::silence(|| session.allowed_silence()) => return None,
    };
    match (next, kept_upstream) {
        (Next::Http2, _) => return Rc::into_inner(session.client).map(BufferedStream::into_parts),
        (Next::Tunnel, Some(upstream)) => Box::pin(tunnel::run(&session.client, &upstream)).await,
        (Next::Reclaimed, _) => {}
        (_, kept_upstream) => {
            drop(kept_upstream);
            Box::pin(session.close()).await;
        }
    }
    None
}

impl Session {
    async fn speak_http(&self, kept_upstream: &mut Option<Rc<BufferedStream>>) -> Next {
        let mut draining = pin!(self.draining.cancelled());
        let mut is_first = true;
        let mut reclaim = ReclaimListener::default();
        loop {
            let next = poll_fn(|cx| {
                // An idle upstream that speaks or closes is out of step.
                let has_ended = kept_upstream.take_if(|idle| idle.poll_input(cx).is_ready()).is_some();
                if self.client.poll_input(cx).is_ready() {
                    return Poll::Ready(None);
                }
                if has_ended && self.route.is_transparent() {
                    return Poll::Ready(Some(Next::Close));
                }
                if reclaim.poll_request(cx) {
                    *kept_upstream = None;
                    if reclaim.must_close(if is_first { limits::LONG_IDLE_GRACE } else { limits::IDLE_GRACE })
                    {
                        self.route.shared.quota.record(Resource::descriptors());
                        tracing::debug!("closed an idle client to free its descriptor");
                        return Poll::Ready(Some(Next::Reclaimed));
                    }
                }
                draining.as_mut().poll(cx).map(|()| Some(Next::Close))
            });
            if let Some(next) = next.await {
                return next;
            }
            reclaim.note_use();
            let request = exchange::watching(kept_upstream, pin!(Request::read(&self.client))).await;
            let next = match request {
                Ok(request) => exchange::handle(self, &request, kept_upstream).await,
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

    async fn refuse(&self, error: ReadError) -> Next {
        let reply = match error {
            ReadError::Ended => return Next::Close,
            ReadError::Malformed => {
                exchange::failure(StatusCode::BAD_REQUEST, "the request is not valid HTTP/1.1")
            }
            ReadError::TooLarge => exchange::failure(
                StatusCode::REQUEST_HEADER_FIELDS_TOO_LARGE,
                "the request's head is too large",
            ),
        };
        let _ = self.client.send(&response::own(&reply, &Method::GET, Version::HTTP_11, true)).await;
        Next::Close
    }

    /// Ends the connection in order, unless it has been reset.
    async fn close(self) {
        let Some(client) = Rc::into_inner(self.client).filter(|client| client.end() != Some(End::Reset))
        else {
            return;
        };
        let may_be_uploading = client.body.get() != BodyState::Done;
        {
            let faults = &self.route.faults;
            let closing = pin!(client.half_close());
            tokio::select! {
                biased;
                _ = faults.timeout(limits::LINGER_SILENCE, closing) => {}
                () = faults.half_closed_silence(|| true) => return,
            }
        }
        let linger = socket::linger(client.into_parts().0.into_transport());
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
        if self.client.take_activity() || self.held.get() || self.route.faults.take() {
            None
        } else if self.client.end().is_some() {
            Some(limits::HALF_CLOSED_SILENCE)
        } else {
            Some(limits::HTTP_SILENCE)
        }
    }
}
