//! A response's body that keeps its stream's memory reserved until its last byte has been written.

use std::pin::Pin;
use std::sync::Arc;
use std::task::Context;

use bytes::Bytes;
use hyper::body::{Body, SizeHint};

use crate::memory::Reservation;
use crate::protocol::http::response::{AnyBody, BodyError, NextFrame};

pub(super) struct ReservedBody {
    body: AnyBody,
    room: Arc<Reservation>,
}

/// The bytes of one frame, which may wait for a slow client long after their body has ended.
struct ReservedBytes {
    bytes: Bytes,
    _room: Arc<Reservation>,
}

impl ReservedBody {
    pub(super) fn new(body: AnyBody, room: Reservation) -> Self {
        Self { body, room: Arc::new(room) }
    }
}

impl AsRef<[u8]> for ReservedBytes {
    fn as_ref(&self) -> &[u8] {
        &self.bytes
    }
}

impl Body for ReservedBody {
    type Data = Bytes;
    type Error = BodyError;

    fn poll_frame(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> NextFrame {
        let next = self.body.as_mut().poll_frame(cx);
        let reserve = |bytes| Bytes::from_owner(ReservedBytes { bytes, _room: self.room.clone() });
        next.map_ok(|frame| frame.map_data(reserve))
    }

    fn is_end_stream(&self) -> bool {
        self.body.is_end_stream()
    }

    fn size_hint(&self) -> SizeHint {
        self.body.size_hint()
    }
}
