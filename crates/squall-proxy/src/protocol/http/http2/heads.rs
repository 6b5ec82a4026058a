//! Applies [`escape`] to the heads that a client sends, and undoes it in those that go to the upstream.
//!
//! A client's bytes reach h2 unchanged until one of its heads needs an escape. From then on h2's header table is out of
//! step with the client's, so every later head is written out in full.

use std::cell::Cell;
use std::rc::Rc;

use http::uri::Authority;

use super::escape;
use super::hpack::{self, Decoded, Decoder, Field, Line, Name};
use super::rewriter::{Edit, Editor};
use crate::limits;
use crate::protocol::http::frame::{
    CONTINUATION, END_HEADERS, END_STREAM, FRAME_HEAD, HEADERS, HTTP2_PREFACE, fragment_of,
};

/// The size of frame that every peer takes.
const FRAME_SIZE: usize = 16 << 10;
/// h2 gives up on a header block long before it has this many frames or bytes.
const MOST_FRAMES: usize = 64;
const LARGEST_BLOCK: usize = 8 * limits::HEAD_SIZE;
/// The index of `host` in HPACK's static table.
const HOST: usize = 38;
/// A header block that makes h2 end the connection.
const INVALID_BLOCK: [u8; 1] = [0x80];

/// Escapes the heads that come from a client, and sets `has_escapes` once one has needed it.
pub(super) fn from_client(has_escapes: Rc<Cell<bool>>) -> impl Editor {
    let mut decoder = Some(Decoder::default());
    Blocks::new(move |block: &[u8]| {
        let Some(fields) = decoder.as_mut().and_then(|decoder| decoder.decode(block)) else {
            decoder = None;
            return has_escapes.get().then(|| INVALID_BLOCK.to_vec());
        };
        has_escapes.set(has_escapes.get() || fields.iter().any(needs_rewriting));
        has_escapes.get().then(|| write_escaped(&fields))
    })
}

/// Restores the heads that go to an HTTP/2 upstream. h2 keeps `:path` and sensitive values out of its table.
pub(super) fn to_http2(has_escapes: Rc<Cell<bool>>) -> impl Editor {
    Blocks::new(move |mut block: &[u8]| {
        has_escapes.get().then_some(())?;
        let mut restored = Vec::with_capacity(block.len());
        while !block.is_empty() {
            let before = block;
            match hpack::read_line(&mut block)? {
                Line::Literal { name, value, enters_table: false } if escape::has_escapes(&value) => {
                    hpack::write_literal(&mut restored, &name, &escape::restore(&value));
                }
                _ => restored.extend(&before[..before.len() - block.len()]),
            }
        }
        Some(restored)
    })
}

/// Restores the head and the trailers of the next request to an HTTP/1.1 upstream, each time that the flag is set.
pub(super) struct ToHttp1 {
    is_asked: Rc<Cell<bool>>,
    /// Within a chunked body, how many bytes come before the next chunk's size.
    chunk_left: Option<usize>,
}

impl ToHttp1 {
    pub(super) fn new(is_asked: Rc<Cell<bool>>) -> Self {
        Self { is_asked, chunk_left: None }
    }
}

impl Editor for ToHttp1 {
    fn edit(&mut self, bytes: &[u8]) -> Edit {
        const CHUNKED: &[u8] = b"\r\nTransfer-Encoding: chunked\r\n";
        if self.is_resting() {
            return Edit::Keep(bytes.len());
        }
        if self.chunk_left == Some(0) {
            match httparse::parse_chunk_size(bytes) {
                Ok(httparse::Status::Partial) => return Edit::NeedsMore,
                Ok(httparse::Status::Complete((line, size @ 1..))) => {
                    self.chunk_left = Some(line + size as usize + b"\r\n".len());
                }
                // The last chunk and the trailers end as a head does.
                _ => {}
            }
        }
        if let Some(left @ 1..) = self.chunk_left {
            self.chunk_left = Some(left.saturating_sub(bytes.len()));
            return Edit::Keep(left.min(bytes.len()));
        }
        let length = match bytes.windows(4).position(|window| window == b"\r\n\r\n") {
            Some(end) => end + 4,
            None if bytes.len() < LARGEST_BLOCK => return Edit::NeedsMore,
            None => bytes.len(),
        };
        let lines = &bytes[..length];
        if self.chunk_left.take().is_none() {
            self.is_asked.set(false);
            self.chunk_left = lines.windows(CHUNKED.len()).any(|window| window == CHUNKED).then_some(0);
        }
        Edit::Replace(length, escape::restore(lines))
    }

    fn is_resting(&self) -> bool {
        self.chunk_left.is_none() && !self.is_asked.get()
    }
}

/// Whether a field has this name, which the static table has at `indexes`.
fn is_named(field: &Field, name: &str, indexes: &[usize]) -> bool {
    match &field.name {
        Name::Index(index) => indexes.contains(index),
        Name::Text(text) => text == name.as_bytes(),
    }
}

fn is_odd_authority(field: &Field) -> bool {
    is_named(field, ":authority", &[1])
        && !field.value.is_empty()
        && Authority::try_from(&field.value[..]).is_err()
}

/// Whether a field is one of HTTP/1.1's for a single hop. h2 resets a stream that has one, where nginx drops the field.
fn is_for_one_hop(field: &Field) -> bool {
    let Name::Text(name) = &field.name else { return false };
    matches!(&name[..], b"connection" | b"keep-alive" | b"proxy-connection" | b"upgrade")
        || (name == b"te" && field.value != b"trailers")
}

fn needs_rewriting(field: &Decoded) -> bool {
    matches!(field, Decoded::Field(field) if is_odd_authority(field) || is_for_one_hop(field) || escaped(field).is_some())
}

fn escaped(field: &Field) -> Option<Vec<u8>> {
    if is_named(field, ":path", &[4, 5]) { escape::target(&field.value) } else { escape::value(&field.value) }
}

/// An `:authority` that no URI can hold becomes the `host` header.
fn write_escaped(fields: &[Decoded]) -> Vec<u8> {
    let mut block = Vec::new();
    let mut host = None;
    for field in fields {
        let room = limits::HEAD_SIZE.saturating_sub(block.len());
        match field {
            // h2 answers 431 to a head of this size, so the rest does not matter.
            _ if room == 0 => break,
            Decoded::Static(index) => hpack::write_indexed(&mut block, *index),
            Decoded::Field(field) if is_for_one_hop(field) => {}
            Decoded::Field(field) if host.is_none() && is_odd_authority(field) => host = Some(&field.value),
            Decoded::Field(field) if host.is_some() && is_named(field, "host", &[HOST]) => {}
            Decoded::Field(field) => match escaped(field).as_ref().unwrap_or(&field.value) {
                value if value.len().max(field.size()) > room => {
                    hpack::write_literal(&mut block, &Name::Index(HOST), &vec![b'x'; room]);
                }
                value => hpack::write_literal(&mut block, &field.name, value),
            },
        }
    }
    if let Some(host) = host {
        hpack::write_literal(&mut block, &Name::Index(HOST), escape::value(host).as_ref().unwrap_or(host));
    }
    block
}

/// Finds the header blocks among the frames that a client sends. `rewrite` gives `None` to keep one.
struct Blocks<F> {
    rewrite: F,
    /// How many of the next bytes belong to no header block.
    skip: usize,
}

impl<F: FnMut(&[u8]) -> Option<Vec<u8>>> Blocks<F> {
    fn new(rewrite: F) -> Self {
        Self { rewrite, skip: HTTP2_PREFACE.len() }
    }

    fn pass(&mut self, length: usize, bytes: &[u8]) -> Edit {
        self.skip = length.saturating_sub(bytes.len());
        Edit::Keep(length - self.skip)
    }
}

impl<F: FnMut(&[u8]) -> Option<Vec<u8>>> Editor for Blocks<F> {
    fn edit(&mut self, bytes: &[u8]) -> Edit {
        if self.skip > 0 {
            return self.pass(self.skip, bytes);
        }
        let Some(first) = bytes.first_chunk::<FRAME_HEAD>() else { return Edit::NeedsMore };
        let mut fragments: Vec<&[u8]> = Vec::new();
        let mut start = 0;
        while fragments.len() < MOST_FRAMES {
            let Some(head) = bytes[start..].first_chunk::<FRAME_HEAD>() else { return Edit::NeedsMore };
            let [high, middle, low, kind, flags, ..] = *head;
            let end = start + FRAME_HEAD + u32::from_be_bytes([0, high, middle, low]) as usize;
            if start == 0 && kind != HEADERS {
                return self.pass(end, bytes);
            } else if end > LARGEST_BLOCK || (start > 0 && (kind != CONTINUATION || head[5..] != first[5..]))
            {
                break;
            }
            let Some(payload) = bytes.get(start + FRAME_HEAD..end) else { return Edit::NeedsMore };
            let Some(fragment) = fragment_of(payload, if start == 0 { flags } else { 0 }) else { break };
            if flags & END_HEADERS != 0 {
                let joined = (start > 0).then(|| [&fragments.concat()[..], fragment].concat());
                return match (self.rewrite)(joined.as_deref().unwrap_or(fragment)) {
                    Some(block) => Edit::Replace(end, in_frames(first, &block)),
                    None => Edit::Keep(end),
                };
            }
            fragments.push(fragment);
            start = end;
        }
        // These frames break the protocol, and h2 ends the connection for them.
        self.pass(usize::MAX, bytes)
    }
}

/// Puts a header block into frames, for the stream of the frame that begins with `original`.
fn in_frames(original: &[u8; FRAME_HEAD], mut block: &[u8]) -> Vec<u8> {
    let mut frames = Vec::with_capacity(FRAME_HEAD + block.len());
    let (mut kind, mut flags) = (HEADERS, original[4] & END_STREAM);
    loop {
        let (fragment, rest) = block.split_at(block.len().min(FRAME_SIZE));
        frames.extend(&(fragment.len() as u32).to_be_bytes()[1..]);
        frames.extend([kind, if rest.is_empty() { flags | END_HEADERS } else { flags }]);
        frames.extend(&original[5..]);
        frames.extend(fragment);
        if rest.is_empty() {
            return frames;
        }
        (kind, flags, block) = (CONTINUATION, 0, rest);
    }
}

#[cfg(test)]
mod tests {
    use super::super::rewriter::Rewriter;
    use super::*;

    fn through(editor: impl Editor + 'static, stream: &[u8], size: usize) -> Vec<u8> {
        let mut rewriter = Rewriter::new(editor);
        let mut output = Vec::new();
        for piece in stream.chunks(size) {
            output.extend(&piece[..rewriter.feed(piece)]);
            output.extend(rewriter.ready());
            rewriter.consume(rewriter.ready().len());
        }
        output
    }

    #[test]
    fn toward_http1_the_head_and_the_trailers_are_restored_and_the_body_is_not() {
        let request = |odd: &str| {
            format!(
                "POST / HTTP/1.1\r\nA: {odd}\r\nTransfer-Encoding: chunked\r\n\r\n\
                 9\r\n0\r\n\u{10FE01}\r\n\r\n0\r\nB: {odd}\r\n\r\n"
            )
        };
        for size in 1..100 {
            let editor = ToHttp1::new(Rc::new(Cell::new(true)));
            assert_eq!(through(editor, request("\u{10FE01}").as_bytes(), size), request("\x01").as_bytes());
        }
    }

    #[test]
    fn heads_come_back_as_they_were_in_pieces_of_any_size() {
        let request = |path: &[u8], cookie: &[u8]| {
            let mut block = vec![0x82];
            hpack::write_literal(&mut block, &Name::Index(4), path);
            hpack::write_literal(&mut block, &Name::Index(32), cookie);
            in_frames(&[0, 0, 0, HEADERS, END_STREAM, 0, 0, 0, 1], &block)
        };
        let data = b"\0\0\x02\0\0\0\0\0\x01\"\x01".to_vec();
        let plain = [HTTP2_PREFACE.to_vec(), request(b"/", b"a"), data.clone()].concat();
        let sent =
            [plain.clone(), request(b"/?\"\xE9", &b"abcdefg\x01".repeat(2500)), data, request(b"/", b"a")]
                .concat();
        for size in (1..40).chain([1000, sent.len()]) {
            let has_escapes = Rc::<Cell<bool>>::default();
            let escaped = through(from_client(has_escapes.clone()), &sent, size);
            assert!(escaped.starts_with(&plain) && escape::has_escapes(&escaped));
            assert!(through(to_http2(has_escapes), &escaped, size) == sent, "in pieces of {size}");
        }
    }
}
