//! Reads and writes the lines of a header block (RFC 7541), for the few heads that have to be rewritten.
//!
//! Every request's head is read, so this has to be quick. `loona-hpack` is not: it builds a table for each string.

use std::borrow::Cow;
use std::collections::VecDeque;
use std::rc::Rc;

use httlib_huffman::DecoderSpeed;

/// The index of the newest entry of the dynamic table. Those below it are static.
const FIRST_DYNAMIC: usize = 62;
/// The size of the dynamic table that h2 allows its peers.
const TABLE_SIZE: usize = 4096;
/// What each field counts for in a table or a head, besides its name and value.
const FIELD_OVERHEAD: usize = 32;

#[derive(Clone, PartialEq)]
pub(super) enum Name {
    Index(usize),
    Text(Vec<u8>),
}

pub(super) enum Line<'a> {
    /// A whole field from a table.
    Indexed(usize),
    Literal {
        name: Name,
        value: Cow<'a, [u8]>,
        enters_table: bool,
    },
    TableSize,
}

pub(super) struct Field {
    /// An index here is always a static one.
    pub(super) name: Name,
    pub(super) value: Vec<u8>,
}

/// A field that no longer depends on the dynamic table.
pub(super) enum Decoded {
    Static(usize),
    Field(Rc<Field>),
}

/// Follows a peer's dynamic table.
///
/// It takes static names to be empty and ignores requests to shrink, so it may keep entries that the peer has dropped.
/// That does no harm, because indexes count from the newest entry.
#[derive(Default)]
pub(super) struct Decoder {
    table: VecDeque<Rc<Field>>,
    size: usize,
}

impl Field {
    /// At most the size that the field counts for.
    pub(super) fn size(&self) -> usize {
        let name = if let Name::Text(name) = &self.name { name.len() } else { 0 };
        name + self.value.len() + FIELD_OVERHEAD
    }
}

impl Decoder {
    /// Gives `None` if the block is not valid.
    pub(super) fn decode(&mut self, mut block: &[u8]) -> Option<Vec<Decoded>> {
        let mut fields = Vec::with_capacity(16);
        while !block.is_empty() {
            fields.push(match read_line(&mut block)? {
                Line::TableSize => continue,
                Line::Indexed(index @ ..FIRST_DYNAMIC) => Decoded::Static(index),
                Line::Indexed(index) => Decoded::Field(self.table.get(index - FIRST_DYNAMIC)?.clone()),
                Line::Literal { name, value, enters_table } => {
                    let name = match name {
                        Name::Index(index @ FIRST_DYNAMIC..) => {
                            self.table.get(index - FIRST_DYNAMIC)?.name.clone()
                        }
                        name => name,
                    };
                    let field = Rc::new(Field { name, value: value.into_owned() });
                    if enters_table {
                        self.insert(field.clone());
                    }
                    Decoded::Field(field)
                }
            });
        }
        Some(fields)
    }

    fn insert(&mut self, field: Rc<Field>) {
        self.size += field.size();
        self.table.push_front(field);
        while self.size > TABLE_SIZE
            && let Some(oldest) = self.table.pop_back()
        {
            self.size -= oldest.size();
        }
    }
}

/// Takes one line off the front of `block`.
pub(super) fn read_line<'a>(block: &mut &'a [u8]) -> Option<Line<'a>> {
    let (bits, enters_table) = match block.first()? {
        0x80.. => return read_number(block, 7).map(Line::Indexed),
        0x40.. => (6, true),
        0x20.. => return read_number(block, 5).map(|_| Line::TableSize),
        _ => (4, false),
    };
    let name = match read_number(block, bits)? {
        0 => Name::Text(read_text(block)?.into_owned()),
        index => Name::Index(index),
    };
    Some(Line::Literal { name, value: read_text(block)?, enters_table })
}

/// Reads a number that begins in the last `bits` bits of a byte.
fn read_number(block: &mut &[u8], bits: u32) -> Option<usize> {
    let full = (1 << bits) - 1;
    let mut number = usize::from(*block.split_off_first()?) & full;
    if number < full {
        return Some(number);
    }
    for shift in [0, 7, 14, 21] {
        let byte = *block.split_off_first()?;
        number += usize::from(byte & 0x7F) << shift;
        if byte < 0x80 {
            return Some(number);
        }
    }
    None
}

fn read_text<'a>(block: &mut &'a [u8]) -> Option<Cow<'a, [u8]>> {
    let is_huffman = *block.first()? >= 0x80;
    let length = read_number(block, 7)?;
    let bytes = block.split_off(..length)?;
    if !is_huffman {
        return Some(bytes.into());
    }
    let mut text = Vec::with_capacity(2 * length);
    httlib_huffman::decode(bytes, &mut text, DecoderSpeed::FourBits).ok()?;
    Some(text.into())
}

pub(super) fn write_indexed(block: &mut Vec<u8>, index: usize) {
    write_number(block, 0x80, 7, index);
}

/// Writes a field that leaves the dynamic table as it is.
pub(super) fn write_literal(block: &mut Vec<u8>, name: &Name, value: &[u8]) {
    match name {
        Name::Index(index) => write_number(block, 0, 4, *index),
        Name::Text(name) => {
            block.push(0);
            write_text(block, name);
        }
    }
    write_text(block, value);
}

fn write_text(block: &mut Vec<u8>, text: &[u8]) {
    write_number(block, 0, 7, text.len());
    block.extend(text);
}

fn write_number(block: &mut Vec<u8>, flags: u8, bits: u32, number: usize) {
    let full = (1 << bits) - 1;
    block.push(flags | number.min(full) as u8);
    let Some(mut rest) = number.checked_sub(full) else { return };
    while rest >= 0x80 {
        block.push(rest as u8 | 0x80);
        rest >>= 7;
    }
    block.push(rest as u8);
}

#[cfg(test)]
mod tests {
    use proptest::collection::vec;
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #[test]
        fn any_bytes_are_read_or_refused(block in vec(any::<u8>(), 0..64)) {
            let fields = Decoder::default().decode(&block);
            prop_assert!(fields.is_none_or(|fields| fields.len() <= block.len()));
        }

        #[test]
        fn huffman_codes_mean_what_they_do_to_another_decoder(code in vec(any::<u8>(), 0..8)) {
            let theirs = loona_hpack::huffman::HuffmanDecoder::new().decode(&code).ok();
            let text = [&[0x80 | code.len() as u8], &code[..]].concat();
            let ours = read_text(&mut &text[..]).map(Cow::into_owned);
            prop_assert!(theirs.is_none() || ours == theirs);
        }

        /// The values are long enough for the table to overflow, and few enough to be repeated.
        #[test]
        fn blocks_keep_their_fields_when_written_without_the_table(
            heads in vec(vec(("cookie|x-a|x-b", 0..6_usize), 1..6), 1..12),
        ) {
            let (mut encoder, mut decoder) = (loona_hpack::Encoder::new(), Decoder::default());
            for head in heads {
                let sent: Vec<_> = head.into_iter().map(|(name, n)| (name.into_bytes(), vec![b'v'; n * 127])).collect();
                let mut block = Vec::new();
                for field in decoder.decode(&encoder.encode(sent.iter().map(|(name, value)| (&name[..], &value[..])))).unwrap() {
                    match field {
                        Decoded::Static(index) => write_indexed(&mut block, index),
                        Decoded::Field(field) => write_literal(&mut block, &field.name, &field.value),
                    }
                }
                prop_assert_eq!(loona_hpack::Decoder::new().decode(&block).unwrap(), sent);
            }
        }
    }
}
