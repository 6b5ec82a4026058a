//! The header lines of a message. They keep their place and case, and lose only what was meant for this hop.

use std::ops::Range;

use bytes::Bytes;
use http::{HeaderMap, HeaderName, HeaderValue, Version};

use super::buffered::ReadError;

pub(super) const CONNECTION: &str = "connection";
pub(super) const CONTENT_LENGTH: &str = "content-length";
pub(super) const HOST: &str = "host";
pub(super) const TRANSFER_ENCODING: &str = "transfer-encoding";
pub(super) const UPGRADE: &str = "upgrade";
const TE: &str = "te";

/// Where each name and value stands in the text of its message.
pub(super) struct FieldRanges(Vec<[Range<usize>; 2]>);

pub(super) struct Fields {
    text: Bytes,
    ranges: FieldRanges,
}

/// What becomes of one line on its way through.
pub(super) enum Edit<'v> {
    Keep,
    Remove,
    Set(&'v [u8]),
}

/// Where `part`, which a parser took from `text`, stands in it.
pub(super) fn place(text: &[u8], part: &[u8]) -> Range<usize> {
    if part.is_empty() {
        return 0..0;
    }
    let start = part.as_ptr().addr() - text.as_ptr().addr();
    start..start + part.len()
}

/// Runs a parser that gives only places in `text`, and lets it accept what other proxies pass on and httparse does not:
/// a target that is not UTF-8, and control characters in a value. The headers that frame the body stay strict.
pub(super) fn leniently<T>(
    text: &[u8],
    parse: impl Fn(&[u8]) -> Result<T, ReadError>,
) -> Result<T, ReadError> {
    parse(text).or_else(|_| {
        let mut copy = text.to_vec();
        let mut lines = copy.split_mut(|byte| *byte == b'\n').skip_while(|line| line.trim_ascii().is_empty());
        // Each stand-in is valid only where the byte is to be accepted, and not in a method or a name.
        lines.next().into_iter().flatten().filter(|byte| !byte.is_ascii()).for_each(|byte| *byte = b'(');
        for line in lines {
            let name = line.split(|byte| *byte == b':').next().unwrap_or_default().trim_ascii_end();
            if !(name.starts_with(b" ")
                || name.starts_with(b"\t")
                || is(name, CONTENT_LENGTH)
                || is(name, TRANSFER_ENCODING))
            {
                let odd = line.iter_mut().filter(|byte| byte.is_ascii_control() && !b"\0\t\r".contains(byte));
                odd.for_each(|byte| *byte = b'(');
            }
        }
        parse(&copy)
    })
}

pub(super) fn is(name: &[u8], wanted: &str) -> bool {
    name.eq_ignore_ascii_case(wanted.as_bytes())
}

impl FieldRanges {
    pub(super) fn new(text: &[u8], headers: &[httparse::Header<'_>]) -> Self {
        Self(
            headers.iter().map(|line| [place(text, line.name.as_bytes()), place(text, line.value)]).collect(),
        )
    }
}

impl Fields {
    pub(super) fn new(text: Bytes, ranges: FieldRanges) -> Self {
        Self { text, ranges }
    }

    /// The whole head, its first line included.
    pub(super) fn text(&self) -> &Bytes {
        &self.text
    }

    fn lines(&self) -> impl Iterator<Item = (&[u8], &[u8])> {
        self.ranges.0.iter().map(|[name, value]| (&self.text[name.clone()], &self.text[value.clone()]))
    }

    pub(super) fn has(&self, wanted: &str) -> bool {
        self.lines().any(|(name, _)| is(name, wanted))
    }

    fn tokens<'f>(&'f self, wanted: &'f str) -> impl Iterator<Item = &'f [u8]> {
        self.lines().filter(|(name, _)| is(name, wanted)).flat_map(|(_, value)| split_list(value))
    }

    pub(super) fn has_token(&self, name: &str, wanted: &str) -> bool {
        self.tokens(name).any(|token| is(token, wanted))
    }

    /// Whether the sender of this head will close its connection after the exchange.
    pub(super) fn announces_close(&self, version: Version) -> bool {
        self.has_token(CONNECTION, "close")
            || (version == Version::HTTP_10 && !self.has_token(CONNECTION, "keep-alive"))
    }

    /// `None` if there is no `Transfer-Encoding`, and otherwise whether its last coding is `chunked`.
    pub(super) fn is_chunked(&self) -> Option<bool> {
        let last = || self.tokens(TRANSFER_ENCODING).filter(|coding| !coding.is_empty()).last();
        self.has(TRANSFER_ENCODING).then(|| last().is_some_and(|coding| is(coding, "chunked")))
    }

    /// Lengths that differ, or that two parsers might read differently, are malformed.
    pub(super) fn length(&self) -> Result<Option<u64>, ReadError> {
        self.tokens(CONTENT_LENGTH).try_fold(None, |earlier, digits| {
            let length = str::from_utf8(digits).ok().and_then(|digits| digits.parse().ok());
            length
                .filter(|length| digits[0] != b'+' && earlier.is_none_or(|earlier| earlier == *length))
                .map(Some)
                .ok_or(ReadError::Malformed)
        })
    }

    /// The same lines as rules see them. A map takes no control character, so a byte that is in no text stands for each.
    pub(super) fn to_map(&self) -> HeaderMap {
        let parse = |(name, value): (&[u8], &[u8])| {
            let mut value = unfolded(value);
            value
                .iter_mut()
                .filter(|byte| byte.is_ascii_control() && **byte != b'\t')
                .for_each(|byte| *byte = 0xFF);
            Some((HeaderName::from_bytes(name).ok()?, HeaderValue::from_bytes(&value).ok()?))
        };
        self.lines().filter_map(parse).collect()
    }

    /// Writes the lines that go on to the next hop.
    ///
    /// `close` and `keep-alive` stay in `Connection`, since the two legs live and end together. Framing
    /// headers stay whatever `Connection` says, or the next hop would misread where the body ends.
    pub(super) fn pass_on<'v>(
        &self,
        out: &mut Vec<u8>,
        keep_upgrade: bool,
        mut edit: impl FnMut(&[u8]) -> Edit<'v>,
    ) {
        let keep_te = self.has_token(TE, "trailers");
        let is_kept = |option: &&[u8]| {
            is(option, "close")
                || is(option, "keep-alive")
                || (keep_upgrade && is(option, UPGRADE))
                || (keep_te && is(option, TE))
        };
        let for_this_hop: Vec<_> = self.tokens(CONNECTION).filter(|option| !is_kept(option)).collect();
        let is_for_this_hop = |name: &[u8]| {
            is(name, "keep-alive")
                || is(name, "proxy-connection")
                || (is(name, TE) && !keep_te)
                || (is(name, UPGRADE) && !keep_upgrade)
                || (for_this_hop.iter().any(|option| option.eq_ignore_ascii_case(name))
                    && ![CONTENT_LENGTH, TRANSFER_ENCODING, HOST].iter().any(|needed| is(name, needed)))
        };
        for (name, value) in self.lines().filter(|(name, _)| !is_for_this_hop(name)) {
            match edit(name) {
                Edit::Remove => {}
                Edit::Set(value) => write_line(out, name, value),
                Edit::Keep if is(name, TE) => write_line(out, name, b"trailers"),
                Edit::Keep if is(name, CONNECTION) && !for_this_hop.is_empty() => {
                    let kept: Vec<_> = split_list(value).filter(is_kept).collect();
                    if !kept.is_empty() {
                        write_line(out, name, &kept.join(&b", "[..]));
                    }
                }
                Edit::Keep if value.contains(&b'\n') => write_line(out, name, &unfolded(value)),
                Edit::Keep => write_line(out, name, value),
            }
        }
    }
}

pub(super) fn version_of(minor: Option<u8>) -> Version {
    if minor == Some(0) { Version::HTTP_10 } else { Version::HTTP_11 }
}

pub(super) fn version_text(version: Version) -> &'static [u8] {
    if version == Version::HTTP_10 { b"HTTP/1.0" } else { b"HTTP/1.1" }
}

fn split_list(value: &[u8]) -> impl Iterator<Item = &[u8]> {
    value.split(|&byte| byte == b',').map(<[u8]>::trim_ascii)
}

/// Old servers may continue a value on the next line.
fn unfolded(value: &[u8]) -> Vec<u8> {
    value.split(|&byte| byte == b'\n').map(<[u8]>::trim_ascii).collect::<Vec<_>>().join(&b' ')
}

pub(super) fn write_line(out: &mut Vec<u8>, name: &[u8], value: &[u8]) {
    for part in [name, b": ", value, b"\r\n"] {
        out.extend_from_slice(part);
    }
}

/// A map does not know the case that its names came in, so they get the usual one.
pub(super) fn write_map(out: &mut Vec<u8>, fields: &HeaderMap) {
    for (name, value) in fields {
        let start = out.len();
        write_line(out, name.as_ref(), value.as_bytes());
        for word in out[start..][..name.as_str().len()].split_inclusive_mut(|&byte| byte == b'-') {
            word[0].make_ascii_uppercase();
        }
    }
}
