//! The one upstream connection that belongs to a client connection.

use std::pin::Pin;
use std::sync::{Arc, Mutex, PoisonError};
use std::task::{Context, Poll, ready};

use bytes::Bytes;
use http::{Request, Response, Version};
use hyper::body::Incoming;
use hyper::client::conn::TrySendError;
use hyper::client::conn::http1::{Builder, Connection, SendRequest};
use hyper_util::rt::TokioIo;

use super::body::Upload;
use super::head::encode_fields;
use super::tunnel::Released;
use super::wire::{Side, Wire};
use crate::limits;
use crate::stream::Stream;

pub(super) struct Link {
    sender: SendRequest<Upload>,
    /// Present while hyper speaks HTTP on the wire.
    connection: Option<Connection<TokioIo<Wire>, Upload>>,
    wire: Wire,
    /// What hyper had read beyond the last response when it finished.
    leftover: Bytes,
    half_closed: bool,
    speaks_http10: bool,
}

/// The 1xx responses that have come in and not yet been passed on, ready for the wire.
#[derive(Clone, Default)]
pub(super) struct Interim(Arc<Mutex<Vec<u8>>>);

/// How HTTP/1 is spoken to an upstream.
pub(crate) fn client() -> Builder {
    let mut builder = Builder::new();
    builder
        .preserve_header_case(true)
        .title_case_headers(true)
        .allow_obsolete_multiline_headers_in_responses(true)
        .allow_spaces_after_header_name_in_responses(true)
        .max_header_size(limits::HEAD_SIZE)
        .max_buf_size(limits::HTTP_BUFFER);
    builder
}

impl Link {
    pub(super) async fn new(stream: Stream) -> hyper::Result<Self> {
        let wire = Wire::new(stream, Side::Upstream);
        let (sender, connection) = client().handshake(TokioIo::new(wire.clone())).await?;
        let connection = Some(connection);
        Ok(Self {
            sender,
            connection,
            wire,
            leftover: Bytes::new(),
            half_closed: false,
            speaks_http10: false,
        })
    }

    /// Moves the connection's bytes. Ready once it carries no more HTTP.
    pub(super) fn poll_finished(&mut self, cx: &mut Context<'_>) -> Poll<()> {
        if let Some(connection) = &mut self.connection {
            // An error reaches whoever waits for the response or its body.
            let _ = ready!(Pin::new(connection).poll(cx));
        }
        if let Some(connection) = self.connection.take() {
            self.leftover = connection.into_parts().read_buf;
        }
        Poll::Ready(())
    }

    /// Waits for the last exchange to end, and tells whether the link can carry another request.
    pub(super) fn poll_reusable(&mut self, version: Version, cx: &mut Context<'_>) -> Poll<bool> {
        // hyper would downgrade the request, and lose its body if that is chunked.
        let would_downgrade = self.speaks_http10 && version != Version::HTTP_10;
        if self.half_closed || would_downgrade {
            return Poll::Ready(false);
        }
        self.sender.poll_ready(cx).map(|ready| ready.is_ok() && self.wire.is_open_and_quiet())
    }

    /// A failure gives the request back only if not a byte of it was written.
    pub(super) fn send(
        &mut self,
        mut request: Request<Upload>,
    ) -> impl Future<Output = Result<Response<Incoming>, TrySendError<Request<Upload>>>> + use<> {
        request.body_mut().aim_at(&self.wire);
        self.wire.take_activity();
        self.sender.try_send_request(request)
    }

    pub(super) fn wire(&self) -> &Wire {
        &self.wire
    }

    pub(super) fn note_response(&mut self, version: Version) {
        self.speaks_http10 = version == Version::HTTP_10;
    }

    /// Tells the upstream that the client has stopped sending, and leaves it to decide what that means.
    pub(super) fn half_close(&mut self, cx: &mut Context<'_>) {
        self.half_closed = self.half_closed || self.wire.poll_half_close(cx).is_ready();
    }

    /// Gives up the socket after an upgrade.
    pub(super) fn release(self) -> Option<Released> {
        let buffered = self.connection.map_or(self.leftover, |connection| connection.into_parts().read_buf);
        self.wire.release(&buffered)
    }
}

impl Interim {
    pub(super) fn collect_for(&self, request: &mut Request<Upload>) {
        let queue = self.0.clone();
        hyper::ext::on_informational(request, move |response| {
            let mut queue = queue.lock().unwrap_or_else(PoisonError::into_inner);
            if queue.len() < limits::INTERIM_BACKLOG {
                let status = response.status();
                let reason = status.canonical_reason().unwrap_or_default();
                queue.extend_from_slice(format!("HTTP/1.1 {} {reason}\r\n", status.as_str()).as_bytes());
                encode_fields(response.headers(), &mut queue);
                queue.extend_from_slice(b"\r\n");
            }
        });
    }

    pub(super) fn pass_to(&self, client: &Wire) {
        let queued = std::mem::take(&mut *self.0.lock().unwrap_or_else(PoisonError::into_inner));
        if client.inserted_len() < limits::INTERIM_BACKLOG {
            client.insert(&queued);
        }
    }
}
