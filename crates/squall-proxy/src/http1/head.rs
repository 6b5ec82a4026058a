//! The few changes that a message head needs on its way through. All else keeps its place and case.

use http::header::{CONNECTION, CONTENT_LENGTH, HOST, TE, TRANSFER_ENCODING, UPGRADE};
use http::request::Parts;
use http::{HeaderMap, HeaderName, HeaderValue, Method, Uri, Version};

use crate::address::Upstream;

static KEEP_ALIVE: HeaderName = HeaderName::from_static("keep-alive");
static PROXY_CONNECTION: HeaderName = HeaderName::from_static("proxy-connection");

/// Whether the request asks to leave HTTP in a way that we pass on.
pub(super) fn offers_tunnel(request: &Parts) -> bool {
    request.method == Method::CONNECT
        || (request.version == Version::HTTP_11
            && request.headers.contains_key(UPGRADE)
            && !has_token(&request.headers, &UPGRADE, "h2c"))
}

/// Whether the sender of this head will close its connection after the exchange.
pub(super) fn announces_close(version: Version, headers: &HeaderMap) -> bool {
    has_token(headers, &CONNECTION, "close")
        || (version == Version::HTTP_10 && !has_token(headers, &CONNECTION, "keep-alive"))
}

/// Points a request at the upstream. Fails only if the prefix makes the target too long.
pub(crate) fn redirect(request: &mut Parts, upstream: &Upstream, preserve_host: bool) -> http::Result<()> {
    if !preserve_host {
        request.headers.insert(HOST, upstream.host_header.clone());
    }
    let uri = &request.uri;
    // `OPTIONS *` and `CONNECT HOST:PORT` have no path.
    if uri.path().starts_with('/') && (!upstream.prefix.is_empty() || uri.scheme().is_some()) {
        let (separator, query) = uri.query().map_or(("", ""), |query| ("?", query));
        request.uri = Uri::try_from([&upstream.prefix, uri.path(), separator, query].concat())?;
    }
    Ok(())
}

/// Removes what was meant for this hop alone.
///
/// `close` and `keep-alive` stay in `Connection`, since the two legs live and end together. Framing
/// headers stay whatever `Connection` says, or the next hop would misread where the body ends.
pub(super) fn strip_hop_by_hop(headers: &mut HeaderMap, keep_upgrade: bool) {
    let keep_te = has_token(headers, &TE, "trailers");
    let is_kept_option = |option: &[u8]| {
        let is = |name: &str| option.eq_ignore_ascii_case(name.as_bytes());
        is("close") || is("keep-alive") || (keep_upgrade && is("upgrade")) || (keep_te && is("te"))
    };
    let mut unwanted: Vec<HeaderName> = tokens(headers, &CONNECTION)
        .filter(|option| !is_kept_option(option))
        .filter_map(|option| HeaderName::from_bytes(option).ok())
        .collect();
    if !unwanted.is_empty() {
        let kept: Vec<_> = tokens(headers, &CONNECTION).filter(|option| is_kept_option(option)).collect();
        match HeaderValue::from_bytes(&kept.join(&b", "[..])) {
            Ok(options) if !options.is_empty() => drop(headers.insert(CONNECTION, options)),
            _ => unwanted.push(CONNECTION),
        }
        unwanted.retain(|name| ![CONTENT_LENGTH, TRANSFER_ENCODING, HOST].contains(name));
    }
    unwanted
        .extend([&KEEP_ALIVE, &PROXY_CONNECTION].into_iter().filter(|n| headers.contains_key(*n)).cloned());
    if keep_te {
        headers.insert(TE, HeaderValue::from_static("trailers"));
    } else if headers.contains_key(TE) {
        unwanted.push(TE);
    }
    if !unwanted.is_empty() {
        remove_in_order(headers, &unwanted);
    }
}

/// Removes an offer to upgrade that we do not pass on.
pub(super) fn strip_upgrade(headers: &mut HeaderMap) {
    if headers.contains_key(UPGRADE) {
        remove_in_order(headers, &[UPGRADE]);
    }
}

/// `HeaderMap::remove` would move the last header into the gap.
fn remove_in_order(headers: &mut HeaderMap, unwanted: &[HeaderName]) {
    let kept = headers.iter().filter(|(name, _)| !unwanted.contains(name));
    *headers = kept.map(|(name, value)| (name.clone(), value.clone())).collect();
}

fn tokens<'h>(headers: &'h HeaderMap, name: &HeaderName) -> impl Iterator<Item = &'h [u8]> + use<'h> {
    let lines = headers.get_all(name).into_iter();
    lines.flat_map(|line| line.as_bytes().split(|&byte| byte == b',')).map(<[u8]>::trim_ascii)
}

fn has_token(headers: &HeaderMap, name: &HeaderName, wanted: &str) -> bool {
    tokens(headers, name).any(|token| token.eq_ignore_ascii_case(wanted.as_bytes()))
}

/// Writes header lines. hyper does not tell the case that these names came in, so they get the usual one.
pub(super) fn encode_fields(fields: &HeaderMap, out: &mut Vec<u8>) {
    for (name, value) in fields {
        let mut starts_word = true;
        for byte in name.as_str().bytes() {
            out.push(if starts_word { byte.to_ascii_uppercase() } else { byte });
            starts_word = byte == b'-';
        }
        out.extend_from_slice(b": ");
        out.extend_from_slice(value.as_bytes());
        out.extend_from_slice(b"\r\n");
    }
}
