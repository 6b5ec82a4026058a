//! The head of a response: the upstream's on its way through, or the proxy's own.

use std::mem::MaybeUninit;
use std::ops::Range;

use http::response::Parts;
use http::{HeaderMap, HeaderValue, Method, StatusCode, Version};

use super::buffered::BodyState;
use super::buffered::{BufferedStream, Parsed, ReadError};
use super::fields::{
    CONTENT_LENGTH, Edit, FieldRanges, Fields, TRANSFER_ENCODING, is, leniently, place, version_of,
    version_text, write_line, write_map,
};
use super::request::Request;
use crate::limits;
use crate::protocol::http::reply::OwnResponse;

pub(super) struct Response {
    pub(super) status: StatusCode,
    version: Version,
    reason: Range<usize>,
    fields: Fields,
    body: BodyState,
}

/// A head that is ready for the client, and what follows from it.
pub(super) struct OutgoingHead {
    pub(super) head: Vec<u8>,
    pub(super) framing: Framing,
    pub(super) is_last: bool,
}

/// How the client knows where the body ends.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Framing {
    Length,
    Chunks,
    Close,
}

impl Response {
    /// Reads a head, and leaves the stream at the start of its body.
    pub(super) async fn read(upstream: &BufferedStream, method: &Method) -> Result<Self, ReadError> {
        let (text, (status, reason, version, ranges)) = upstream.lines(|text| leniently(text, parse)).await?;
        let mut response =
            Self { status, version, reason, fields: Fields::new(text, ranges), body: BodyState::Done };
        if !is_bare(method, status) && !response.switches(method) {
            response.body = match response.fields.is_chunked() {
                None => response.fields.length()?.map_or(BodyState::UntilClose, BodyState::sized),
                Some(_) if version == Version::HTTP_10 => return Err(ReadError::Malformed),
                Some(true) => BodyState::CHUNKED,
                Some(false) => BodyState::UntilClose,
            };
        }
        upstream.body.set(response.body);
        Ok(response)
    }

    /// Whether HTTP ends with this head.
    pub(super) fn switches(&self, method: &Method) -> bool {
        self.status == StatusCode::SWITCHING_PROTOCOLS
            || (method == Method::CONNECT && self.status.is_success())
    }

    pub(super) fn announces_close(&self) -> bool {
        self.fields.announces_close(self.version) || self.body == BodyState::UntilClose
    }

    /// The head as rules see it.
    pub(super) fn to_parts(&self) -> Parts {
        let (mut parts, ()) = http::Response::new(()).into_parts();
        (parts.status, parts.headers) = (self.status, self.fields.to_map());
        if self.fields.is_chunked().is_some() {
            parts.headers.remove(CONTENT_LENGTH);
        }
        parts
    }

    /// The head as the client gets it. `changed` holds the headers that rules have left, with the length of the body that they made.
    pub(super) fn pass_on(
        &self,
        request: &Request,
        changed: Option<&HeaderMap>,
        is_draining: bool,
    ) -> OutgoingHead {
        let version = self.version.min(request.version);
        let mut head = Vec::with_capacity(self.fields.text().len() + limits::HEAD_SLACK);
        write_status(&mut head, version, self.status, &self.fields.text()[self.reason.clone()]);

        let mut new_length =
            changed.and_then(|headers| headers.get(CONTENT_LENGTH)).map(HeaderValue::as_bytes);
        let is_sized = new_length.is_some() || matches!(self.body, BodyState::Sized(_) | BodyState::Done);
        let has_new_length = new_length.is_some();
        let framing = match version {
            _ if is_sized => Framing::Length,
            Version::HTTP_11 => Framing::Chunks,
            _ => Framing::Close,
        };
        let was_removed = |name: &[u8]| {
            changed.is_some_and(|left| str::from_utf8(name).is_ok_and(|name| !left.contains_key(name)))
        };
        // On any status but 101, `Upgrade` is an advertisement that a 426 cannot do without.
        self.fields.pass_on(&mut head, true, |name| {
            if is(name, CONTENT_LENGTH) && (has_new_length || !is_sized) {
                new_length.take().map_or(Edit::Remove, Edit::Set)
            } else if was_removed(name)
                || (is(name, TRANSFER_ENCODING) && (has_new_length || version == Version::HTTP_10))
            {
                Edit::Remove
            } else {
                Edit::Keep
            }
        });
        if let Some(length) = new_length {
            write_line(&mut head, b"Content-Length", length);
        }
        if framing == Framing::Chunks && self.body == BodyState::UntilClose {
            write_line(&mut head, b"Transfer-Encoding", b"chunked");
        }
        let says_close = self.fields.announces_close(version);
        if is_draining && !says_close {
            write_line(&mut head, b"Connection", b"close");
        }
        head.extend_from_slice(b"\r\n");
        OutgoingHead { head, framing, is_last: says_close || is_draining || framing == Framing::Close }
    }
}

/// A whole response of the proxy's own.
pub(super) fn own(reply: &OwnResponse, method: &Method, version: Version, is_last: bool) -> Vec<u8> {
    let mut out = Vec::new();
    write_status(
        &mut out,
        version,
        reply.status,
        reply.status.canonical_reason().unwrap_or_default().as_bytes(),
    );
    write_map(&mut out, &reply.headers);
    if is_last {
        write_line(&mut out, b"Connection", b"close");
    }
    if !is_bare(&Method::GET, reply.status) {
        write_line(&mut out, b"Content-Length", reply.body.len().to_string().as_bytes());
    }
    out.extend_from_slice(b"\r\n");
    if !is_bare(method, reply.status) {
        out.extend_from_slice(&reply.body);
    }
    out
}

/// Whether the response ends with its head, whatever that says.
fn is_bare(method: &Method, status: StatusCode) -> bool {
    method == Method::HEAD || matches!(status.as_u16(), ..200 | 204 | 304)
}

fn write_status(out: &mut Vec<u8>, version: Version, status: StatusCode, reason: &[u8]) {
    for part in [version_text(version), b" ", status.as_str().as_bytes(), b" ", reason, b"\r\n"] {
        out.extend_from_slice(part);
    }
}

fn parse(text: &[u8]) -> Parsed<(StatusCode, Range<usize>, Version, FieldRanges)> {
    let mut lines = [const { MaybeUninit::uninit() }; limits::HEAD_FIELDS];
    let mut head = httparse::Response::new(&mut []);
    let parsed = httparse::ParserConfig::default()
        .allow_obsolete_multiline_headers_in_responses(true)
        .allow_spaces_after_header_name_in_responses(true)
        .parse_response_with_uninit_headers(&mut head, text, &mut lines)?;
    let httparse::Status::Complete(length) = parsed else { return Ok(None) };
    let status = StatusCode::from_u16(head.code.unwrap_or_default()).map_err(|_| ReadError::Malformed)?;
    let reason = place(text, head.reason.unwrap_or_default().as_bytes());
    Ok(Some((length, (status, reason, version_of(head.version), FieldRanges::new(text, head.headers)))))
}
