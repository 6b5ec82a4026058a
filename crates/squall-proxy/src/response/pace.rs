//! Lets a body through at its rule's rate. It holds one chunk at most, and a pause earns no burst.

use std::pin::Pin;
use std::task::{Context, Poll, ready};
use std::time::{Duration, Instant};

use bytes::Bytes;
use hyper::body::{Body, Frame};

use super::{AnyBody, NextFrame};
use crate::rules::{Change, Pick};

const SLICES_PER_SECOND: u64 = 100;

pub(super) struct Paced {
    source: AnyBody,
    /// Bytes a second, above zero.
    rate: u64,
    pick: Pick,
    held: Bytes,
    /// When the latest slice may go. Each counts from the one before, so a late timer does not add up.
    due: Instant,
    booked_until: Instant,
    wait: Option<Pin<Box<dyn Future<Output = bool>>>>,
}

impl Paced {
    pub(super) fn new(source: AnyBody, rate: u64, pick: Pick) -> Self {
        let now = Instant::now();
        Self { source, rate, pick, held: Bytes::new(), due: now, booked_until: now, wait: None }
    }

    fn poll_slice(&mut self, cx: &mut Context<'_>) -> Poll<Bytes> {
        if self.wait.is_none()
            && let Some(Change::Pace(rate)) = self.pick.latest_change()
        {
            self.rate = rate;
        }
        let size = (self.rate / SLICES_PER_SECOND).clamp(1, self.held.len() as u64);
        let wait = self.wait.get_or_insert_with(|| {
            self.due += Duration::from_secs_f64(size as f64 / self.rate as f64);
            Box::pin(self.pick.sleep_until(self.due))
        });
        let ran_its_time = ready!(wait.as_mut().poll(cx));
        self.wait = None;
        if !ran_its_time {
            return Poll::Ready(std::mem::take(&mut self.held));
        }
        let now = Instant::now();
        let spent = now - std::mem::replace(&mut self.booked_until, now);
        self.pick.book(|stats| {
            stats.bytes += size;
            stats.paced_time += spent;
        });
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
                Some(data) if !data.is_empty() && !self.pick.is_released() => self.held = data.clone(),
                _ => return Poll::Ready(next),
            }
            self.due = Instant::now();
            self.booked_until = self.due;
        }
        self.poll_slice(cx).map(|slice| Some(Ok(Frame::data(slice))))
    }

    fn is_end_stream(&self) -> bool {
        self.held.is_empty() && self.source.is_end_stream()
    }
}
