//! Ends a body early, as a message that is complete but for its trailers.

use std::pin::Pin;
use std::task::{Context, Poll, ready};

use bytes::Bytes;
use hyper::body::Body;

use super::{AnyBody, NextFrame};
use crate::call::PendingChange;

pub(super) struct Truncated {
    source: AnyBody,
    remaining: u64,
    is_cut: bool,
    /// The change, or `None` if the head has promised the shorter length, which cannot be taken back.
    change: Option<PendingChange>,
}

impl Truncated {
    pub(super) fn announced(source: AnyBody, size: u64) -> Self {
        Self { source, remaining: size, is_cut: size == 0, change: None }
    }

    pub(super) fn if_longer(source: AnyBody, size: u64, change: PendingChange) -> Self {
        Self { source, remaining: size, is_cut: false, change: Some(change) }
    }
}

impl Body for Truncated {
    type Data = Bytes;
    type Error = super::BodyError;

    fn poll_frame(self: Pin<&mut Self>, cx: &mut Context<'_>) -> NextFrame {
        let this = self.get_mut();
        if this.is_cut {
            return Poll::Ready(None);
        }
        let mut next = ready!(this.source.as_mut().poll_frame(cx));
        if let Some(Ok(frame)) = &mut next
            && let Some(data) = frame.data_mut()
            && !this.change.as_ref().is_some_and(PendingChange::is_released)
        {
            let kept = this.remaining.min(data.len() as u64);
            let dropped = data.len() as u64 - kept;
            data.truncate(kept as usize);
            this.remaining -= kept;
            this.is_cut = dropped > 0 || (this.remaining == 0 && this.change.is_none());
            if let Some(change) = this.change.as_mut().filter(|_| this.is_cut) {
                change.record_change(|stats| stats.bytes_changed += dropped);
            }
        }
        Poll::Ready(next)
    }

    fn is_end_stream(&self) -> bool {
        self.is_cut || self.source.is_end_stream()
    }
}
