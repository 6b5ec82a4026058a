//! One direction of a connection: reads, writes, and does what its shaper decides.

use std::io;
use std::net::Shutdown;
use std::pin::Pin;
use std::sync::atomic::{AtomicU64, Ordering};
use std::task::{Context, Poll, ready};
use std::time::Instant;

use bytes::{Buf, Bytes};
use socket2::SockRef;
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio::net::tcp::{ReadHalf, WriteHalf};

use super::Ending;
use super::grip::Grips;
use super::queue::{Content, Queue};
use super::shaper::{Audience, Shaper, Verdict};
use crate::room::Room;
use crate::shortage::Resource;
use crate::socket;

/// Counts the bytes of one direction, over all of a proxy's connections.
#[derive(Debug, Default)]
pub(crate) struct Meter {
    pub(super) received: AtomicU64,
    pub(super) sent: AtomicU64,
}

pub(super) enum Step {
    Moved,
    /// A socket or a change of rules wakes the task. So must this moment.
    Wait(Option<Instant>),
    End(Ending),
}

pub(super) struct Flow<'a> {
    from: ReadHalf<'a>,
    to: WriteHalf<'a>,
    meter: &'a Meter,
    queue: Queue,
    pub(super) shaper: Shaper,
    /// The size of the last read that gave bytes, or zero if none has.
    last_read: usize,
    /// Nothing more will be read.
    pub(super) has_ended: bool,
    pub(super) write_failed: bool,
}

impl<'a> Flow<'a> {
    pub(super) fn new(from: ReadHalf<'a>, to: WriteHalf<'a>, meter: &'a Meter) -> Self {
        let (queue, shaper) = Default::default();
        Self { from, to, meter, queue, shaper, last_read: 0, has_ended: false, write_failed: false }
    }

    pub(super) fn has_carried_bytes(&self) -> bool {
        self.last_read > 0
    }

    pub(super) fn is_done(&self) -> bool {
        self.has_ended && self.queue.is_empty()
    }

    /// Reads once if there is room, and says whether anything came.
    pub(super) fn receive(&mut self, grips: &Grips<'_>, room: &Room, cx: &mut Context<'_>) -> bool {
        let has_room = self.queue.is_empty() || (self.shaper.reads_ahead() && self.queue.has_room());
        if self.has_ended || !has_room {
            return false;
        }
        if !self.queue.is_empty() && !Queue::process_has_room() {
            room.record(Resource::DelayBuffers);
            return false;
        }
        let Poll::Ready(read) = self.poll_read(grips, cx) else { return false };
        match read {
            Ok((0, _)) | Err(_) => {
                self.has_ended = true;
                self.queue.push(if read.is_ok() { Content::Close } else { Content::Reset });
            }
            Ok((taken, rest)) => {
                self.last_read = taken;
                self.meter.received.fetch_add(taken as u64, Ordering::Relaxed);
                self.meter.sent.fetch_add((taken - rest.len()) as u64, Ordering::Relaxed);
                if !rest.is_empty() {
                    self.queue.push(Content::Bytes(rest));
                }
            }
        }
        true
    }

    /// Gives how much was read, and the part of it that could not be written straight away.
    fn poll_read(&mut self, grips: &Grips<'_>, cx: &mut Context<'_>) -> Poll<io::Result<(usize, Bytes)>> {
        let is_clear = self.shaper.is_empty() && self.queue.is_empty();
        // Asked after the read, so that bytes sent after a rule was armed can never slip past it.
        let may_pass = || is_clear && grips.are_current();
        #[cfg(target_os = "linux")]
        if is_clear && self.last_read >= crate::limits::SPLICE_FROM {
            ready!(self.from.as_ref().poll_read_ready(cx))?;
            if let Some(moved) = super::splice::transfer(self.from.as_ref(), self.to.as_ref(), may_pass)? {
                return Poll::Ready(Ok(moved));
            }
        }
        socket::with_scratch(|scratch| {
            let mut buffer = ReadBuf::new(scratch);
            ready!(Pin::new(&mut self.from).poll_read(cx, &mut buffer))?;
            let chunk = buffer.filled();
            // A real failure shows again when the rest is written.
            let written =
                if !chunk.is_empty() && may_pass() { self.to.try_write(chunk).unwrap_or(0) } else { 0 };
            Poll::Ready(Ok((chunk.len(), Bytes::copy_from_slice(&chunk[written..]))))
        })
    }

    /// Passes on as much of the oldest chunk as the rules and the receiver allow.
    pub(super) fn send(&mut self, audience: Audience, cx: &mut Context<'_>) -> Step {
        if self.queue.is_empty() && self.shaper.is_empty() {
            return Step::Wait(None);
        }
        let now = Instant::now();
        match self.shaper.decide(self.queue.head(), audience, now) {
            Verdict::Wait(until) => Step::Wait(until),
            Verdict::End(ending) => Step::End(ending),
            Verdict::Pass(piece) => self.pass(piece, now, cx),
            Verdict::Drop => {
                self.queue.pop();
                Step::Moved
            }
        }
    }

    fn pass(&mut self, piece: usize, now: Instant, cx: &mut Context<'_>) -> Step {
        let Some(head) = self.queue.head() else { return Step::Wait(None) };
        let written = match &head.content {
            Content::Reset => return Step::End(Ending::Reset),
            Content::Close => {
                let _ = SockRef::from(self.to.as_ref()).shutdown(Shutdown::Write);
                self.queue.pop();
                return Step::Moved;
            }
            Content::Bytes(bytes) => Pin::new(&mut self.to).poll_write(cx, &bytes[..piece]),
        };
        match written {
            Poll::Pending => return Step::Wait(None),
            Poll::Ready(Ok(written @ 1..)) => {
                self.meter.sent.fetch_add(written as u64, Ordering::Relaxed);
                self.shaper.wrote(head, written, now);
                match &mut head.content {
                    Content::Bytes(bytes) if written < bytes.len() => bytes.advance(written),
                    _ => self.queue.pop(),
                }
            }
            // The connection goes on: the other direction may still hold the receiver's last words.
            Poll::Ready(_) => {
                (self.queue, self.has_ended, self.write_failed) = (Queue::default(), true, true)
            }
        }
        Step::Moved
    }
}
