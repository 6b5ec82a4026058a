//! One direction of a connection: queues what was read, and writes it as its shaper decides.

use std::io;
use std::net::Shutdown;
use std::pin::Pin;
use std::task::{Context, Poll};
use std::time::Instant;

use bytes::{Buf, Bytes};
use socket2::SockRef;
use tokio::io::AsyncWrite;
use tokio::net::TcpStream;

use super::queue::{Content, Queue};
use super::shaper::{Decision, Peers, Shaper, Teardown};
use crate::descriptors::Quota;
use crate::{limits, memory};

/// Where a flow's bytes go: a socket, or the protocol above.
pub(super) trait Sink {
    fn poll_send(&mut self, bytes: &[u8], cx: &mut Context<'_>) -> Poll<io::Result<usize>>;

    /// Passes on the sender's orderly close.
    fn close(&mut self);

    /// Whether the final receiver gets the bytes in the pieces in which they are written.
    fn keeps_pieces(&self) -> bool {
        true
    }

    /// Whether there is a final receiver that the sender's close would reach.
    fn passes_close_on(&self) -> bool {
        true
    }
}

impl Sink for TcpStream {
    fn poll_send(&mut self, bytes: &[u8], cx: &mut Context<'_>) -> Poll<io::Result<usize>> {
        Pin::new(self).poll_write(cx, bytes)
    }

    fn close(&mut self) {
        let _ = SockRef::from(&*self).shutdown(Shutdown::Write);
    }
}

pub(super) enum Step {
    Moved,
    /// Nothing can move before this moment, unless a socket or a change of rules wakes the task.
    Wait(Option<Instant>),
    End(Teardown),
}

#[derive(Default)]
pub(super) struct Flow {
    pub(super) queue: Queue,
    pub(super) shaper: Shaper,
    /// The size of the latest chunk of bytes, or zero if there has been none.
    pub(super) last_read: usize,
    /// Nothing more will be read.
    pub(super) has_ended: bool,
    pub(super) write_failed: bool,
}

impl Flow {
    /// Whether no rule applies and nothing is queued, so that bytes may go straight to the receiver.
    pub(super) fn is_clear(&self) -> bool {
        self.shaper.is_empty() && self.queue.is_empty()
    }

    pub(super) fn is_done(&self) -> bool {
        self.has_ended && self.queue.is_empty()
    }

    /// Whether the flow takes another chunk now. It records a shortage if only the process's bound forbids that.
    pub(super) fn wants_input(&self, quota: &Quota) -> bool {
        if self.has_ended || self.queue.is_empty() {
            return !self.has_ended;
        }
        self.shaper.reads_ahead() && self.queue.has_room() && memory::may_delay_more(quota)
    }

    /// How much the flow takes at once. A delay may hold one chunk however short memory is, so its chunks are small then.
    pub(super) fn chunk_size(&self) -> usize {
        let is_short = self.shaper.reads_ahead() && !memory::delays_have_room();
        if is_short { limits::SMALL_READ } else { limits::RELAY_BUFFER }
    }

    /// Takes the result of a read: how many bytes came, and those of them that are yet to be passed on.
    pub(super) fn receive(&mut self, read: io::Result<(usize, Bytes)>) {
        match read {
            Ok((0, _)) => self.end_with(Content::Close),
            Err(_) => self.end_with(Content::Reset),
            Ok((taken, rest)) => {
                self.note_bytes(taken);
                if !rest.is_empty() {
                    self.queue.push(Content::Bytes(rest), self.shaper.reads_ahead());
                }
            }
        }
    }

    /// Notes that `size` bytes came, whether or not they pass through the queue.
    pub(super) fn note_bytes(&mut self, size: usize) {
        if size > 0 {
            self.last_read = size;
        }
    }

    /// Queues the sender's close or reset, unless the flow has already ended.
    pub(super) fn end_with(&mut self, end: Content) {
        if !std::mem::replace(&mut self.has_ended, true) {
            self.queue.push(end, false);
        }
    }

    /// Passes on as much of the oldest chunk as the rules and the receiver allow.
    pub(super) fn send(&mut self, to: &mut dyn Sink, peers: Peers, cx: &mut Context<'_>) -> Step {
        if self.is_clear() {
            return Step::Wait(None);
        }
        let now = Instant::now();
        match self.shaper.decide(self.queue.head(), peers, now) {
            Decision::Wait(until) => Step::Wait(until),
            Decision::End(teardown) => Step::End(teardown),
            Decision::Pass(piece) => self.pass(to, piece, now, cx),
            Decision::Drop => {
                self.queue.pop();
                Step::Moved
            }
        }
    }

    fn pass(&mut self, to: &mut dyn Sink, piece: usize, now: Instant, cx: &mut Context<'_>) -> Step {
        let Some(head) = self.queue.head() else { return Step::Wait(None) };
        let written = match &head.content {
            Content::Reset => return Step::End(Teardown::Reset),
            Content::Close => {
                to.close();
                self.queue.pop();
                return Step::Moved;
            }
            Content::Bytes(bytes) => to.poll_send(&bytes[..piece], cx),
        };
        match written {
            Poll::Pending => return Step::Wait(None),
            Poll::Ready(Ok(written @ 1..)) => {
                self.shaper.wrote(head, written, to.keeps_pieces(), now);
                match &mut head.content {
                    Content::Bytes(bytes) if written < bytes.len() => bytes.advance(written),
                    _ => self.queue.pop(),
                }
            }
            // The connection goes on: the other direction may still hold what the receiver sent last.
            Poll::Ready(_) => {
                self.queue = Queue::default();
                self.has_ended = true;
                self.write_failed = true;
            }
        }
        Step::Moved
    }
}
