//! Carries bytes that servers accept in a request, and the `http` crate does not, through that crate.
//!
//! Each such byte becomes a private-use character before h2 sees it, and turns back on its way to the upstream. The
//! client's own characters from that range are escaped too, so the upstream gets exactly what the client sent.

use http::HeaderMap;

/// A byte is escaped as the character that is this far above it.
const BASE: u32 = 0x10_FE00;

/// The byte that an escape at the start of `bytes` stands for.
fn escape_at(bytes: &[u8]) -> Option<u8> {
    let [0xF4, 0x8F, high @ 0xB8..=0xBB, low @ 0x80..=0xBF, ..] = *bytes else { return None };
    Some((high & 0x03) << 6 | (low & 0x3F))
}

pub(super) fn has_escapes(bytes: &[u8]) -> bool {
    bytes.contains(&0xF4) && bytes.windows(4).any(|window| escape_at(window).is_some())
}

/// Whether a byte could end a line or a target, and so is never escaped or restored.
fn is_delimiter(byte: u8) -> bool {
    matches!(byte, 0 | b'\t' | b'\n' | b'\r' | b' ')
}

/// Gives `None` if nothing needs escaping.
fn escape(bytes: &[u8], is_odd: impl Fn(u8) -> bool) -> Option<Vec<u8>> {
    if !bytes.iter().any(|byte| is_odd(*byte)) {
        return None;
    }
    let mut escaped = Vec::with_capacity(bytes.len() + 16);
    for &byte in bytes {
        match char::from_u32(BASE + u32::from(byte)).filter(|_| is_odd(byte)) {
            Some(stand_in) => escaped.extend(stand_in.encode_utf8(&mut [0; 4]).as_bytes()),
            None => escaped.push(byte),
        }
    }
    Some(escaped)
}

/// Escapes what a `Uri` rejects or cuts off in a request's target. Spaces and control characters stay invalid.
pub(super) fn target(target: &[u8]) -> Option<Vec<u8>> {
    let keeps_text = str::from_utf8(target).is_ok() && !has_escapes(target);
    escape(target, |byte| {
        matches!(byte, b'"' | b'#' | b'<' | b'>' | b'`') || !(keeps_text || byte.is_ascii())
    })
}

/// Escapes the control characters that a `HeaderValue` rejects. NUL and line breaks stay invalid.
pub(super) fn value(value: &[u8]) -> Option<Vec<u8>> {
    let has_own = has_escapes(value);
    escape(value, |byte| (byte.is_ascii_control() && !is_delimiter(byte)) || (has_own && byte == 0xF4))
}

pub(super) fn restore(mut escaped: &[u8]) -> Vec<u8> {
    let mut bytes = Vec::with_capacity(escaped.len());
    while let Some(&first) = escaped.first() {
        let (byte, length) =
            escape_at(escaped).filter(|byte| !is_delimiter(*byte)).map_or((first, 1), |byte| (byte, 4));
        bytes.push(byte);
        escaped = &escaped[length..];
    }
    bytes
}

/// Keeps h2 from adding escaped values to its header table, so that restoring them leaves that table as it is.
pub(super) fn keep_out_of_table(headers: &mut HeaderMap) {
    for value in headers.values_mut().filter(|value| has_escapes(value.as_bytes())) {
        value.set_sensitive(true);
    }
}

#[cfg(test)]
mod tests {
    use http::HeaderValue;
    use http::uri::PathAndQuery;
    use proptest::prelude::*;

    use super::*;

    /// Any bytes, mixed with characters that look like escapes.
    fn text() -> impl Strategy<Value = Vec<u8>> {
        let look_alike =
            (BASE..BASE + 256).prop_map(|code| char::from_u32(code).unwrap().to_string().into_bytes());
        let piece = prop_oneof![4 => any::<u8>().prop_map(|byte| vec![byte]), 1 => look_alike];
        prop::collection::vec(piece, 0..12).prop_map(|pieces| pieces.concat())
    }

    proptest! {
        #[test]
        fn a_target_survives_a_uri_unless_it_has_a_space_or_a_control_character(path in text(), query in text()) {
            let sent = [b"/", &path[..], b"?", &query].concat();
            let parsed = PathAndQuery::try_from(target(&sent).unwrap_or(sent.clone()));
            let is_valid = !sent.iter().any(|byte| byte.is_ascii_control() || *byte == b' ');
            prop_assert_eq!(parsed.ok().map(|parsed| restore(parsed.as_str().as_bytes())), is_valid.then_some(sent));
        }

        #[test]
        fn a_value_survives_unless_it_has_a_nul_or_a_line_break(sent in text()) {
            let parsed = HeaderValue::from_bytes(&value(&sent).unwrap_or(sent.clone()));
            let is_valid = !sent.iter().any(|byte| b"\0\r\n".contains(byte));
            prop_assert_eq!(parsed.ok().map(|parsed| restore(parsed.as_bytes())), is_valid.then_some(sent));
        }
    }
}
