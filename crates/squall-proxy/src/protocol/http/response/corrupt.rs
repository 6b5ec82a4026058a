//! Changes a share of a body's bytes. Which ones depends on the seed, and not on how the body is cut.

use std::pin::Pin;
use std::task::{Context, Poll, ready};

use bytes::{Bytes, BytesMut};
use hyper::body::Body;
use rand_chacha::ChaCha8Rng;
use rand_chacha::rand_core::{Rng, SeedableRng};

use super::{AnyBody, NextFrame};
use crate::call::PendingChange;
use crate::rule::CallAction;

pub(super) struct Corrupted {
    source: AnyBody,
    /// The chance for each byte, from 0 to 100.
    percent: f64,
    random: ChaCha8Rng,
    change: PendingChange,
}

impl Corrupted {
    pub(super) fn new(source: AnyBody, percent: f64, change: PendingChange) -> Self {
        Self { source, percent, random: ChaCha8Rng::seed_from_u64(change.seed), change }
    }

    fn corrupt(&mut self, data: Bytes) -> Bytes {
        if let CallAction::CorruptBody { percent } = self.change.latest_action() {
            self.percent = percent;
        }
        // A byte is changed if its 32-bit draw is below this.
        let threshold = (self.percent / 100.0 * (1u64 << 32) as f64) as u64;
        let mut data = BytesMut::from(data);
        let mut changed = 0;
        for byte in data.iter_mut() {
            if u64::from(self.random.next_u32()) < threshold {
                // Never zero, so the byte does change.
                *byte ^= (self.random.next_u32() % 255) as u8 + 1;
                changed += 1;
            }
        }
        self.change.count(|stats| stats.bytes += data.len() as u64);
        if changed > 0 {
            self.change.record_change(|stats| stats.bytes_changed += changed);
        }
        data.freeze()
    }
}

impl Body for Corrupted {
    type Data = Bytes;
    type Error = super::BodyError;

    fn poll_frame(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> NextFrame {
        let next = ready!(self.source.as_mut().poll_frame(cx));
        if self.change.is_released() {
            return Poll::Ready(next);
        }
        Poll::Ready(next.map(|frame| Ok(frame?.map_data(|data| self.corrupt(data)))))
    }

    fn is_end_stream(&self) -> bool {
        self.source.is_end_stream()
    }
}
