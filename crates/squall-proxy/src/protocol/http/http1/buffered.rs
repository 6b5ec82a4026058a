//! One leg's socket, with the bytes that have been read from it and not yet used.
//!
//! A stream holds no buffer while it has nothing to say, so a waiting connection costs little more than
//! its task. Its reader and its writer must be polled by one task.

use std::cell::{Cell, RefCell};
use std::future::poll_fn;
use std::io::{self, ErrorKind};
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use bytes::{Bytes, BytesMut};
use tokio::io::AsyncWrite;
use tokio::time::sleep;

use crate::connection::OpenUpstream;
use crate::descriptors::{Permit, Quota};
use crate::memory::{self, Delayed};
use crate::protocol::http::route::UpstreamGuard;
use crate::protocol::http::stream::Stream;
use crate::protocol::http::tls::refuses_certificate;
use crate::{limits, socket};

pub(super) struct BufferedStream {
    stream: RefCell<Stream>,
    input: RefCell<BytesMut>,
    end: Cell<Option<End>>,
    /// The peer ended the connection because it wants another client certificate.
    pub(super) refused_certificate: Cell<bool>,
    active: Cell<bool>,
    /// How far the body of the last message from this peer has been read.
    pub(super) body: Cell<BodyState>,
    _permit: Option<Permit>,
    /// Counts this as an open upstream connection, until the server has closed it or has said that it will.
    open_upstream: Cell<Option<OpenUpstream>>,
}

/// What comes next in a body.
#[derive(Clone, Copy, Default, PartialEq)]
pub(super) enum BodyState {
    #[default]
    Done,
    /// This many more bytes.
    Sized(u64),
    UntilClose,
    ChunkSize,
    Chunk(u64),
    ChunkEnd,
    Trailers,
}

impl BodyState {
    pub(super) const CHUNKED: Self = Self::ChunkSize;

    pub(super) fn sized(length: u64) -> Self {
        if length == 0 { Self::Done } else { Self::Sized(length) }
    }
}

/// How a peer stopped sending.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum End {
    Closed,
    Reset,
}

/// Why the input did not give the head, chunk line or trailers that were due.
#[derive(Clone, Copy, Debug, PartialEq, thiserror::Error)]
pub(crate) enum ReadError {
    #[error("the message is cut short")]
    Ended,
    #[error("the message is malformed")]
    Malformed,
    #[error("the message's head is too large")]
    TooLarge,
}

impl From<httparse::Error> for ReadError {
    fn from(error: httparse::Error) -> Self {
        if error == httparse::Error::TooManyHeaders { Self::TooLarge } else { Self::Malformed }
    }
}

/// How many bytes a parser used and what it made of them, or `None` if it needs more.
pub(super) type Parsed<T> = Result<Option<(usize, T)>, ReadError>;

impl BufferedStream {
    pub(super) fn new(stream: Stream) -> Self {
        let (input, end, refused_certificate, active, body) = Default::default();
        Self {
            stream: RefCell::new(stream),
            input,
            end,
            refused_certificate,
            active,
            body,
            _permit: None,
            open_upstream: Cell::new(None),
        }
    }

    /// An upstream connection, which gives its permit back when it closes.
    pub(super) fn to_upstream(stream: Stream, (permit, open): UpstreamGuard) -> Self {
        Self { _permit: Some(permit), open_upstream: Cell::new(Some(open)), ..Self::new(stream) }
    }

    /// Notes that the server does not wait for its client's close, and so cannot feel a delay of it.
    pub(super) fn note_server_is_closing(&self) {
        self.open_upstream.take();
    }

    /// Gives up the stream, and the bytes that were read from it and not used.
    pub(super) fn into_parts(self) -> (Stream, Bytes) {
        (self.stream.into_inner(), self.input.into_inner().freeze())
    }

    /// Whether any bytes have moved since the last call.
    pub(super) fn take_activity(&self) -> bool {
        self.active.take()
    }

    pub(super) fn end(&self) -> Option<End> {
        self.end.get()
    }

    /// Takes the bytes that have been read and not used.
    pub(super) fn take_input(&self) -> Bytes {
        self.input.take().freeze()
    }

    pub(super) fn has_input(&self) -> bool {
        !self.input.borrow().is_empty()
    }

    /// Some clients end a request with a spare line break.
    pub(super) fn input_is_blank(&self) -> bool {
        self.input.borrow().trim_ascii_start().is_empty()
    }

    pub(super) fn input_starts_with(&self, prefix: &[u8]) -> bool {
        self.input.borrow().starts_with(prefix)
    }

    /// Reads once. Gives how many bytes came, which is zero only at the end.
    fn poll_fill(&self, cx: &mut Context<'_>) -> Poll<usize> {
        if self.end().is_some() {
            return Poll::Ready(0);
        }
        self.poll_chunk(cx, |chunk, _| self.input.borrow_mut().extend_from_slice(chunk))
    }

    /// Reads once and gives the bytes to `take`. Returns how many came, and notes how the peer ended if none did.
    fn poll_chunk(&self, cx: &mut Context<'_>, take: impl FnOnce(&[u8], &mut Context<'_>)) -> Poll<usize> {
        let read = ready!(socket::poll_chunk(&mut *self.stream.borrow_mut(), cx, |chunk, cx| {
            take(chunk, cx);
            chunk.len()
        }));
        match &read {
            Err(error) => {
                self.refused_certificate.set(refuses_certificate(error));
                self.end.set(Some(End::Reset));
            }
            Ok(0) => self.end.set(Some(End::Closed)),
            Ok(_) => self.active.set(true),
        }
        if self.end().is_some() {
            self.note_server_is_closing();
        }
        Poll::Ready(read.unwrap_or(0))
    }

    /// Reads once and writes what fits to `to`. Gives the rest, or `None` at the end.
    pub(super) fn poll_forward(&self, to: &Self, cx: &mut Context<'_>) -> Poll<Option<Bytes>> {
        if self.has_input() || self.end().is_some() {
            return self.poll_take(u64::MAX, cx).map(|input| (!input.is_empty()).then_some(input));
        }
        let mut rest = None;
        ready!(self.poll_chunk(cx, |chunk, cx| {
            if !chunk.is_empty() {
                // A real failure shows again when the caller writes the rest.
                let written = match Pin::new(&mut *to.stream.borrow_mut()).poll_write(cx, chunk) {
                    Poll::Ready(Ok(written)) => written,
                    _ => 0,
                };
                rest = Some(Bytes::copy_from_slice(&chunk[written..]));
            }
        }));
        Poll::Ready(rest)
    }

    /// Waits until the peer has sent something, or has ended.
    pub(super) fn poll_input(&self, cx: &mut Context<'_>) -> Poll<()> {
        if self.has_input() { Poll::Ready(()) } else { self.poll_fill(cx).map(drop) }
    }

    /// Takes up to `most` bytes. Gives none only at the end.
    pub(super) fn poll_take(&self, most: u64, cx: &mut Context<'_>) -> Poll<Bytes> {
        ready!(self.poll_input(cx));
        let mut input = self.input.borrow_mut();
        Poll::Ready(match usize::try_from(most) {
            Ok(most) if most < input.len() => input.split_to(most).freeze(),
            _ => std::mem::take(&mut *input).freeze(),
        })
    }

    /// Takes something that ends with a line. `parse` is not asked again until another line has come.
    pub(super) fn poll_lines<T>(
        &self,
        cx: &mut Context<'_>,
        has_tried: &mut bool,
        parse: impl Fn(&[u8]) -> Parsed<T>,
    ) -> Poll<Result<(Bytes, T), ReadError>> {
        loop {
            if !*has_tried && self.has_input() {
                *has_tried = true;
                let input = self.input.borrow();
                if let Some((length, parsed)) = parse(&input[..input.len().min(limits::HEAD_SIZE)])? {
                    drop(input);
                    return self.poll_take(length as u64, cx).map(|text| Ok((text, parsed)));
                }
            }
            let known = self.input.borrow().len();
            if known >= limits::HEAD_SIZE {
                return Poll::Ready(Err(ReadError::TooLarge));
            }
            if ready!(self.poll_fill(cx)) == 0 {
                return Poll::Ready(Err(ReadError::Ended));
            }
            *has_tried &= !self.input.borrow()[known..].contains(&b'\n');
        }
    }

    pub(super) async fn lines<T>(&self, parse: impl Fn(&[u8]) -> Parsed<T>) -> Result<(Bytes, T), ReadError> {
        let mut has_tried = false;
        poll_fn(|cx| self.poll_lines(cx, &mut has_tried, &parse)).await
    }

    /// Waits for the peer to stop sending, and keeps what it sends until then.
    pub(super) async fn ended(&self, quota: &Quota) -> End {
        let mut kept = Delayed::default();
        let mut pause = None;
        poll_fn(|cx| {
            loop {
                if let Some(end) = self.end() {
                    return Poll::Ready(end);
                }
                let has_room = self.input.borrow().len() < limits::READ_AHEAD;
                if has_room && (kept.bytes() == 0 || memory::may_delay_more(quota)) {
                    kept.add(ready!(self.poll_fill(cx)));
                } else {
                    // A close is stuck behind the unread bytes, but a reset overtakes them.
                    if !self.stream.borrow().was_reset() {
                        if has_room {
                            // Nothing tells this task when other connections give memory back.
                            ready!(pause.insert(Box::pin(sleep(limits::MEMORY_PAUSE))).as_mut().poll(cx));
                            continue;
                        }
                        return Poll::Pending;
                    }
                    self.end.set(Some(End::Reset));
                }
            }
        })
        .await
    }

    /// Whether the peer is connected and has sent nothing.
    pub(super) fn is_open_and_quiet(&self) -> bool {
        self.stream.borrow().is_open_and_quiet()
    }

    /// Returns once the layer below has taken all of `bytes`.
    pub(super) async fn send(&self, mut bytes: &[u8]) -> io::Result<()> {
        poll_fn(|cx| {
            let mut stream = self.stream.borrow_mut();
            while !bytes.is_empty() {
                match ready!(Pin::new(&mut *stream).poll_write(cx, bytes))? {
                    0 => return Poll::Ready(Err(ErrorKind::WriteZero.into())),
                    written => bytes = &bytes[written..],
                }
                self.active.set(true);
            }
            Pin::new(&mut *stream).poll_flush(cx)
        })
        .await
    }

    /// Stops sending. That can fail only if the peer is gone, which the next read shows.
    pub(super) async fn half_close(&self) {
        let _ = poll_fn(|cx| Pin::new(&mut *self.stream.borrow_mut()).poll_shutdown(cx)).await;
    }

    /// Makes the close a reset.
    pub(super) fn abort(&self) {
        self.stream.borrow().abort();
        self.end.set(Some(End::Reset));
    }
}
