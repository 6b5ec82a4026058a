//! A socket that hyper reads and writes while the proxy keeps a hand on it.
//!
//! hyper alone cannot be invisible. It does not notice a client leaving behind an unread body, makes
//! up its own `100 Continue`, cannot send other 1xx responses, and drops trailers that were not both
//! asked for and announced. A wire fills those gaps by reading ahead, and by inserting or omitting
//! bytes between hyper's writes. It relies on hyper flushing the socket only once its own buffer is
//! empty. All clones of a wire must be polled by one task.

use std::cell::{RefCell, RefMut};
use std::future::poll_fn;
use std::io::{self, ErrorKind, IoSlice};
use std::mem::MaybeUninit;
use std::pin::Pin;
use std::rc::Rc;
use std::task::{Context, Poll, Waker, ready};

use bytes::{Buf, Bytes, BytesMut};
use socket2::SockRef;
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};

use super::tunnel::Released;
use crate::limits;
use crate::stream::Stream;

#[derive(Clone)]
pub(super) struct Wire(Rc<RefCell<State>>);

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Side {
    Client,
    Upstream,
}

/// How a peer stopped sending.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum End {
    Closed,
    Reset,
}

/// A point in the outgoing stream.
#[derive(Clone, Copy)]
pub(super) struct Mark(u64);

struct State {
    stream: Stream,
    side: Side,
    read_ahead: BytesMut,
    end: Option<End>,
    inserted: BytesMut,
    omitted: Option<&'static [u8]>,
    flushes: u64,
    awaits_flush: Option<Waker>,
    message_end: Option<Mark>,
    active: bool,
}

impl Wire {
    pub(super) fn new(stream: Stream, side: Side) -> Self {
        Self(Rc::new(RefCell::new(State {
            stream,
            side,
            read_ahead: BytesMut::new(),
            end: None,
            inserted: BytesMut::new(),
            omitted: None,
            flushes: 0,
            awaits_flush: None,
            message_end: None,
            active: false,
        })))
    }

    fn state(&self) -> RefMut<'_, State> {
        self.0.borrow_mut()
    }

    /// Gives up the socket, if this is the last clone. `buffered` is what hyper read and did not use.
    pub(super) fn release(self, buffered: &[u8]) -> Option<Released> {
        let state = Rc::into_inner(self.0)?.into_inner();
        let already_read = Bytes::from([buffered, &state.read_ahead].concat());
        Some(Released { stream: state.stream, already_read })
    }

    /// Whether the peer has sent anything since the last call. Bytes written to a client count too.
    pub(super) fn take_activity(&self) -> bool {
        std::mem::take(&mut self.state().active)
    }

    pub(super) fn end(&self) -> Option<End> {
        self.state().end
    }

    /// Waits for the peer to stop sending, and keeps what it sends until then for hyper.
    pub(super) fn poll_end(&self, cx: &mut Context<'_>) -> Poll<End> {
        let mut state = self.state();
        loop {
            if let Some(end) = state.end {
                return Poll::Ready(end);
            }
            let room = limits::READ_AHEAD - state.read_ahead.len();
            if room == 0 {
                // A close is stuck behind the unread bytes, but a reset overtakes them.
                let Ok(Some(_)) = state.stream.tcp().take_error() else { return Poll::Pending };
                state.end = Some(End::Reset);
                continue;
            }
            let mut chunk = [MaybeUninit::uninit(); 16 * 1024];
            let size = room.min(chunk.len());
            let mut chunk = ReadBuf::uninit(&mut chunk[..size]);
            // An error is recorded in `end`.
            let _ = ready!(state.poll_socket(cx, &mut chunk));
            state.read_ahead.extend_from_slice(chunk.filled());
            // hyper may be waiting for what was just taken from the socket.
            cx.waker().wake_by_ref();
        }
    }

    /// Whether the peer is connected and has sent nothing. Asks the kernel, as the runtime may lag.
    pub(super) fn is_open_and_quiet(&self) -> bool {
        let peeked = SockRef::from(self.state().stream.tcp()).peek(&mut [MaybeUninit::uninit()]);
        peeked.is_err_and(|error| error.kind() == ErrorKind::WouldBlock)
    }

    /// It can fail only if the peer is gone, which the next read shows.
    pub(super) fn poll_half_close(&self, cx: &mut Context<'_>) -> Poll<()> {
        Pin::new(&mut self.state().stream).poll_shutdown(cx).map(drop)
    }

    /// Makes the close a reset.
    pub(super) fn abort(&self) {
        let mut state = self.state();
        let _ = state.stream.tcp().set_zero_linger();
        state.end = Some(End::Reset);
    }

    /// Queues bytes to follow what hyper has buffered. The caller must give hyper nothing more to
    /// write until they are flushed.
    pub(super) fn insert(&self, bytes: &[u8]) {
        self.state().inserted.extend_from_slice(bytes);
    }

    pub(super) fn inserted_len(&self) -> usize {
        self.state().inserted.len()
    }

    /// Drops `prefix` from hyper's next write, if that starts with it. Call it right after a flush.
    pub(super) fn omit(&self, prefix: &'static [u8]) {
        self.state().omitted = Some(prefix);
    }

    /// Marks the present point, and has the task polled again so that hyper flushes up to it.
    pub(super) fn mark(&self, cx: &Context<'_>) -> Mark {
        cx.waker().wake_by_ref();
        Mark(self.state().flushes)
    }

    /// Waits until the kernel has everything that was buffered or inserted before `mark`.
    pub(super) fn poll_flushed(&self, mark: Mark, cx: &Context<'_>) -> Poll<()> {
        let mut state = self.state();
        if state.flushes > mark.0 {
            return Poll::Ready(());
        }
        state.awaits_flush = Some(cx.waker().clone());
        Poll::Pending
    }

    pub(super) async fn flushed(&self) {
        let mut mark = None;
        poll_fn(|cx| self.poll_flushed(*mark.get_or_insert_with(|| self.mark(cx)), cx)).await;
    }

    pub(super) fn begin_message(&self) {
        self.state().message_end = None;
    }

    /// Notes that hyper has been given the last of the message.
    pub(super) fn end_message(&self) {
        let mut state = self.state();
        state.message_end = Some(Mark(state.flushes));
    }

    pub(super) fn is_message_sent(&self) -> bool {
        let state = self.state();
        state.message_end.is_some_and(|mark| state.flushes > mark.0)
    }
}

impl State {
    fn poll_socket(&mut self, cx: &mut Context<'_>, buffer: &mut ReadBuf<'_>) -> Poll<io::Result<()>> {
        let room = buffer.remaining();
        let result = ready!(Pin::new(&mut self.stream).poll_read(cx, buffer));
        match result {
            Err(_) => self.end = Some(End::Reset),
            Ok(()) if buffer.remaining() < room => self.active = true,
            Ok(()) if room > 0 => self.end = self.end.or(Some(End::Closed)),
            Ok(()) => {}
        }
        Poll::Ready(result)
    }

    fn poll_send(&mut self, cx: &mut Context<'_>, slices: &[IoSlice<'_>]) -> Poll<io::Result<usize>> {
        let result = ready!(Pin::new(&mut self.stream).poll_write_vectored(cx, slices));
        Poll::Ready(match self.side {
            Side::Client => result.inspect(|_| self.active = true),
            // An upstream may refuse an upload and hang up. Its answer can still be read, but hyper
            // would give up on the failed write. If there is no answer, the read fails too.
            Side::Upstream => result.or_else(|_| Ok(slices.iter().map(|slice| slice.len()).sum())),
        })
    }
}

impl AsyncRead for Wire {
    fn poll_read(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        let mut state = self.state();
        if state.read_ahead.is_empty() {
            return state.poll_socket(cx, buffer);
        }
        let size = buffer.remaining().min(state.read_ahead.len());
        buffer.put_slice(&state.read_ahead[..size]);
        state.read_ahead.advance(size);
        if state.read_ahead.is_empty() {
            // Give the memory back.
            state.read_ahead = BytesMut::new();
        }
        Poll::Ready(Ok(()))
    }
}

impl AsyncWrite for Wire {
    fn poll_write(self: Pin<&mut Self>, cx: &mut Context<'_>, bytes: &[u8]) -> Poll<io::Result<usize>> {
        self.poll_write_vectored(cx, &[IoSlice::new(bytes)])
    }

    fn poll_write_vectored(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        slices: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        let mut state = self.state();
        match state.omitted.take() {
            Some(prefix) if slices.first().is_some_and(|first| first.starts_with(prefix)) => {
                Poll::Ready(Ok(prefix.len()))
            }
            _ => state.poll_send(cx, slices),
        }
    }

    fn is_write_vectored(&self) -> bool {
        true
    }

    fn poll_flush(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        let mut state = self.state();
        while !state.inserted.is_empty() {
            let mut inserted = std::mem::take(&mut state.inserted);
            let sent = state.poll_send(cx, &[IoSlice::new(&inserted)]);
            if let Poll::Ready(Ok(size)) = sent {
                inserted.advance(size);
            }
            state.inserted = inserted;
            ready!(sent)?;
        }
        let flushed = ready!(Pin::new(&mut state.stream).poll_flush(cx));
        // As with a write, an upstream that has stopped reading may still have answered.
        if state.side == Side::Client {
            flushed?;
        }
        state.flushes += 1;
        if let Some(waker) = state.awaits_flush.take() {
            waker.wake();
        }
        Poll::Ready(Ok(()))
    }

    fn poll_shutdown(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        self.poll_half_close(cx).map(Ok)
    }
}
