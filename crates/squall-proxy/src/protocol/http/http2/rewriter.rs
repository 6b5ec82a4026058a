//! Changes some parts of a stream of bytes, and lets the others pass without a copy.

use bytes::{Buf, BytesMut};

/// What becomes of the next bytes. A length is above zero, and within the bytes that have come.
pub(super) enum Edit {
    NeedsMore,
    Keep(usize),
    Replace(usize, Vec<u8>),
}

pub(super) trait Editor {
    /// Is given the unhandled bytes, which are never empty. It bounds how long it answers [`Edit::NeedsMore`].
    fn edit(&mut self, bytes: &[u8]) -> Edit;

    /// Whether the editor need not see the next bytes at all.
    fn is_resting(&self) -> bool {
        false
    }
}

pub(super) struct Rewriter {
    editor: Box<dyn Editor>,
    /// The start of a part whose end has yet to come.
    unhandled: BytesMut,
    /// The output that could not stay where its input was.
    ready: BytesMut,
}

impl Rewriter {
    pub(super) fn new(editor: impl Editor + 'static) -> Self {
        Self { editor: Box::new(editor), unhandled: BytesMut::new(), ready: BytesMut::new() }
    }

    pub(super) fn is_resting(&self) -> bool {
        self.editor.is_resting()
    }

    /// Takes all of `bytes`, and says how many of them, from the first on, are the next output as they are.
    /// The rest of the output is added to [`Self::ready`].
    pub(super) fn feed(&mut self, bytes: &[u8]) -> usize {
        let mut unhandled = std::mem::take(&mut self.unhandled);
        let is_in_place = unhandled.is_empty();
        let mut rest = if is_in_place {
            bytes
        } else {
            unhandled.extend_from_slice(bytes);
            &unhandled
        };
        let mut untouched = 0;
        while !rest.is_empty() {
            let length = match self.editor.edit(rest) {
                Edit::NeedsMore => break,
                Edit::Keep(length) if is_in_place && self.ready.is_empty() => {
                    untouched += length;
                    length
                }
                Edit::Keep(length) => {
                    self.ready.extend_from_slice(&rest[..length]);
                    length
                }
                Edit::Replace(length, replacement) => {
                    self.ready.extend_from_slice(&replacement);
                    length
                }
            };
            rest = &rest[length..];
        }
        let is_stuck = !is_in_place && rest.len() == unhandled.len();
        self.unhandled = if is_stuck { unhandled } else { rest.into() };
        untouched
    }

    /// Puts untouched output that the caller could not pass on in front of what is ready.
    pub(super) fn put_back(&mut self, mut untouched: BytesMut) {
        untouched.extend_from_slice(&self.ready);
        self.ready = untouched;
    }

    pub(super) fn ready(&self) -> &[u8] {
        &self.ready
    }

    pub(super) fn consume(&mut self, length: usize) {
        self.ready.advance(length);
        if self.ready.is_empty() {
            // An idle connection holds no buffer.
            self.ready = BytesMut::new();
        }
    }
}
