//! A connection that hyper owns, and through which the proxy still learns a little.

use std::cell::{Cell, RefCell};
use std::io::{self, IoSlice};
use std::pin::Pin;
use std::rc::{Rc, Weak};
use std::task::{Context, Poll, ready};

use bytes::Bytes;
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio::sync::oneshot;

use crate::protocol::http::route::UpstreamGuard;
use crate::protocol::http::stream::Stream;

pub(super) struct Pipe {
    stream: Rc<RefCell<Stream>>,
    already_read: Bytes,
    activity: Rc<Activity>,
    first_byte: Option<oneshot::Sender<u8>>,
    _guard: Option<UpstreamGuard>,
}

/// What has happened on a pipe, for its timeouts.
#[derive(Default)]
pub(super) struct Activity {
    /// Set whenever bytes move.
    pub(super) has_moved: Cell<bool>,
    /// One side has closed, or has begun to.
    pub(super) is_half_closed: Cell<bool>,
}

/// Looks at a pipe's socket without keeping it open.
pub(super) struct SocketWatch(Weak<RefCell<Stream>>);

impl Pipe {
    fn new(stream: Stream, guard: Option<UpstreamGuard>) -> Self {
        let stream = Rc::new(RefCell::new(stream));
        Self { stream, already_read: Bytes::new(), activity: Rc::default(), first_byte: None, _guard: guard }
    }

    pub(super) fn from_client(stream: Stream, already_read: Bytes, activity: Rc<Activity>) -> Self {
        Self { already_read, activity, ..Self::new(stream, None) }
    }

    /// The receiver gets the upstream's first byte, or an error if the connection ends without one.
    pub(super) fn to_upstream(stream: Stream, guard: UpstreamGuard) -> (Self, oneshot::Receiver<u8>) {
        let (report, first_byte) = oneshot::channel();
        (Self { first_byte: Some(report), ..Self::new(stream, Some(guard)) }, first_byte)
    }

    pub(super) fn watched(stream: Stream, guard: UpstreamGuard) -> (Self, SocketWatch) {
        let pipe = Self::new(stream, Some(guard));
        let watch = SocketWatch(Rc::downgrade(&pipe.stream));
        (pipe, watch)
    }
}

impl SocketWatch {
    /// Whether the upstream is connected and silent. hyper learns of a close only when its task next runs.
    pub(super) fn is_open_and_quiet(&self) -> bool {
        self.0.upgrade().is_some_and(|stream| stream.borrow().is_open_and_quiet())
    }
}

impl AsyncRead for Pipe {
    fn poll_read(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        if !self.already_read.is_empty() {
            let size = buffer.remaining().min(self.already_read.len());
            buffer.put_slice(&self.already_read.split_to(size));
            return Poll::Ready(Ok(()));
        }
        let start = buffer.filled().len();
        ready!(Pin::new(&mut *self.stream.borrow_mut()).poll_read(cx, buffer))?;
        self.activity.has_moved.set(true);
        if buffer.filled().len() == start && buffer.remaining() > 0 {
            self.activity.is_half_closed.set(true);
        }
        if let (Some(report), Some(byte)) = (self.first_byte.take(), buffer.filled().get(start)) {
            let _ = report.send(*byte);
        }
        Poll::Ready(Ok(()))
    }
}

impl AsyncWrite for Pipe {
    fn poll_write(self: Pin<&mut Self>, cx: &mut Context<'_>, bytes: &[u8]) -> Poll<io::Result<usize>> {
        self.poll_write_vectored(cx, &[IoSlice::new(bytes)])
    }

    fn poll_write_vectored(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        slices: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        let written = ready!(Pin::new(&mut *self.stream.borrow_mut()).poll_write_vectored(cx, slices));
        self.activity.has_moved.set(true);
        Poll::Ready(written)
    }

    fn is_write_vectored(&self) -> bool {
        true
    }

    fn poll_flush(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut *self.stream.borrow_mut()).poll_flush(cx)
    }

    fn poll_shutdown(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        self.activity.is_half_closed.set(true);
        Pin::new(&mut *self.stream.borrow_mut()).poll_shutdown(cx)
    }
}
