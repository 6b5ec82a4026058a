//! Moves a whole answer later in time, so that a delay adds to the upstream's own pauses too.
//!
//! The body is read ahead, and each part leaves as long after it came as the head did. Once the buffer
//! is full the upstream itself has to wait, so the rest passes as it comes: a delay caps no bandwidth.
//! While the process has no memory for delays, the parts are read and delayed one at a time, which is a shortage.

use std::collections::VecDeque;
use std::future::poll_fn;
use std::pin::{Pin, pin};
use std::sync::Arc;
use std::task::{Context, Poll, ready};
use std::time::Instant;

use bytes::Bytes;
use hyper::body::{Body, Frame, SizeHint};

use super::{AnyBody, BodyError, NextFrame};
use crate::call::Delays;
use crate::descriptors::Quota;
use crate::limits;
use crate::memory::{self, Delayed};

/// The bytes charged for each part's bookkeeping, so that a flood of single bytes is bounded too.
const OVERHEAD: usize = 192;

/// A frame of the body, or `None` for its end.
type Part = Option<Result<Frame<Bytes>, BodyError>>;

pub(crate) struct DelayedBody {
    source: AnyBody,
    delays: Delays,
    quota: Arc<Quota>,
    /// The parts that were read ahead, with the time at which each came.
    parts: VecDeque<(Instant, Part)>,
    bytes: usize,
    weight: Delayed,
    /// Whether the head gave the body's length.
    has_length: bool,
    reads_ahead: bool,
    /// The wait of the first part.
    wait: Option<Pin<Box<dyn Future<Output = ()>>>>,
}

impl DelayedBody {
    /// Starts to read ahead behind a head that has just come, and returns when that head may go on.
    pub(crate) async fn hold(source: AnyBody, delays: &Delays, quota: &Arc<Quota>) -> Self {
        let parts = VecDeque::new();
        let has_length = source.size_hint().exact().is_some();
        let mut body = Self {
            source,
            delays: delays.clone(),
            quota: quota.clone(),
            parts,
            bytes: 0,
            weight: Delayed::default(),
            has_length,
            reads_ahead: true,
            wait: None,
        };
        let mut wait = pin!(delays.wait());
        poll_fn(|cx| {
            body.read_ahead(cx);
            wait.as_mut().poll(cx)
        })
        .await;
        body
    }

    fn read_ahead(&mut self, cx: &mut Context<'_>) {
        while self.reads_ahead && !self.source.is_end_stream() {
            if !self.parts.is_empty() && !memory::may_delay_more(&self.quota) {
                return;
            }
            let Poll::Ready(part) = self.source.as_mut().poll_frame(cx) else { return };
            self.bytes += size(&part);
            self.weight.add(size(&part) + OVERHEAD);
            let has_room = self.weight.bytes() < limits::READ_AHEAD;
            self.reads_ahead = has_room && matches!(part, Some(Ok(_)));
            self.parts.push_back((Instant::now(), part));
        }
    }
}

fn size(part: &Part) -> usize {
    part.iter().flatten().filter_map(Frame::data_ref).map(Bytes::len).sum()
}

impl Body for DelayedBody {
    type Data = Bytes;
    type Error = BodyError;

    fn poll_frame(self: Pin<&mut Self>, cx: &mut Context<'_>) -> NextFrame {
        let this = self.get_mut();
        this.read_ahead(cx);
        let Some((arrived, _)) = this.parts.front() else {
            let is_awaited = this.reads_ahead && !this.source.is_end_stream();
            return if is_awaited { Poll::Pending } else { this.source.as_mut().poll_frame(cx) };
        };
        let wait = this.wait.get_or_insert_with(|| Box::pin(this.delays.clone().follow(*arrived)));
        ready!(wait.as_mut().poll(cx));
        this.wait = None;
        let part = this.parts.pop_front().and_then(|(_, part)| part);
        this.bytes -= size(&part);
        this.weight.remove(size(&part) + OVERHEAD);
        Poll::Ready(part)
    }

    fn is_end_stream(&self) -> bool {
        self.parts.is_empty() && self.source.is_end_stream()
    }

    fn size_hint(&self) -> SizeHint {
        // A body that came without a length keeps its framing, though all of it may have been read by now.
        let unread = self.source.size_hint().exact().filter(|_| self.has_length);
        unread.map_or_else(SizeHint::new, |unread| SizeHint::with_exact(unread + self.bytes as u64))
    }
}
