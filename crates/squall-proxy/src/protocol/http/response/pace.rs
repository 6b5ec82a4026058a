//! Lets a body through at its rule's rate. It holds one chunk at most, and a pause earns no burst.

use std::pin::Pin;
use std::task::{Context, Poll, ready};
use std::time::{Duration, Instant};

use bytes::Bytes;
use hyper::body::{Body, Frame};

use super::{AnyBody, NextFrame};
use crate::call::PendingChange;
use crate::limits;
use crate::rule::CallAction;

const SLICES_PER_SECOND: u64 = 100;
/// Waits that are further apart than this do not add up, because the sender paused between them.
const PAUSE: Duration = Duration::from_millis(10);

pub(super) struct Paced {
    source: AnyBody,
    /// Bytes a second, above zero.
    rate: u64,
    change: PendingChange,
    held: Bytes,
    /// When the latest slice may go. Each counts from the one before, so a late timer does not add up.
    due: Instant,
    timed_until: Instant,
    /// How long the rate has made this body wait so far.
    held_back: Duration,
    /// The bytes that have passed and the time that they took, until the wait is long enough to count.
    unrecorded: (u64, Duration),
    wait: Option<Pin<Box<dyn Future<Output = bool>>>>,
}

impl Paced {
    pub(super) fn new(source: AnyBody, rate: u64, change: PendingChange) -> Self {
        let now = Instant::now();
        Self {
            source,
            rate,
            change,
            held: Bytes::new(),
            due: now,
            timed_until: now,
            held_back: Duration::ZERO,
            unrecorded: Default::default(),
            wait: None,
        }
    }

    fn poll_slice(&mut self, cx: &mut Context<'_>) -> Poll<Bytes> {
        if self.wait.is_none()
            && let CallAction::Throttle { rate } = self.change.latest_action()
        {
            self.rate = rate;
        }
        let size = (self.rate / SLICES_PER_SECOND).clamp(1, self.held.len() as u64);
        let wait = self.wait.get_or_insert_with(|| {
            let share = Duration::from_secs_f64(size as f64 / self.rate as f64);
            self.due += share;
            self.held_back += share;
            Box::pin(self.change.sleep_until(self.due))
        });
        let ran_its_time = ready!(wait.as_mut().poll(cx));
        self.wait = None;
        if !ran_its_time {
            return Poll::Ready(std::mem::take(&mut self.held));
        }
        let now = Instant::now();
        self.unrecorded.0 += size;
        self.unrecorded.1 += now - std::mem::replace(&mut self.timed_until, now);
        if self.held_back >= limits::THROTTLE_NOTICED {
            let (bytes, time) = std::mem::take(&mut self.unrecorded);
            self.change.record_change(|stats| {
                stats.bytes += bytes;
                stats.time += time;
            });
        }
        Poll::Ready(self.held.split_to(size as usize))
    }
}

impl Body for Paced {
    type Data = Bytes;
    type Error = super::BodyError;

    fn poll_frame(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> NextFrame {
        if self.held.is_empty() {
            let next = ready!(self.source.as_mut().poll_frame(cx));
            match next.as_ref().and_then(|frame| frame.as_ref().ok()?.data_ref()) {
                Some(data) if !data.is_empty() && !self.change.is_released() => self.held = data.clone(),
                _ => return Poll::Ready(next),
            }
            self.due = Instant::now();
            if self.held_back < limits::THROTTLE_NOTICED && self.due - self.timed_until > PAUSE {
                self.held_back = Duration::ZERO;
            }
            self.timed_until = self.due;
        }
        self.poll_slice(cx).map(|slice| Some(Ok(Frame::data(slice))))
    }

    fn is_end_stream(&self) -> bool {
        self.held.is_empty() && self.source.is_end_stream()
    }
}
