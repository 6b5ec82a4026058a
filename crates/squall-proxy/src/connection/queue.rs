//! What one direction has read and not yet written, within a bound of its own and one for the process.

use std::collections::VecDeque;
use std::time::Instant;

use bytes::Bytes;

use crate::limits;
use crate::memory::Delayed;

/// The bytes charged for each chunk's bookkeeping, so that a flood of single bytes is bounded too.
const OVERHEAD: usize = 192;

pub(super) enum Content {
    Bytes(Bytes),
    /// The sender's orderly close. Like its reset, it keeps its place behind the bytes.
    Close,
    Reset,
}

/// The result of one read.
pub(super) struct Chunk {
    pub(super) content: Content,
    pub(super) arrived: Instant,
    pub(super) number: u64,
    /// Whether the chunk's wait is worth measuring, because a delay causes it and not the chunks before it.
    pub(super) is_timed: bool,
    weight: usize,
    /// What the chunk takes of the share of delays, which is nothing if it only waits for its receiver.
    _delayed: Delayed,
}

impl Chunk {
    /// The number of bytes, which is zero for a close or a reset.
    pub(super) fn size(&self) -> usize {
        match &self.content {
            Content::Bytes(bytes) => bytes.len(),
            Content::Close | Content::Reset => 0,
        }
    }
}

#[derive(Default)]
pub(super) struct Queue {
    chunks: VecDeque<Chunk>,
    weight: usize,
    pushed: u64,
}

impl Queue {
    pub(super) fn is_empty(&self) -> bool {
        self.chunks.is_empty()
    }

    pub(super) fn has_room(&self) -> bool {
        self.weight < limits::DELAY_BUFFER
    }

    pub(super) fn push(&mut self, content: Content, is_delayed: bool) {
        let arrived = Instant::now();
        let is_timed = self.is_empty();
        let weight = OVERHEAD + if let Content::Bytes(bytes) = &content { bytes.len() } else { 0 };
        let mut delayed = Delayed::default();
        if is_delayed {
            delayed.add(weight);
        }
        let chunk = Chunk { content, arrived, number: self.pushed, is_timed, weight, _delayed: delayed };
        self.weight += weight;
        self.pushed += 1;
        self.chunks.push_back(chunk);
    }

    pub(super) fn head(&mut self) -> Option<&mut Chunk> {
        self.chunks.front_mut()
    }

    pub(super) fn pop(&mut self) {
        self.weight -= self.chunks.pop_front().map_or(0, |chunk| chunk.weight);
        if self.is_empty() {
            // An idle connection holds no buffer.
            self.chunks = VecDeque::new();
        }
    }
}
