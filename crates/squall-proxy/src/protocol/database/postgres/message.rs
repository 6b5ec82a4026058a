//! The framing of PostgreSQL's messages.

use crate::limits;
use crate::protocol::database::failure::Wording;

/// The largest message that a server accepts.
const LARGEST: usize = 1 << 30;

pub(super) enum Framing<'a> {
    Incomplete,
    Invalid,
    /// `body` is only the start of a long one, and is empty unless it was asked for.
    Message {
        tag: u8,
        length: usize,
        body: &'a [u8],
    },
}

pub(super) fn number_at(bytes: &[u8], at: usize) -> Option<u32> {
    bytes.get(at..)?.first_chunk().copied().map(u32::from_be_bytes)
}

/// The message at the start of `bytes`. `with_body` lists the tags whose bodies are wanted.
pub(super) fn frame<'a>(bytes: &'a [u8], with_body: &[u8]) -> Framing<'a> {
    let Some(length) = number_at(bytes, 1).map(|length| length as usize) else { return Framing::Incomplete };
    let tag = bytes[0];
    if !tag.is_ascii_alphanumeric() || !(4..=LARGEST).contains(&length) {
        return Framing::Invalid;
    }
    let wanted = if with_body.contains(&tag) { (length - 4).min(limits::STATEMENT_SIZE) } else { 0 };
    bytes.get(5..5 + wanted).map_or(Framing::Incomplete, |body| Framing::Message {
        tag,
        length: length + 1,
        body,
    })
}

/// The text up to its NUL, and what follows that.
pub(super) fn split_text(bytes: &[u8]) -> (&[u8], &[u8]) {
    let end = bytes.iter().position(|byte| *byte == 0).unwrap_or(bytes.len());
    (&bytes[..end], bytes.get(end + 1..).unwrap_or_default())
}

pub(super) fn write(out: &mut Vec<u8>, tag: u8, parts: &[&[u8]]) {
    out.push(tag);
    out.extend((4 + parts.iter().map(|part| part.len()).sum::<usize>() as u32).to_be_bytes());
    parts.iter().for_each(|part| out.extend_from_slice(part));
}

pub(super) fn error_response(Wording { error, code, message, .. }: &Wording) -> Vec<u8> {
    let severity = if error.ends_session() { "FATAL" } else { "ERROR" };
    let mut out = Vec::new();
    write(&mut out, b'E', &[format!("S{severity}\0V{severity}\0C{code}\0M{message}\0\0").as_bytes()]);
    out
}
