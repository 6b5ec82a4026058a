//! The layout of the HTTP/2 frames that carry heads.

pub(super) const HTTP2_PREFACE: &[u8] = b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n";
pub(super) const FRAME_HEAD: usize = 9;
pub(super) const HEADERS: u8 = 1;
pub(super) const CONTINUATION: u8 = 9;
pub(super) const END_STREAM: u8 = 0x01;
pub(super) const END_HEADERS: u8 = 0x04;
pub(super) const PADDED: u8 = 0x08;
pub(super) const PRIORITY: u8 = 0x20;

/// The part of a HEADERS frame that belongs to the header block.
pub(super) fn fragment_of(payload: &[u8], flags: u8) -> Option<&[u8]> {
    let (padding, rest) = if flags & PADDED == 0 { (&0, payload) } else { payload.split_first()? };
    let start = if flags & PRIORITY == 0 { 0 } else { 5 };
    rest.get(start..rest.len().checked_sub(usize::from(*padding))?)
}
