//! Serves one HTTP/1 client connection, or hands it over if it turns out to be HTTP/2.
//!
//! A single task drives both legs, so dropping it releases both sockets and every buffer.

mod body;
mod exchange;
pub(crate) mod head;
mod link;
mod tunnel;
mod wire;

use std::cell::{Cell, RefCell};
use std::future::poll_fn;
use std::pin::{Pin, pin};
use std::rc::Rc;
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::Duration;

use bytes::Bytes;
use hyper::body::Body;
use hyper::server::conn::http1::Builder;
use hyper::service::service_fn;
use hyper_util::rt::TokioIo;
use tokio::net::TcpStream;

use self::body::Unwanted;
pub(crate) use self::link::client;
use self::link::{Interim, Link};
use self::wire::{End, Side, Wire};
use crate::proxy::Shared;
use crate::{http2, limits, socket};

/// What the requests of one client connection share.
struct Session {
    shared: Arc<Shared>,
    client: Wire,
    link: RefCell<Option<Box<Link>>>,
    interim: Interim,
    unwanted: Unwanted,
    tunnel: Cell<Tunnel>,
    /// A request is with the rules, so silence is our doing.
    held: Cell<bool>,
    /// The connection ends after the response that hyper has now.
    last_response: Cell<bool>,
    /// We stopped reading a body that the client may still be sending.
    cut_upload: Cell<bool>,
}

/// How far the current exchange has come towards leaving HTTP.
#[derive(Clone, Copy, PartialEq)]
enum Tunnel {
    None,
    Offered,
    Agreed,
}

pub(crate) async fn serve(client: TcpStream, shared: Arc<Shared>) {
    let handshake = shared.draining.run_until_cancelled(shared.legs.accept(client));
    let Some(Some(client)) = handshake.await else { return };
    if client.has_agreed_on_http2() {
        return Box::pin(http2::serve(client, Bytes::new(), shared)).await;
    }
    let session = Rc::new(Session {
        shared,
        client: Wire::new(client, Side::Client),
        link: RefCell::default(),
        interim: Interim::default(),
        unwanted: Unwanted::default(),
        tunnel: Cell::new(Tunnel::None),
        held: Cell::new(false),
        last_response: Cell::new(false),
        cut_upload: Cell::new(false),
    });
    let Some((result, buffered)) = speak_http(&session).await else { return };
    let Some(session) = Rc::into_inner(session) else { return };
    if session.client.end() == Some(End::Reset) && session.tunnel.get() != Tunnel::Agreed {
        return;
    }
    let Some(client) = session.client.release(&buffered) else { return };
    let link = session.link.into_inner().filter(|_| result.is_ok() && session.tunnel.get() == Tunnel::Agreed);
    if let Some(upstream) = link.and_then(|link| link.release()) {
        return tunnel::run(client, upstream).await;
    }

    if result.is_err_and(|error| error.is_parse_version_h2()) {
        return Box::pin(http2::serve(client.stream, client.already_read, session.shared)).await;
    }
    let linger = socket::linger(client.stream.into_tcp());
    if session.cut_upload.get() {
        linger.await;
    } else {
        // An idle client may take long to notice the close, and must not hold up a shutdown.
        session.shared.draining.run_until_cancelled(linger).await;
    }
}

/// Gives hyper's result and the bytes that it read but did not use, or `None` if the client is gone.
async fn speak_http(session: &Rc<Session>) -> Option<(hyper::Result<()>, Bytes)> {
    let mut server = Builder::new()
        .preserve_header_case(true)
        .title_case_headers(true)
        .auto_date_header(false)
        .half_close(true)
        .header_read_timeout(None)
        .max_header_size(limits::HEAD_SIZE)
        .max_buf_size(limits::HTTP_BUFFER)
        .serve_connection(
            TokioIo::new(session.client.clone()),
            service_fn(|request| exchange::handle(session.clone(), request)),
        );
    let mut draining = pin!(session.shared.draining.child_token().cancelled_owned());
    let mut silence = pin!(socket::silence(|| session.allowed_silence()));
    let mut winding_down = false;

    let result = poll_fn(|cx| {
        session.drive_link(cx);
        if let Poll::Ready(result) = Pin::new(&mut server).poll(cx) {
            return Poll::Ready(Some(result));
        }
        session.discard_unwanted(cx);
        session.pass_on_half_close(cx);
        if session.client.end() == Some(End::Reset) || silence.as_mut().poll(cx).is_ready() {
            return Poll::Ready(None);
        }
        if !winding_down && (session.is_spent() || draining.as_mut().poll(cx).is_ready()) {
            winding_down = true;
            Pin::new(&mut server).graceful_shutdown();
            cx.waker().wake_by_ref();
        }
        Poll::Pending
    })
    .await?;
    Some((result, server.into_parts().read_buf))
}

impl Session {
    fn drive_link(&self, cx: &mut Context<'_>) {
        let mut link = self.link.borrow_mut();
        let finished = link.as_mut().is_some_and(|link| link.poll_finished(cx).is_ready());
        if finished && self.tunnel.get() == Tunnel::None {
            *link = None;
        }
    }

    /// Reads an upload that has been answered already, so that the client can get to its answer and
    /// go on using the connection.
    fn discard_unwanted(&self, cx: &mut Context<'_>) {
        let Some(mut body) = self.unwanted.take() else { return };
        if self.last_response.get() {
            // Dropping it lets hyper finish; the lingering close reads the rest.
            self.cut_upload.set(true);
            return cx.waker().wake_by_ref();
        }
        loop {
            match Pin::new(&mut body).poll_frame(cx) {
                Poll::Ready(Some(Ok(_))) => {}
                Poll::Ready(_) => return,
                Poll::Pending => return self.unwanted.set(Some(body)),
            }
        }
    }

    /// A client that stops sending may have left, or may still want its answer. The upstream gets to
    /// see the same thing, once it has the whole request.
    fn pass_on_half_close(&self, cx: &mut Context<'_>) {
        if let Some(link) = self.link.borrow_mut().as_mut()
            && self.tunnel.get() == Tunnel::None
            && link.wire().is_message_sent()
            && self.client.poll_end(cx).is_ready()
        {
            link.half_close(cx);
        }
    }

    /// Whether only the last response is left to send. If that is an HTTP/1.0 one, hyper would keep the
    /// connection open, though the client may be waiting for its end.
    fn is_spent(&self) -> bool {
        self.last_response.get()
            && self.link.borrow().as_ref().is_none_or(|link| link.wire().is_message_sent())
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
