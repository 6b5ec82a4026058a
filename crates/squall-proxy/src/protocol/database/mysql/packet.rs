//! The framing of MySQL's packets, and the few fields that Squall reads or writes.

use crate::limits;
use crate::protocol::database::failure::Wording;

/// A payload of this size goes on in the next packet.
pub(super) const LARGEST: usize = 0xff_ffff;

pub(super) struct Packet<'a> {
    pub(super) sequence: u8,
    /// The size of the payload.
    pub(super) size: usize,
    /// The payload, or the start of a long one.
    pub(super) payload: &'a [u8],
}

impl<'a> Packet<'a> {
    /// The packet at the start of `bytes`, once at most `wanted` bytes of its payload are there.
    pub(super) fn read(bytes: &'a [u8], wanted: usize) -> Option<Self> {
        let [low, middle, high, sequence] = *bytes.first_chunk()?;
        let size = u32::from_le_bytes([low, middle, high, 0]) as usize;
        Some(Self {
            sequence,
            size,
            payload: bytes.get(4..4 + size.min(wanted).min(limits::STATEMENT_SIZE))?,
        })
    }

    /// Its length with its header.
    pub(super) fn length(&self) -> usize {
        self.size + 4
    }

    /// The status flags of an OK packet, or of an EOF packet.
    pub(super) fn status(&self) -> u16 {
        let after_counts = || length_encoded(length_encoded(self.payload.get(1..)?)?.1).map(|(_, rest)| rest);
        let flags = if self.size == 5 { self.payload.get(3..) } else { after_counts() };
        flags.and_then(|flags| number::<2>(flags, 0)).unwrap_or_default() as u16
    }
}

/// The number of `N` bytes at `at`.
pub(super) fn number<const N: usize>(bytes: &[u8], at: usize) -> Option<u32> {
    Some(bytes.get(at..)?.first_chunk::<N>()?.iter().rev().fold(0, |sum, byte| sum << 8 | u32::from(*byte)))
}

/// A length-encoded number, without its upper half, and what follows it.
pub(super) fn length_encoded(bytes: &[u8]) -> Option<(usize, &[u8])> {
    let (value, length) = match bytes.first()? {
        0xfc => (number::<2>(bytes, 1)?, 3),
        0xfd => (number::<3>(bytes, 1)?, 4),
        0xfe => (number::<4>(bytes, 1)?, 9),
        small => (u32::from(*small), 1),
    };
    Some((value as usize, bytes.get(length..)?))
}

pub(super) fn write_header(out: &mut Vec<u8>, size: usize, sequence: u8) {
    out.extend(&(size as u32).to_le_bytes()[..3]);
    out.push(sequence);
}

pub(super) fn write(out: &mut Vec<u8>, sequence: u8, parts: &[&[u8]]) {
    write_header(out, parts.iter().map(|part| part.len()).sum(), sequence);
    parts.iter().for_each(|part| out.extend_from_slice(part));
}

pub(super) fn error_packet(Wording { code, state, message, .. }: &Wording, sequence: u8) -> Vec<u8> {
    let code = code.parse::<u16>().unwrap_or_default().to_le_bytes();
    let mut out = Vec::new();
    write(&mut out, sequence, &[&[0xff], &code, b"#", state.as_bytes(), message.as_bytes()]);
    out
}

/// The parameters of a `COM_STMT_EXECUTE`, as far as their types go.
pub(super) struct Binding<'a> {
    /// The place of the byte that says whether types follow.
    pub(super) flag_at: usize,
    /// `None` if the server is to use those of the previous execution.
    pub(super) types: Option<&'a [u8]>,
}

impl<'a> Binding<'a> {
    /// `None` if the statement has no parameters. With query attributes, the packet counts them and gives each a name.
    pub(super) fn read(payload: &'a [u8], parameters: usize, has_attributes: bool) -> Option<Self> {
        let rest = payload.get(10..).filter(|_| parameters > 0)?;
        let (count, rest) = if has_attributes { length_encoded(rest)? } else { (parameters, rest) };
        let flag_at = payload.len() - rest.len() + count.div_ceil(8);
        if *payload.get(flag_at)? == 0 {
            return Some(Self { flag_at, types: None });
        }
        let mut rest = &payload[flag_at + 1..];
        for _ in 0..count {
            rest = rest.get(2..)?;
            if has_attributes {
                let (length, name) = length_encoded(rest)?;
                rest = name.get(length..)?;
            }
        }
        Some(Self { flag_at, types: Some(&payload[flag_at + 1..payload.len() - rest.len()]) })
    }
}
