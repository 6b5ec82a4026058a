//! The framing of RESP2 and RESP3.

use crate::limits;

/// How many bytes of a command are looked at.
const COMMAND_HEAD: usize = 16 << 10;
const LARGEST_NUMBER: i64 = 1 << 32;

pub(super) enum Unread {
    Incomplete,
    Invalid,
}

/// One value, without the values inside it.
pub(super) struct Value<'a> {
    pub(super) sort: u8,
    /// The rest of its first line.
    pub(super) line: &'a [u8],
    /// Its length with that of its text, which may not have come yet.
    pub(super) length: usize,
    /// How many values follow that belong to it.
    pub(super) inside: u64,
}

impl<'a> Value<'a> {
    pub(super) fn read(bytes: &'a [u8]) -> Result<Self, Unread> {
        let (line, after_line) = first_line(bytes)?;
        let (&sort, line) = line.split_first().ok_or(Unread::Invalid)?;
        // A null has the length -1.
        let size = || match str::from_utf8(line).ok().and_then(|text| text.parse().ok()) {
            Some(size @ -1..=LARGEST_NUMBER) => Ok(u64::try_from(size).ok()),
            _ => Err(Unread::Invalid),
        };
        let (text, inside) = match sort {
            b'+' | b'-' | b':' | b'_' | b',' | b'#' | b'(' => (0, 0),
            b'$' | b'!' | b'=' => (size()?.map_or(0, |size| size as usize + 2), 0),
            b'*' | b'~' | b'>' => (0, size()?.unwrap_or(0)),
            b'%' => (0, 2 * size()?.unwrap_or(0)),
            // Attributes come before the value that they describe.
            b'|' => (0, 2 * size()?.unwrap_or(0) + 1),
            _ => return Err(Unread::Invalid),
        };
        Ok(Self { sort, line, length: after_line + text, inside })
    }

    /// The part of a bulk string's text that is within `bytes`, at whose start it stands.
    pub(super) fn text(&self, bytes: &'a [u8]) -> &'a [u8] {
        bytes.get(self.line.len() + 3..self.length.saturating_sub(2).min(bytes.len())).unwrap_or_default()
    }
}

/// The first line without its ending, and its length with it.
fn first_line(bytes: &[u8]) -> Result<(&[u8], usize), Unread> {
    match bytes.iter().take(limits::STATEMENT_SIZE).position(|byte| *byte == b'\n') {
        Some(end) => Ok((bytes[..end].strip_suffix(b"\r").unwrap_or(&bytes[..end]), end + 1)),
        None if bytes.len() < limits::STATEMENT_SIZE => Err(Unread::Incomplete),
        None => Err(Unread::Invalid),
    }
}

/// The start of a command. It is the same however the bytes were cut into pieces.
pub(super) struct CommandHead<'a> {
    /// The bytes that were looked at.
    pub(super) bytes: &'a [u8],
    /// The command's name, or nothing if it is empty.
    pub(super) name: &'a [u8],
    /// The length up to the end of the name, and up to the end of the last argument that was looked at.
    pub(super) name_end: usize,
    pub(super) length: usize,
    /// How many arguments follow those.
    pub(super) unread: u64,
}

impl<'a> CommandHead<'a> {
    pub(super) fn read(all: &'a [u8]) -> Result<Self, Unread> {
        if all[0] != b'*' {
            let (line, length) = first_line(all)?;
            let name = inline_words(line).next().unwrap_or_default();
            return Ok(Self { bytes: line, name, name_end: 0, length, unread: 0 });
        }
        if all.get(1).is_some_and(|next| !next.is_ascii_digit() && *next != b'-') {
            return Err(Unread::Invalid);
        }
        let Value { mut length, inside: mut unread, .. } = Value::read(all)?;
        let mut name = None;
        while unread > 0 && length < COMMAND_HEAD {
            let rest = all.get(length..).ok_or(Unread::Incomplete)?;
            let argument =
                Some(Value::read(rest)?).filter(|value| value.sort == b'$').ok_or(Unread::Invalid)?;
            length += argument.length;
            unread -= 1;
            name.get_or_insert((argument.text(rest), length));
        }
        let bytes = all.get(..length.min(COMMAND_HEAD)).ok_or(Unread::Incomplete)?;
        let (name, name_end) = name.unwrap_or_default();
        Ok(Self { bytes, name, name_end, length, unread })
    }

    /// The name and the arguments that were looked at.
    pub(super) fn words(&self) -> Vec<&'a [u8]> {
        if self.name_end == 0 {
            return inline_words(self.bytes).collect();
        }
        let mut rest = self.bytes;
        let values = std::iter::from_fn(|| {
            let value = Value::read(rest).ok()?;
            let text = value.text(rest);
            rest = rest.get(value.length..).unwrap_or_default();
            Some(text)
        });
        values.skip(1).collect()
    }
}

fn inline_words(line: &[u8]) -> impl Iterator<Item = &[u8]> {
    line.split(u8::is_ascii_whitespace).filter(|word| !word.is_empty())
}
