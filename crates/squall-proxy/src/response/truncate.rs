//! Ends a body early, as a message that is complete but for its trailers.

use std::pin::Pin;
use std::task::{Context, Poll, ready};

use bytes::Bytes;
use hyper::body::Body;

use super::{AnyBody, NextFrame};
use crate::rules::Pick;

pub(super) struct Truncated {
    source: AnyBody,
    room: u64,
    is_cut: bool,
    /// Absent if the head has promised the shorter length, so that there is no way back.
    pick: Option<Pick>,
}

impl Truncated {
    pub(super) fn announced(source: AnyBody, size: u64) -> Self {
        Self { source, room: size, is_cut: size == 0, pick: None }
    }

    pub(super) fn if_longer(source: AnyBody, size: u64, pick: Pick) -> Self {
        Self { source, room: size, is_cut: false, pick: Some(pick) }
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
            && !this.pick.as_ref().is_some_and(Pick::is_released)
        {
            let kept = this.room.min(data.len() as u64);
            let dropped = data.len() as u64 - kept;
            data.truncate(kept as usize);
            this.room -= kept;
            this.is_cut = dropped > 0 || (this.room == 0 && this.pick.is_none());
            if let Some(pick) = this.pick.as_mut().filter(|_| this.is_cut) {
                pick.book(|stats| stats.bytes_changed += dropped);
            }
        }
        Poll::Ready(next)
    }

    fn is_end_stream(&self) -> bool {
        self.is_cut || self.source.is_end_stream()
    }
}
