//! Stops reading from an upstream while the responses that wait for clients have used up their memory.
//!
//! HTTP/2 cannot take back a stream's window, so the whole connection waits, and TCP passes that on to the upstream.
//! What a client needs next may be held up too, so [`super::backlog`] ends a wait that frees nothing.

use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};

use crate::descriptors::Quota;
use crate::limits;

pub(super) struct Intake {
    quota: Arc<Quota>,
    /// Reads are counted a window at a time, which keeps that work away from small responses.
    uncounted: usize,
    wait: Option<Pin<Box<dyn Future<Output = ()>>>>,
}

impl Intake {
    pub(super) fn new(quota: Arc<Quota>) -> Self {
        Self { quota, uncounted: 0, wait: None }
    }

    pub(super) fn poll_room(&mut self, cx: &mut Context<'_>) -> Poll<()> {
        if !self.quota.streams.responses.has_room() {
            let wait = self.wait.get_or_insert_with(|| {
                let quota = self.quota.clone();
                Box::pin(async move { quota.streams.responses.room(&quota).await })
            });
            ready!(wait.as_mut().poll(cx));
        }
        self.wait = None;
        Poll::Ready(())
    }

    /// Counts what was read until the streams have had their turn to, or many connections could each take a lot unnoticed.
    pub(super) fn note_read(&mut self, bytes: usize) {
        self.uncounted += bytes;
        if self.uncounted >= limits::STREAM_WINDOW as usize {
            let charge = self.quota.streams.responses.charge(std::mem::take(&mut self.uncounted));
            tokio::task::spawn_local(async move {
                tokio::task::yield_now().await;
                drop(charge);
            });
        }
    }
}
