//! One leg's socket, with the bytes that have been read from it and not yet used.
//!
//! A wire holds no buffer while it has nothing to say, so a waiting connection costs little more than
//! its task. Its reader and its writer must be polled by one task.

use std::cell::{Cell, RefCell};
use std::future::poll_fn;
use std::io::{self, ErrorKind};
use std::mem::MaybeUninit;
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use bytes::{Bytes, BytesMut};
use socket2::SockRef;
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};

use super::body::Stage;
use super::tunnel::Released;
use crate::room::Permit;
use crate::stream::Stream;
use crate::{limits, socket};

pub(super) struct Wire {
    stream: RefCell<Stream>,
    input: RefCell<BytesMut>,
    end: Cell<Option<End>>,
    active: Cell<bool>,
    /// How far the body of the last message from this peer has been read.
    pub(super) body: Cell<Stage>,
    permit: Option<Permit>,
}

/// How a peer stopped sending.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum End {
    Closed,
    Reset,
}

/// Why the input did not give the head, chunk line or trailers that were due.
#[derive(Clone, Copy, Debug, PartialEq, thiserror::Error)]
pub(crate) enum Unreadable {
    #[error("the message is cut short")]
    Ended,
    #[error("the message is malformed")]
    Malformed,
    #[error("the message's head is too large")]
    TooLarge,
}

impl From<httparse::Error> for Unreadable {
    fn from(error: httparse::Error) -> Self {
        if error == httparse::Error::TooManyHeaders { Self::TooLarge } else { Self::Malformed }
    }
}

/// How many bytes a parser used and what it made of them, or `None` if it needs more.
pub(super) type Parsed<T> = Result<Option<(usize, T)>, Unreadable>;

impl Wire {
    pub(super) fn new(stream: Stream) -> Self {
        let (input, end, active, body) = Default::default();
        Self { stream: RefCell::new(stream), input, end, active, body, permit: None }
    }

    /// A wire that gives `permit` back when it closes.
    pub(super) fn permitted(stream: Stream, permit: Permit) -> Self {
        Self { permit: Some(permit), ..Self::new(stream) }
    }

    pub(super) fn release(self) -> Released {
        let stream = self.stream.into_inner();
        let already_read = self.input.into_inner().freeze();
        Released { stream, already_read, permit: self.permit }
    }

    /// Whether any bytes have moved since the last call.
    pub(super) fn take_activity(&self) -> bool {
        self.active.take()
    }

    pub(super) fn end(&self) -> Option<End> {
        self.end.get()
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
        socket::with_scratch(|scratch| {
            let mut chunk = ReadBuf::new(scratch);
            match ready!(Pin::new(&mut *self.stream.borrow_mut()).poll_read(cx, &mut chunk)) {
                Err(_) => self.end.set(Some(End::Reset)),
                Ok(()) if chunk.filled().is_empty() => self.end.set(Some(End::Closed)),
                Ok(()) => self.active.set(true),
            }
            self.input.borrow_mut().extend_from_slice(chunk.filled());
            Poll::Ready(chunk.filled().len())
        })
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
    ) -> Poll<Result<(Bytes, T), Unreadable>> {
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
                return Poll::Ready(Err(Unreadable::TooLarge));
            }
            if ready!(self.poll_fill(cx)) == 0 {
                return Poll::Ready(Err(Unreadable::Ended));
            }
            *has_tried &= !self.input.borrow()[known..].contains(&b'\n');
        }
    }

    pub(super) async fn lines<T>(
        &self,
        parse: impl Fn(&[u8]) -> Parsed<T>,
    ) -> Result<(Bytes, T), Unreadable> {
        let mut has_tried = false;
        poll_fn(|cx| self.poll_lines(cx, &mut has_tried, &parse)).await
    }

    /// Waits for the peer to stop sending, and keeps what it sends until then.
    pub(super) async fn ended(&self) -> End {
        poll_fn(|cx| {
            loop {
                if let Some(end) = self.end() {
                    return Poll::Ready(end);
                }
                if self.input.borrow().len() < limits::READ_AHEAD {
                    ready!(self.poll_fill(cx));
                } else {
                    // A close is stuck behind the unread bytes, but a reset overtakes them.
                    let Ok(Some(_)) = self.stream.borrow().tcp().take_error() else { return Poll::Pending };
                    self.end.set(Some(End::Reset));
                }
            }
        })
        .await
    }

    /// Whether the peer is connected and has sent nothing. Asks the kernel, as the runtime may lag.
    pub(super) fn is_open_and_quiet(&self) -> bool {
        let peeked = SockRef::from(self.stream.borrow().tcp()).peek(&mut [MaybeUninit::uninit()]);
        peeked.is_err_and(|error| error.kind() == ErrorKind::WouldBlock)
    }

    /// Returns once the kernel has all of `bytes`.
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

    /// It can fail only if the peer is gone, which the next read shows.
    pub(super) async fn half_close(&self) {
        let _ = poll_fn(|cx| Pin::new(&mut *self.stream.borrow_mut()).poll_shutdown(cx)).await;
    }

    /// Makes the close a reset.
    pub(super) fn abort(&self) {
        let _ = self.stream.borrow().tcp().set_zero_linger();
        self.end.set(Some(End::Reset));
    }
}
