//! The bytes for a client, of which some may wait behind delays.

use std::collections::VecDeque;
use std::pin::Pin;
use std::task::Context;

use crate::call::{Delays, Withheld};
use crate::descriptors::Quota;
use crate::limits;
use crate::memory::{self, Delayed};

#[derive(Default)]
pub(super) struct Outbox {
    /// The bytes that may be sent now.
    pub(super) ready: Vec<u8>,
    held: VecDeque<Held>,
    held_bytes: Delayed,
    /// How many of `held`, from the first on, have begun their waits.
    begun: usize,
}

/// A delayed answer, and what followed it up to the next.
struct Held {
    /// `None` once it is over.
    wait: Option<Pin<Box<dyn Future<Output = ()>>>>,
    bytes: Vec<u8>,
    writes: Vec<Withheld>,
}

impl Held {
    fn poll_wait(&mut self, cx: &mut Context<'_>) -> bool {
        self.wait.take_if(|wait| wait.as_mut().poll(cx).is_ready());
        self.wait.is_none()
    }
}

impl Outbox {
    pub(super) fn push(&mut self, bytes: &[u8]) {
        match self.held.back_mut() {
            None => self.ready.extend_from_slice(bytes),
            Some(last) => {
                last.bytes.extend_from_slice(bytes);
                self.held_bytes.add(bytes.len());
            }
        }
    }

    /// Makes the bytes that are pushed from now on wait.
    pub(super) fn hold(&mut self, delays: Vec<Delays>) {
        let wait = async move {
            for each in delays {
                each.wait().await;
            }
        };
        self.held.push_back(Held { wait: Some(Box::pin(wait)), bytes: Vec::new(), writes: Vec::new() });
    }

    pub(super) fn is_holding(&self) -> bool {
        !self.held.is_empty()
    }

    /// Notes writes of which the client hears only when the latest delayed answer is sent.
    pub(super) fn withhold(&mut self, writes: Vec<Withheld>) {
        if let Some(last) = self.held.back_mut() {
            last.writes.extend(writes);
        }
    }

    pub(super) fn has_room(&self, quota: &Quota) -> bool {
        self.ready.is_empty()
            && self.held_bytes.bytes() < limits::READ_AHEAD
            && self.held.len() < limits::HELD_ANSWERS
            && (self.held.is_empty() || memory::may_delay_more(quota))
    }

    /// Makes ready whatever has waited long enough. Each wait begins when its answer comes, so that the delays of
    /// pipelined statements do not add up.
    pub(super) fn release(&mut self, cx: &mut Context<'_>) {
        self.held.range_mut(self.begun..).for_each(|new| _ = new.poll_wait(cx));
        while let Some(first) = self.held.pop_front_if(|first| first.poll_wait(cx)) {
            self.held_bytes.remove(first.bytes.len());
            self.ready.extend(first.bytes);
            first.writes.into_iter().for_each(Withheld::delivered);
        }
        self.begun = self.held.len();
    }
}
