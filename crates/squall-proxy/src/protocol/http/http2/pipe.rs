//! A connection that hyper owns, through which the proxy still learns a little, and rewrites some heads.

use std::cell::{Cell, RefCell};
use std::io::{self, IoSlice};
use std::pin::Pin;
use std::rc::{Rc, Weak};
use std::sync::Arc;
use std::task::{Context, Poll, ready};

use bytes::BytesMut;
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio::sync::oneshot;

use super::heads::{self, ToHttp1};
use super::intake::Intake;
use super::rewriter::Rewriter;
use crate::descriptors::Quota;
use crate::error::ConnectError;
use crate::limits;
use crate::protocol::http::route::UpstreamGuard;
use crate::protocol::http::stream::Stream;
use crate::protocol::http::tls::refuses_certificate;

pub(super) struct Pipe {
    stream: Rc<RefCell<Stream>>,
    incoming: Option<Rewriter>,
    outgoing: Option<Rewriter>,
    largest_read: usize,
    intake: Option<Intake>,
    activity: Rc<Activity>,
    first_byte: Option<oneshot::Sender<FirstByte>>,
    _guard: Option<UpstreamGuard>,
}

/// The first byte from an upstream, or its reason for sending none.
type FirstByte = Result<u8, ConnectError>;

/// What has happened on a pipe, for its timeouts and its end.
#[derive(Default)]
pub(super) struct Activity {
    /// Set whenever bytes move.
    pub(super) has_moved: Cell<bool>,
    /// One side has closed, or has begun to.
    pub(super) is_half_closed: Cell<bool>,
    /// A marker that is cloned for each frame of a response until it has been written.
    pub(super) unsent_frames: Arc<()>,
    /// The last write or flush has to be tried again.
    is_blocked: Cell<bool>,
}

impl Activity {
    /// Whether a close would cut off what the peer is due. A stream's task ends once its last frame is queued.
    pub(super) fn has_unsent(&self) -> bool {
        Arc::strong_count(&self.unsent_frames) > 1 || self.is_blocked.get()
    }
}

/// Looks at a pipe's socket without keeping it open.
pub(super) struct SocketWatch {
    stream: Weak<RefCell<Stream>>,
    restores_request: Rc<Cell<bool>>,
}

impl Pipe {
    fn new(stream: Stream, guard: Option<UpstreamGuard>) -> Self {
        let stream = Rc::new(RefCell::new(stream));
        let (incoming, outgoing, intake, activity, first_byte) = Default::default();
        Self {
            stream,
            incoming,
            outgoing,
            largest_read: usize::MAX,
            intake,
            activity,
            first_byte,
            _guard: guard,
        }
    }

    pub(super) fn from_client(
        stream: Stream,
        already_read: &[u8],
        activity: Rc<Activity>,
        has_escapes: Rc<Cell<bool>>,
    ) -> Self {
        let mut incoming = Rewriter::new(heads::from_client(has_escapes));
        let untouched = incoming.feed(already_read);
        incoming.put_back(already_read[..untouched].into());
        Self { incoming: Some(incoming), activity, ..Self::new(stream, None) }
    }

    /// For HTTP/2. The receiver is closed if the connection ends with neither a byte nor a reason.
    pub(super) fn to_upstream(
        stream: Stream,
        guard: UpstreamGuard,
        quota: Arc<Quota>,
        has_escapes: Rc<Cell<bool>>,
    ) -> (Self, oneshot::Receiver<FirstByte>) {
        let (report, first_byte) = oneshot::channel();
        let outgoing = Some(Rewriter::new(heads::to_http2(has_escapes)));
        let intake = Some(Intake::new(quota));
        (Self { outgoing, intake, first_byte: Some(report), ..Self::new(stream, Some(guard)) }, first_byte)
    }

    /// For an HTTP/1.1 upstream.
    pub(super) fn watched(stream: Stream, guard: UpstreamGuard, quota: Arc<Quota>) -> (Self, SocketWatch) {
        let restores_request = Rc::<Cell<bool>>::default();
        let outgoing = Some(Rewriter::new(ToHttp1::new(restores_request.clone())));
        let intake = Some(Intake::new(quota));
        let pipe =
            Self { outgoing, intake, largest_read: limits::STREAM_READ, ..Self::new(stream, Some(guard)) };
        let watch = SocketWatch { stream: Rc::downgrade(&pipe.stream), restores_request };
        (pipe, watch)
    }

    /// Like [`Self::poll_socket`], once there is memory for it. An upstream's greeting never waits, as it is timed.
    fn poll_intake(&mut self, cx: &mut Context<'_>, buffer: &mut ReadBuf<'_>) -> Poll<io::Result<usize>> {
        if let (Some(intake), None) = (&mut self.intake, &self.first_byte) {
            ready!(intake.poll_room(cx));
        }
        let read = self.poll_socket(cx, buffer);
        if let (Some(intake), Poll::Ready(Ok(length))) = (&mut self.intake, &read) {
            intake.note_read(*length);
        }
        read
    }

    /// Reads once, and gives the number of bytes that came.
    fn poll_socket(&mut self, cx: &mut Context<'_>, buffer: &mut ReadBuf<'_>) -> Poll<io::Result<usize>> {
        let start = buffer.filled().len();
        let mut stream = self.stream.borrow_mut();
        let read = if buffer.remaining() > self.largest_read {
            let mut part = ReadBuf::new(buffer.initialize_unfilled_to(self.largest_read));
            let read = ready!(Pin::new(&mut *stream).poll_read(cx, &mut part));
            let length = part.filled().len();
            buffer.advance(length);
            read
        } else {
            ready!(Pin::new(&mut *stream).poll_read(cx, buffer))
        };
        let refusal =
            read.as_ref().is_err_and(refuses_certificate).then_some(Err(ConnectError::ClientCertificate));
        let first = refusal.or(buffer.filled().get(start).copied().map(Ok));
        if let (Some(report), Some(first)) = (self.first_byte.take(), first) {
            let _ = report.send(first);
        }
        read?;
        self.activity.has_moved.set(true);
        let length = buffer.filled().len() - start;
        if length == 0 && buffer.remaining() > 0 {
            self.activity.is_half_closed.set(true);
        }
        Poll::Ready(Ok(length))
    }

    /// Writes what the rewriter has taken and the socket has not.
    fn poll_backlog(&mut self, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        while let Some(outgoing) = self.outgoing.as_mut().filter(|outgoing| !outgoing.ready().is_empty()) {
            match ready!(Pin::new(&mut *self.stream.borrow_mut()).poll_write(cx, outgoing.ready()))? {
                0 => return Poll::Ready(Err(io::ErrorKind::WriteZero.into())),
                written => outgoing.consume(written),
            }
        }
        Poll::Ready(Ok(()))
    }
}

impl SocketWatch {
    /// Has the escapes in the next request's head and trailers undone as they are written.
    pub(super) fn restore_next_request(&self) {
        self.restores_request.set(true);
    }

    /// Whether the upstream is connected and silent. hyper learns of a close only when its task next runs.
    pub(super) fn is_open_and_quiet(&self) -> bool {
        self.stream.upgrade().is_some_and(|stream| stream.borrow().is_open_and_quiet())
    }
}

impl AsyncRead for Pipe {
    fn poll_read(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        loop {
            if let Some(incoming) = self.incoming.as_mut().filter(|incoming| !incoming.ready().is_empty()) {
                let size = buffer.remaining().min(incoming.ready().len());
                buffer.put_slice(&incoming.ready()[..size]);
                incoming.consume(size);
                return Poll::Ready(Ok(()));
            }
            let start = buffer.filled().len();
            let length = ready!(self.poll_intake(cx, buffer))?;
            let untouched =
                self.incoming.as_mut().map_or(length, |incoming| incoming.feed(&buffer.filled()[start..]));
            buffer.set_filled(start + untouched);
            if length == 0 || untouched > 0 {
                return Poll::Ready(Ok(()));
            }
        }
    }
}

impl AsyncWrite for Pipe {
    fn poll_write(self: Pin<&mut Self>, cx: &mut Context<'_>, bytes: &[u8]) -> Poll<io::Result<usize>> {
        self.poll_write_vectored(cx, &[IoSlice::new(bytes)])
    }

    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        slices: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        ready!(self.poll_backlog(cx))?;
        let Self { stream, outgoing, activity, .. } = &mut *self;
        let mut write = || Pin::new(&mut *stream.borrow_mut()).poll_write_vectored(cx, slices);
        let Some(outgoing) = outgoing.as_mut().filter(|outgoing| !outgoing.is_resting()) else {
            let written = write();
            activity.is_blocked.set(written.is_pending());
            let written = ready!(written);
            activity.has_moved.set(true);
            return Poll::Ready(written);
        };
        // The rewriter sees each byte only once, so all are taken, and what the socket leaves is kept.
        let offered = slices.iter().map(|slice| slice.len()).sum();
        let untouched: usize = slices.iter().map(|slice| outgoing.feed(slice)).sum();
        let written = match (untouched == offered).then(write) {
            Some(Poll::Ready(written)) => written?,
            _ => 0,
        };
        if written < untouched {
            let mut left = BytesMut::with_capacity(offered);
            slices.iter().for_each(|slice| left.extend_from_slice(slice));
            left.truncate(untouched);
            outgoing.put_back(left.split_off(written));
        }
        Poll::Ready(Ok(offered))
    }

    fn is_write_vectored(&self) -> bool {
        true
    }

    fn poll_flush(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        ready!(self.poll_backlog(cx))?;
        let flushed = Pin::new(&mut *self.stream.borrow_mut()).poll_flush(cx);
        self.activity.is_blocked.set(flushed.is_pending());
        flushed
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        ready!(self.poll_backlog(cx))?;
        self.activity.is_half_closed.set(true);
        Pin::new(&mut *self.stream.borrow_mut()).poll_shutdown(cx)
    }
}
