//! A client's connection as a protocol reads and writes it.
//!
//! While no rule applies to a direction, the protocol uses the socket directly, at the cost of one atomic
//! read. Otherwise the bytes pass through that direction's queue, which [`run`] drives beside the protocol.
//! A connection that a rule ends looks to the protocol like one that the client has reset.

use std::cell::{Cell, RefCell};
use std::future::poll_fn;
use std::io::{self, ErrorKind, IoSlice};
use std::ops::ControlFlow;
use std::pin::{Pin, pin};
use std::rc::Rc;
use std::sync::Arc;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use bytes::Bytes;
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio::net::TcpStream;

use super::duplex::Duplex;
use super::flow::Sink;
use super::queue::Content;
use super::shaper::Teardown;
use crate::descriptors::Quota;
use crate::{limits, socket};

/// The protocol's end of a client's connection. Dropping it closes the connection behind the queued bytes.
///
/// It must stay in the future that it was given to, because only that future's task is woken for it.
pub(crate) struct ClientStream(Rc<RefCell<State>>);

/// Lets the layers above tell what a connection's rules did from what its client did.
#[derive(Clone)]
pub(crate) struct FaultWatch(Rc<RefCell<State>>);

/// Stands for an open upstream connection of a client. It is to be dropped with that connection.
pub(crate) struct OpenUpstream(Rc<RefCell<State>>);

/// Closes the socket if its task is cancelled, since other tasks may keep the state alive.
struct SocketGuard(Rc<RefCell<State>>);

struct State {
    /// The client's socket, until the connection ends.
    socket: Option<TcpStream>,
    duplex: Duplex,
    inbox: Inbox,
    quota: Arc<Quota>,
    /// The close is to be a reset.
    is_aborted: bool,
    /// A rule has applied since [`FaultWatch::take`] was last called.
    was_shaped: bool,
    /// A rule ended the connection while the client was still there.
    was_cut: bool,
    /// Queued bytes have moved since this was last cleared.
    has_moved: bool,
    /// The close has waited in vain for as long as a silent connection may last.
    has_timed_out: bool,
}

/// The one piece that the rules have let through and the protocol has yet to read.
#[derive(Default)]
struct Inbox {
    piece: Bytes,
    /// The protocol has dropped its stream, so further bytes are discarded.
    is_abandoned: bool,
    /// How many upstream connections the protocol holds for this client.
    open_upstreams: usize,
}

impl Sink for Inbox {
    fn poll_send(&mut self, bytes: &[u8], _: &mut Context<'_>) -> Poll<io::Result<usize>> {
        match self {
            Self { is_abandoned: true, .. } => {}
            Self { piece, .. } if piece.is_empty() => *piece = Bytes::copy_from_slice(bytes),
            // The flow is driven again after each poll of the protocol.
            _ => return Poll::Pending,
        }
        Poll::Ready(Ok(bytes.len()))
    }

    /// The protocol sees the close once the flow is done.
    fn close(&mut self) {}

    /// A protocol puts a message together again before it forwards it.
    fn keeps_pieces(&self) -> bool {
        false
    }

    fn passes_close_on(&self) -> bool {
        self.open_upstreams > 0
    }
}

/// Runs the protocol and the rules in one task, until the protocol is done and the connection has ended.
pub(super) async fn run<F: Future<Output = ()>>(
    stream: ClientStream,
    protocol: impl FnOnce(ClientStream) -> F,
) {
    let guard = SocketGuard(stream.0.clone());
    let state = &*guard.0;
    // Until the rules have been read once, even bytes that none applies to would be queued.
    let _ = poll_fn(|cx| Poll::Ready(state.borrow_mut().duplex.refresh(cx))).await;
    let mut serving = pin!(protocol(stream));
    let mut is_served = false;
    let teardown = poll_fn(|cx| {
        is_served = serving.as_mut().poll(cx).is_ready();
        let mut state = state.borrow_mut();
        state.inbox.is_abandoned |= is_served;
        if state.inbox.is_abandoned { Poll::Ready(None) } else { state.poll_queues(cx).map(Some) }
    });
    let closing = match teardown.await {
        None if state.borrow().duplex.down.is_clear() => None,
        teardown => Some(Box::pin(close(state, teardown))),
    };
    let closing = async {
        match closing {
            Some(closing) => closing.await,
            None => drop(state.borrow_mut().take_socket()),
        }
    };
    // The protocol may have work left with its upstream.
    tokio::join!(biased; closing, async { if !is_served { serving.await } });
}

/// Ends a connection that rules apply to. Without a `teardown`, what they hold is passed on first.
async fn close(state: &RefCell<State>, mut teardown: Option<Teardown>) {
    if teardown.is_none() {
        teardown = flush(state).await;
    }
    let Some(socket) = state.borrow_mut().take_socket() else { return };
    match teardown {
        None => {}
        Some(Teardown::Close) => socket::linger(socket).await,
        Some(Teardown::Reset) => socket::reset(socket),
    }
}

/// Passes on what the protocol wrote before it dropped its stream, and then the close.
async fn flush(state: &RefCell<State>) -> Option<Teardown> {
    if state.borrow().has_timed_out {
        return Some(Teardown::Reset);
    }
    let had_bytes = {
        let State { duplex, is_aborted, .. } = &mut *state.borrow_mut();
        let had_bytes = duplex.down.queue.head().is_some_and(|head| head.size() > 0);
        duplex.down.end_with(if *is_aborted { Content::Reset } else { Content::Close });
        had_bytes
    };
    let moved = Cell::new(false);
    let flushing = poll_fn(|cx| {
        let mut state = state.borrow_mut();
        while !state.duplex.down.is_done() {
            if let ControlFlow::Break(teardown) = ready!(state.poll_step(cx)) {
                return Poll::Ready(Some(teardown));
            }
            moved.set(true);
        }
        // The client may have yet to read those bytes, which closing on unread input could destroy.
        Poll::Ready((had_bytes && !state.is_aborted).then_some(Teardown::Close))
    });
    tokio::select! {
        biased;
        teardown = flushing => teardown,
        () = socket::silence(|| (!moved.take()).then_some(limits::HALF_CLOSED_SILENCE)) => Some(Teardown::Reset),
    }
}

impl State {
    fn is_clear(&self) -> bool {
        self.duplex.up.is_clear() && self.duplex.down.is_clear()
    }

    /// Moves queued bytes for as long as any can move, and has the protocol polled again if some did.
    fn poll_queues(&mut self, cx: &mut Context<'_>) -> Poll<Teardown> {
        if self.is_clear() && self.duplex.rules.are_current() {
            return Poll::Pending;
        }
        loop {
            if let ControlFlow::Break(teardown) = ready!(self.poll_step(cx)) {
                self.was_cut = !self.duplex.up.has_ended;
                tracing::debug!(?teardown, by_rule = self.was_cut, "a connection with rules ended early");
                return Poll::Ready(teardown);
            }
            self.has_moved = true;
            cx.waker().wake_by_ref();
        }
    }

    /// Reads once from the client, unless the protocol does so itself, and writes once in each direction.
    fn poll_step(&mut self, cx: &mut Context<'_>) -> Poll<ControlFlow<Teardown>> {
        self.was_shaped |= !self.is_clear();
        let Self { socket: Some(socket), duplex, inbox, quota, .. } = self else {
            return Poll::Ready(ControlFlow::Break(Teardown::Reset));
        };
        let mut has_read = false;
        if (inbox.is_abandoned || !duplex.up.is_clear())
            && duplex.up.wants_input(quota)
            && let Poll::Ready(read) =
                socket::poll_chunk_up_to(duplex.up.chunk_size(), socket, cx, |chunk, _| copy(chunk))
        {
            duplex.up.receive(read);
            has_read = true;
        }
        duplex.poll_send(has_read, inbox, socket, cx)
    }

    /// Ends the connection for the protocol, and frees what is queued.
    fn take_socket(&mut self) -> Option<TcpStream> {
        self.duplex.up = Default::default();
        self.duplex.down = Default::default();
        self.socket.take().inspect(|socket| {
            if self.is_aborted {
                let _ = socket.set_zero_linger();
            }
        })
    }

    /// Writes `slices` with `write` if no rule applies, and otherwise queues them.
    fn poll_write(
        &mut self,
        slices: &[IoSlice<'_>],
        write: impl FnOnce(Pin<&mut TcpStream>) -> Poll<io::Result<usize>>,
    ) -> Poll<io::Result<usize>> {
        let Duplex { down, rules, .. } = &mut self.duplex;
        let Some(socket) = self.socket.as_mut().filter(|_| !down.has_ended) else {
            return Poll::Ready(Err(ErrorKind::BrokenPipe.into()));
        };
        if down.is_clear() && rules.are_current() {
            let written = ready!(write(Pin::new(socket)))?;
            down.note_bytes(written);
            return Poll::Ready(Ok(written));
        }
        if !down.wants_input(&self.quota) {
            return Poll::Pending;
        }
        let size = slices.iter().map(|slice| slice.len()).sum::<usize>().min(down.chunk_size());
        let mut chunk = Vec::with_capacity(size);
        for slice in slices {
            chunk.extend_from_slice(&slice[..slice.len().min(size - chunk.len())]);
        }
        if size > 0 {
            down.receive(Ok((size, chunk.into())));
        }
        Poll::Ready(Ok(size))
    }
}

fn copy(chunk: &[u8]) -> (usize, Bytes) {
    (chunk.len(), Bytes::copy_from_slice(chunk))
}

impl ClientStream {
    pub(super) fn new(socket: TcpStream, duplex: Duplex, quota: Arc<Quota>) -> Self {
        let state = State {
            socket: Some(socket),
            duplex,
            inbox: Inbox::default(),
            quota,
            is_aborted: false,
            was_shaped: false,
            was_cut: false,
            has_moved: false,
            has_timed_out: false,
        };
        Self(Rc::new(RefCell::new(state)))
    }

    pub(crate) fn watch(&self) -> FaultWatch {
        FaultWatch(self.0.clone())
    }

    /// Asks the socket something, or gives `None` if a rule has ended the connection.
    pub(crate) fn inspect<T>(&self, ask: impl FnOnce(&TcpStream) -> T) -> Option<T> {
        self.0.borrow().socket.as_ref().map(ask)
    }

    /// Makes the close a reset.
    pub(crate) fn abort(&self) {
        self.0.borrow_mut().is_aborted = true;
    }
}

impl Drop for ClientStream {
    fn drop(&mut self) {
        let inbox = &mut self.0.borrow_mut().inbox;
        inbox.piece = Bytes::new();
        inbox.is_abandoned = true;
    }
}

impl AsyncRead for ClientStream {
    fn poll_read(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        let State { socket, duplex: Duplex { up, rules, .. }, inbox, .. } = &mut *self.0.borrow_mut();
        if !inbox.piece.is_empty() {
            let size = inbox.piece.len().min(buffer.remaining());
            let rest = inbox.piece.split_off(size);
            buffer.put_slice(&std::mem::replace(&mut inbox.piece, rest));
            return Poll::Ready(Ok(()));
        }
        let Some(socket) = socket else { return Poll::Ready(Err(ErrorKind::ConnectionReset.into())) };
        if up.is_done() || buffer.remaining() == 0 {
            return Poll::Ready(Ok(()));
        }
        if !up.is_clear() {
            return Poll::Pending;
        }
        let start = buffer.filled().len();
        let read = ready!(Pin::new(socket).poll_read(cx, buffer));
        let chunk = &buffer.filled()[start..];
        // Asked after the read, so that bytes sent after a rule was armed can never slip past it.
        if !rules.are_current() {
            up.receive(read.map(|()| copy(chunk)));
            buffer.set_filled(start);
            return Poll::Pending;
        }
        up.has_ended = chunk.is_empty();
        up.note_bytes(chunk.len());
        Poll::Ready(read)
    }
}

impl AsyncWrite for ClientStream {
    fn poll_write(self: Pin<&mut Self>, cx: &mut Context<'_>, bytes: &[u8]) -> Poll<io::Result<usize>> {
        self.0.borrow_mut().poll_write(&[IoSlice::new(bytes)], |socket| socket.poll_write(cx, bytes))
    }

    fn poll_write_vectored(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        slices: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        self.0.borrow_mut().poll_write(slices, |socket| socket.poll_write_vectored(cx, slices))
    }

    fn is_write_vectored(&self) -> bool {
        true
    }

    /// Queued bytes count as sent. Waiting for them would turn a delay into a cap on bandwidth.
    fn poll_flush(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }

    fn poll_shutdown(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        if let State { socket: Some(socket), duplex: Duplex { down, rules, .. }, .. } =
            &mut *self.0.borrow_mut()
        {
            if down.is_clear() && rules.are_current() && !std::mem::replace(&mut down.has_ended, true) {
                socket.close();
            }
            down.end_with(Content::Close);
        }
        Poll::Ready(Ok(()))
    }
}

impl FaultWatch {
    /// Whether a rule has applied to the connection at any time since the last call.
    pub(crate) fn take(&self) -> bool {
        let mut state = self.0.borrow_mut();
        let is_shaped = !state.is_clear();
        std::mem::replace(&mut state.was_shaped, is_shaped) || is_shaped
    }

    /// Waits for `step`, and gives `None` once it has taken `limit` with no rule on the connection.
    ///
    /// Giving up sooner would turn a blackhole or a throttle into a fault that nobody asked for.
    pub(crate) async fn timeout<F: Future + Unpin>(&self, limit: Duration, mut step: F) -> Option<F::Output> {
        loop {
            match tokio::time::timeout(limit, &mut step).await {
                Ok(output) => return Some(output),
                Err(_) if self.take() => {}
                Err(_) => return None,
            }
        }
    }

    /// Returns once no queued byte has moved for as long as a half-closed connection may be silent.
    ///
    /// The time counts only while `is_half_closed` says so. The connection then ends in a reset, at once.
    pub(crate) async fn half_closed_silence(&self, is_half_closed: impl Fn() -> bool) {
        let is_silent = || !std::mem::take(&mut self.0.borrow_mut().has_moved) && is_half_closed();
        socket::silence(|| is_silent().then_some(limits::HALF_CLOSED_SILENCE)).await;
        let mut state = self.0.borrow_mut();
        state.has_timed_out = true;
        state.is_aborted = true;
    }

    /// Makes the close a reset, for a protocol that has given its stream away.
    pub(crate) fn abort(&self) {
        self.0.borrow_mut().is_aborted = true;
    }

    /// Whether a rule ended the connection, so that the client did not leave of its own accord.
    pub(crate) fn was_cut(&self) -> bool {
        self.0.borrow().was_cut
    }

    /// Notes a new upstream connection. A delay of the client's close counts only while one is open.
    pub(crate) fn note_upstream(&self) -> OpenUpstream {
        self.0.borrow_mut().inbox.open_upstreams += 1;
        OpenUpstream(self.0.clone())
    }
}

impl Drop for OpenUpstream {
    fn drop(&mut self) {
        self.0.borrow_mut().inbox.open_upstreams -= 1;
    }
}

impl Drop for SocketGuard {
    fn drop(&mut self) {
        self.0.borrow_mut().take_socket();
    }
}
